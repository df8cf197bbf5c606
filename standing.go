package mcpkeep

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
)

// maxSubscriptions bounds the resources of one server that are subscribed to at once.
const maxSubscriptions = 256

// standing is what a host has set up with a server, which outlives its connections and its entries.
// It is safe for concurrent use.
type standing struct {
	mu sync.Mutex
	// subscribers holds those of each URI. A nil one stands for Options.OnNotification.
	subscribers map[string]map[*subscriber]struct{}
	logLevel    string
	roots       []*mcp.Root // nil unless SetRoots has replaced the entry's
	// cancellations holds a channel for each task that is being cancelled, which is closed when that is over.
	cancellations map[chan struct{}]struct{}
	closed        bool
}

func (st *standing) snapshot() inbound.Standing {
	st.mu.Lock()
	defer st.mu.Unlock()
	return inbound.Standing{Subscriptions: slices.Collect(maps.Keys(st.subscribers)), LogLevel: st.logLevel}
}

// heardByHost returns the subscriptions whose updates are for Options.OnNotification.
func (st *standing) heardByHost() (uris []string) {
	st.mu.Lock()
	defer st.mu.Unlock()
	for uri, subscribers := range st.subscribers {
		if _, found := subscribers[nil]; found {
			uris = append(uris, uri)
		}
	}
	return uris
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
		return fault.New(fault.Request, fault.TooLarge,
			"the server has the limit of %d subscriptions already", maxSubscriptions)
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
	if n.Method != client.MethodUpdated {
		return
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	for uri, subscribers := range st.subscribers {
		// Word of a gap is given for each subscription, and an update too large to read concerns all.
		concerns := uri == n.URI || n.Params == nil || !n.Missed && isBeneath(n.URI, uri)
		for sub := range subscribers {
			if concerns && sub != nil {
				sub.offer(n, uri)
			}
		}
	}
}

func isBeneath(uri, parent string) bool {
	rest, found := strings.CutPrefix(uri, strings.TrimSuffix(parent, "/"))
	return found && strings.IndexAny(rest, "/?#") == 0
}
