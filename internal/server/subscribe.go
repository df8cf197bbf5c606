package server

import (
	"context"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/states"
)

// Subscriber hears the updates of one resource. The lock of its session state is held while its functions are
// called, so they must not block.
type Subscriber struct {
	// Life ends the subscription.
	Life context.Context
	// Offer takes an update of the resource that was subscribed to, or of one beneath it.
	Offer func(n Notification, subscribed string)
	// Close is called once, when a subscription that had succeeded is over.
	Close func()

	stop func() bool // nil until the subscription has succeeded
}

// subscribe notes the subscriber first, so that it misses no update, nor a dial that begins meanwhile.
func (l *Lease) subscribe(ctx context.Context, a *attempt, r *Request) client.Reply {
	uri, sub := rawjson.TextAt(r.Params.Rest, "uri"), r.Subscriber
	if failure := l.state.add(uri, sub, a.conversation()); failure != nil {
		return client.Reply{Failure: failure}
	}
	reply := a.client.Subscribe(ctx, uri, r.Dispatched)
	switch {
	case reply.Failure != nil:
		l.dropSubscription(a.client, uri, sub)
	case sub != nil:
		l.state.endWithItsLife(uri, sub, func() {
			if current, failure := l.registry().LeaseOf(r.Server, r.Conversation); failure == nil {
				current.unsubscribeUnlessWanted(uri)
			}
		})
	}
	return reply
}

func (l *Lease) unsubscribe(_ context.Context, a *attempt, r *Request) client.Reply {
	l.dropSubscription(a.client, rawjson.TextAt(r.Params.Rest, "uri"), nil)
	return emptyReply
}

func (l *Lease) dropSubscription(conn *client.Client, uri string, sub *Subscriber) {
	l.state.remove(uri, sub)
	conn.Unsubscribe(uri)
}

// unsubscribeUnlessWanted waits for a dial that is under way, which may have restored the subscription already.
func (l *Lease) unsubscribeUnlessWanted(uri string) {
	snapshot := l.Instance.awaitUntil(l.released, nil, func(s *Snapshot) bool { return s.State != states.Connecting })
	if conn := snapshot.client(); conn != nil {
		conn.Unsubscribe(uri)
	}
}

// bringSubscriptions asks for the lease's subscriptions on a pooled instance that was running already.
func (l *Lease) bringSubscriptions() {
	conn, uris := l.Instance.Snapshot().client(), l.state.snapshot().Subscriptions
	if conn != nil && len(uris) > 0 {
		conn.Background(func(ctx context.Context) { conn.Restore(ctx, uris) })
	}
}
