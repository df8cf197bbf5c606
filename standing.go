package mcpkeep

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/protocol/client"
	"github.com/mcpkeep/mcpkeep/internal/protocol/course"
	"github.com/mcpkeep/mcpkeep/internal/protocol/inbound"
	"github.com/mcpkeep/mcpkeep/internal/protocol/session"
)

const (
	methodSubscribe   = "resources/subscribe"
	methodUnsubscribe = "resources/unsubscribe"
	methodSetLogLevel = "logging/setLevel"
	// methodDescribe is answered from the handshake, and never sent.
	methodDescribe = "mcpkeep/describe"

	// maxSubscriptions bounds the resources of one server that are subscribed to at once.
	maxSubscriptions = 256
	updateBacklog    = 64
)

// Notification is one that a server sent.
type Notification struct {
	Server, Method string
	// Params is as the server wrote it. It is nil if there were none, or if they were over 64 KiB.
	Params json.RawMessage
	// Missed is set if notifications may have been lost just before this one: the connection was made anew,
	// or the listener fell behind. After a reconnect a subscription gets such an update of mcpkeep's own.
	Missed bool
}

func notificationOf(server string, n inbound.Notification) Notification {
	return Notification{Server: server, Method: n.Method, Params: n.Params, Missed: n.Missed}
}

// Subscribe returns the updates of a resource, and of those beneath it. The subscription lasts across
// reconnects, recycling and changes to the entry, and keeps the server from being recycled as idle.
// The channel holds 64, and is closed when ctx ends or the server is removed.
// A server can have subscriptions to 256 resources. Errors are as for [Supervisor.Call].
func (s *Supervisor) Subscribe(ctx context.Context, server, uri string) (<-chan Notification, error) {
	sub := &subscriber{channel: make(chan Notification, updateBacklog)}
	r := s.newRequest(methodSubscribe, nil)
	r.params, r.subscriber = rawjson.With(nil, "uri", rawjson.Quote(uri)), sub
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

// standing is what a host has set up with a server, which outlives its connections and its entries.
// It is safe for concurrent use.
type standing struct {
	mu sync.Mutex
	// subscribers holds those of each URI. A nil one stands for Options.OnNotification.
	subscribers map[string]map[*subscriber]struct{}
	logLevel    string
	roots       []*mcp.Root // nil unless SetRoots has replaced the entry's
	closed      bool
}

func (st *standing) snapshot() inbound.Standing {
	st.mu.Lock()
	defer st.mu.Unlock()
	return inbound.Standing{Subscriptions: slices.Collect(maps.Keys(st.subscribers)), LogLevel: st.logLevel}
}

func (st *standing) add(uri string, sub *subscriber) *fault.Error {
	st.mu.Lock()
	defer st.mu.Unlock()
	switch {
	case st.closed:
		return fault.New(fault.Request, fault.Removed, "the server has been removed")
	case uri == "":
		return fault.New(fault.Request, fault.BadArguments, "a subscription needs a URI")
	case st.subscribers[uri] != nil:
	case len(st.subscribers) == maxSubscriptions:
		return fault.New(fault.Request, fault.TooLarge, "the server has the limit of %d subscriptions already", maxSubscriptions)
	case st.subscribers == nil:
		st.subscribers = map[string]map[*subscriber]struct{}{uri: {}}
	default:
		st.subscribers[uri] = map[*subscriber]struct{}{}
	}
	st.subscribers[uri][sub] = struct{}{}
	return nil
}

// remove reports whether the subscriber was there.
func (st *standing) remove(uri string, sub *subscriber) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	_, found := st.subscribers[uri][sub]
	delete(st.subscribers[uri], sub)
	if len(st.subscribers[uri]) == 0 {
		delete(st.subscribers, uri)
	}
	return found
}

// endWith closes a subscriber's channel when ctx ends, and then calls ended.
func (st *standing) endWith(ctx context.Context, uri string, sub *subscriber, ended func()) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.closed {
		return
	}
	sub.stop = context.AfterFunc(ctx, func() {
		if st.remove(uri, sub) {
			close(sub.channel)
			ended()
		}
	})
}

// close ends every subscription.
func (st *standing) close() {
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, subscribers := range st.subscribers {
		for sub := range subscribers {
			if sub != nil {
				sub.end()
			}
		}
	}
	st.subscribers, st.closed = nil, true
}

// deliver gives an update to the subscribers that it concerns, and never waits for one.
func (st *standing) deliver(n Notification) {
	if n.Method != session.MethodUpdated {
		return
	}
	updated := rawjson.TextAt(n.Params, "uri")
	st.mu.Lock()
	defer st.mu.Unlock()
	for uri, subscribers := range st.subscribers {
		// Word of a gap is given for each subscription, and an update too large to read concerns all.
		concerns := uri == updated || n.Params == nil || !n.Missed && isBeneath(updated, uri)
		for sub := range subscribers {
			if concerns && sub != nil {
				sub.offer(n)
			}
		}
	}
}

func isBeneath(uri, parent string) bool {
	rest, found := strings.CutPrefix(uri, strings.TrimSuffix(parent, "/"))
	return found && strings.IndexAny(rest, "/?#") == 0
}

// A subscriber is one channel of updates. The lock of its standing guards it.
type subscriber struct {
	channel chan Notification
	behind  bool
	stop    func() bool // nil until it has a context
}

func (sub *subscriber) offer(n Notification) {
	n.Missed = n.Missed || sub.behind
	select {
	case sub.channel <- n:
		sub.behind = false
	default:
		sub.behind = true
	}
}

func (sub *subscriber) end() {
	if sub.stop != nil {
		sub.stop()
	}
	close(sub.channel)
}

// isHandledApart reports whether perform does more with a method than send it.
func isHandledApart(method string) bool {
	apart := []string{methodSubscribe, methodUnsubscribe, methodSetLogLevel, methodDescribe}
	return isNotification(method) || slices.Contains(apart, method)
}

// perform makes one request on a connection, and notes what it sets up.
func (e *entry) perform(leg course.Leg, r client.Request) client.Reply {
	switch {
	case r.Method == methodDescribe:
		return client.Reply{Result: leg.Conn.Hello().Raw}
	case r.Method == methodSubscribe:
		return e.subscribe(leg, rawjson.TextAt(r.Params, "uri"), nil)
	case r.Method == methodUnsubscribe:
		uri := rawjson.TextAt(r.Params, "uri")
		e.standing.remove(uri, nil)
		e.unsubscribeOn(leg.Conn, uri)
		return client.Reply{Result: json.RawMessage("{}")}
	case r.Method == methodSetLogLevel:
		return e.setLogLevel(leg, rawjson.TextAt(r.Params, "level"))
	case isNotification(r.Method):
		return leg.Conn.Notify(leg.Context, r)
	}
	return leg.Run(course.Call{Request: r})
}

// subscribe notes the subscriber first, so that it misses no update, nor a dial that begins meanwhile.
func (e *entry) subscribe(leg course.Leg, uri string, sub *subscriber) client.Reply {
	if failure := e.standing.add(uri, sub); failure != nil {
		return client.Reply{Failure: failure}
	}
	reply := leg.Conn.Subscribe(leg.Context, uri)
	if reply.Failure != nil {
		e.standing.remove(uri, sub)
		e.unsubscribeOn(leg.Conn, uri)
	}
	return reply
}

func (e *entry) unsubscribeUnlessWanted(uri string) {
	if conn := e.lease.Driver.Snapshot().Conn(); conn != nil {
		e.unsubscribeOn(conn, uri)
	}
}

// unsubscribeOn leaves a subscription that anyone who shares the connection still wants.
func (e *entry) unsubscribeOn(conn course.Conn, uri string) {
	if !slices.Contains(e.lease.Connector.Subscriptions(), uri) {
		conn.Unsubscribe(uri)
	}
}

// bringSubscriptions asks for the entry's on a connection that it has joined in mid-life.
func (e *entry) bringSubscriptions() {
	conn, uris := e.lease.Driver.Snapshot().Conn(), e.standing.snapshot().Subscriptions
	if conn != nil && len(uris) > 0 {
		conn.Errand(func(ctx context.Context) { conn.Restore(ctx, uris) })
	}
}

func (e *entry) setLogLevel(leg course.Leg, level string) client.Reply {
	reply := leg.Conn.SetLogLevel(leg.Context, level)
	if reply.Failure == nil {
		e.standing.mu.Lock()
		defer e.standing.mu.Unlock()
		e.standing.logLevel = level
	}
	return reply
}
