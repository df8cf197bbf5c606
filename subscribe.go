package mcpkeep

import (
	"context"
	"encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	driver "github.com/mcpkeep/mcpkeep/internal/server"
	"github.com/mcpkeep/mcpkeep/states"
)

// updateBacklog is the capacity of a subscriber's channel.
const updateBacklog = 64

// Notification is one that a server sent.
type Notification struct {
	Server, Method string
	// Params is as the server wrote it. It is nil if there were none, or if they were over 64 KiB.
	Params json.RawMessage
	// URI is the resource that has changed, in an update.
	URI string
	// Missed is set if notifications may have been lost around this one: the connection was made anew,
	// or the listener fell behind. A subscription then gets such an update of mcpkeep's own.
	Missed bool
}

func notificationOf(server string, heard inbound.Notification) Notification {
	n := Notification{Server: server, Method: heard.Method, Params: heard.Params, Missed: heard.Missed}
	if n.Method == client.MethodUpdated {
		n.URI = rawjson.TextAt(n.Params, "uri")
	}
	return n
}

func uriParams(uri string) json.RawMessage { return rawjson.With(nil, "uri", rawjson.Quote(uri)) }

// Subscribe returns the updates of a resource, and of those beneath it. The subscription lasts across
// reconnects, recycling and changes to the entry, and keeps the server from being recycled as idle.
// The channel holds 64, and is closed when ctx ends or the server is removed.
// A server can have subscriptions to 256 resources. Errors are as for [Supervisor.Call].
func (s *Supervisor) Subscribe(ctx context.Context, server, uri string) (<-chan Notification, error) {
	sub := &subscriber{channel: make(chan Notification, updateBacklog)}
	r := s.newRequest(methodSubscribe, nil)
	r.params, r.subscriber = uriParams(uri), sub
	if _, err := s.send(ctx, server, r); err != nil {
		return nil, err
	}
	r.entry.standing.endWith(ctx, uri, sub, func() {
		if current, err := s.running(server); err == nil {
			current.unsubscribeUnlessWanted(uri)
		}
	})
	return sub.channel, nil
}

// A subscriber is one channel of updates. The lock of its standing guards it.
type subscriber struct {
	channel chan Notification
	stop    func() bool // nil until it has a context
}

// offer never waits. The channel's last place is for word of a gap, which stays unread for as long as
// the channel is full, and so covers every update that finds no room.
func (sub *subscriber) offer(n Notification, subscribed string) {
	isLastPlace := len(sub.channel) >= cap(sub.channel)-1
	if isLastPlace || n.Params == nil {
		n.Params, n.URI, n.Missed = uriParams(subscribed), subscribed, true
	}
	select {
	case sub.channel <- n:
	default:
	}
}

func (sub *subscriber) end() {
	if sub.stop != nil {
		sub.stop()
	}
	close(sub.channel)
}

// subscribe notes the subscriber first, so that it misses no update, nor a dial that begins meanwhile.
func (e *entry) subscribe(leg driver.Leg, uri string, sub *subscriber) client.Reply {
	if failure := e.standing.add(uri, sub); failure != nil {
		return client.Reply{Failure: failure}
	}
	reply := leg.Conn.Subscribe(leg.Context, uri)
	if reply.Failure != nil {
		e.standing.remove(uri, sub)
		leg.Conn.Unsubscribe(uri)
	}
	return reply
}

// Keep implements bridge.Lender. Only the server's refusal ends the subscription, since nobody would
// hear that a broken connection had.
func (e *entry) Keep(conn driver.CallConn, uri string) {
	failure := e.standing.add(uri, nil)
	if failure == nil {
		ctx, cancel := context.WithTimeout(e.released, e.sup.shared.Waits.Notice)
		defer cancel()
		reply := conn.Subscribe(ctx, uri)
		if reply.Failure == nil || !reply.Answered() {
			return
		}
		failure = reply.Failure
		e.Drop(conn, uri)
	}
	e.logger.Warn("a lent session's subscription was refused", "error", e.lease.Connector.Explain(failure))
}

// Drop implements bridge.Lender.
func (e *entry) Drop(conn driver.CallConn, uri string) {
	e.standing.remove(uri, nil)
	conn.Unsubscribe(uri)
}

// Kept implements bridge.Lender.
func (e *entry) Kept() []string { return e.standing.heardByHost() }

// unsubscribeUnlessWanted waits for a dial that is under way, which may have restored the subscription already.
func (e *entry) unsubscribeUnlessWanted(uri string) {
	snapshot := e.lease.Driver.Snapshot()
	for snapshot.State == states.Connecting {
		<-snapshot.Changed
		snapshot = e.lease.Driver.Snapshot()
	}
	if conn := snapshot.Conn(); conn != nil {
		conn.Unsubscribe(uri)
	}
}

// bringSubscriptions asks for the entry's on a connection that it has joined in mid-life.
func (e *entry) bringSubscriptions() {
	conn, uris := e.lease.Driver.Snapshot().Conn(), e.standing.snapshot().Subscriptions
	if conn != nil && len(uris) > 0 {
		conn.Background(func(ctx context.Context) { conn.Restore(ctx, uris) })
	}
}
