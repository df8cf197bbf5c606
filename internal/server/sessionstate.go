package server

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// These bound the resources of one instance that are subscribed to at once: for one conversation, and for all.
const (
	maxSubscriptions    = 256
	maxAllSubscriptions = 16 * maxSubscriptions
)

// A sessionState is what a host has set up with an instance, which outlives its connections and its leases.
// It is safe for concurrent use.
type sessionState struct {
	mu sync.Mutex
	// subscribers holds each URI's subscribers, with their conversations. A nil subscriber stands for Options.OnNotification.
	subscribers map[string]map[*Subscriber]*Conversation
	logLevel    string
	roots       []*mcp.Root // nil unless SetRoots has replaced the entry's; only the main lease's count
	// cancellations holds a channel for each task that is being cancelled, which is closed when that is over.
	cancellations map[chan struct{}]struct{}
	closed        bool
}

func (st *sessionState) snapshot() inbound.SessionState {
	st.mu.Lock()
	defer st.mu.Unlock()
	return inbound.SessionState{Subscriptions: slices.Collect(maps.Keys(st.subscribers)), LogLevel: st.logLevel}
}

// heardByHost returns the subscriptions whose updates are for Options.OnNotification.
func (st *sessionState) heardByHost() (uris []string) {
	st.mu.Lock()
	defer st.mu.Unlock()
	for uri, subscribers := range st.subscribers {
		if _, found := subscribers[nil]; found {
			uris = append(uris, uri)
		}
	}
	return uris
}

func (st *sessionState) add(uri string, sub *Subscriber, whose *Conversation) *fault.Error {
	st.mu.Lock()
	defer st.mu.Unlock()
	switch {
	case st.closed:
		return fault.New(fault.Request, fault.Removed, "the server has been removed")
	case uri == "":
		return fault.New(fault.Request, fault.BadArguments, "a subscription needs a URI")
	case st.subscribers[uri] != nil:
	case st.countFor(whose) >= maxSubscriptions:
		return fault.New(fault.Request, fault.TooLarge,
			"the caller has the limit of %d subscriptions to this server already", maxSubscriptions)
	case len(st.subscribers) == maxAllSubscriptions:
		return fault.New(fault.Request, fault.TooLarge,
			"the server has the limit of %d subscriptions already", maxAllSubscriptions)
	case st.subscribers == nil:
		st.subscribers = map[string]map[*Subscriber]*Conversation{uri: {}}
	default:
		st.subscribers[uri] = map[*Subscriber]*Conversation{}
	}
	st.subscribers[uri][sub] = whose
	return nil
}

// countFor returns how many resources a conversation has subscribed to. The caller holds mu.
func (st *sessionState) countFor(c *Conversation) (count int) {
	for _, subscribers := range st.subscribers {
		for _, whose := range subscribers {
			if whose == c {
				count++
				break
			}
		}
	}
	return count
}

// remove reports whether the subscriber was there.
func (st *sessionState) remove(uri string, sub *Subscriber) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	_, found := st.subscribers[uri][sub]
	delete(st.subscribers[uri], sub)
	if len(st.subscribers[uri]) == 0 {
		delete(st.subscribers, uri)
	}
	return found
}

// endWithItsLife closes a subscriber when its life ends, and then calls ended.
func (st *sessionState) endWithItsLife(uri string, sub *Subscriber, ended func()) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.closed {
		sub.Close()
		return
	}
	sub.stop = context.AfterFunc(sub.Life, func() {
		if st.remove(uri, sub) {
			sub.Close()
			ended()
		}
	})
}

func (st *sessionState) setLogLevel(level string) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.logLevel = level
}

// bringsLogs reports whether the server has been asked for the messages of that level.
func (st *sessionState) bringsLogs(level string) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.logLevel != "" && jsonrpc.Includes(st.logLevel, level)
}

// close ends every subscription.
func (st *sessionState) close() {
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, subscribers := range st.subscribers {
		for sub := range subscribers {
			if sub != nil && sub.stop != nil {
				sub.stop()
				sub.Close()
			}
		}
	}
	st.subscribers, st.closed = nil, true
}

// deliver gives an update to the subscribers that it concerns, and never waits for one. It reports whether there are any.
func (st *sessionState) deliver(n Notification) (isSubscribed bool) {
	if n.Method != jsonrpc.ResourceUpdated {
		return false
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	for uri, subscribers := range st.subscribers {
		// Word of a gap is given for each subscription, and an update too large to read concerns all.
		concerns := uri == n.URI || n.Params == nil || !n.Missed && isBeneath(n.URI, uri)
		isSubscribed = isSubscribed || concerns
		for sub := range subscribers {
			if concerns && sub != nil {
				sub.Offer(n, uri)
			}
		}
	}
	return isSubscribed
}

func isBeneath(uri, parent string) bool {
	rest, found := strings.CutPrefix(uri, strings.TrimSuffix(parent, "/"))
	return found && strings.IndexAny(rest, "/?#") == 0
}
