package gateway

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file keeps the order in which the client on stdio wrote its requests. Each server has a lane of its own, so
// that one which is away holds up no other.

// A lane is a server's calls, or else its subscriptions, which must not wait behind a call.
type lane struct {
	server         string
	isSubscription bool
}

// lanes holds a channel for each lane, which is closed when its latest request has left. Only the client's reader uses it.
type lanes map[lane]<-chan struct{}

// A turn is one request's place in a lane.
type turn struct {
	server   string
	previous <-chan struct{}
	// pass lets the next request go. It does not block, and may be called again.
	pass func()
}

func (all lanes) join(x *exchange) *turn {
	method := jsonrpc.Lookup(x.Method)
	isSubscription := x.Method == jsonrpc.Subscribe || x.Method == jsonrpc.Unsubscribe
	_, resumes := x.heldToken()
	if all == nil || resumes || !isSubscription && (method.Unqueued || method.Impersonal || method.Reserved) {
		return nil
	}
	key := lane{x.expectedServer(), isSubscription}
	if key.server == "" {
		return nil
	}
	previous, left := all[key], make(chan struct{})
	all[key] = left
	return &turn{key.server, previous, sync.OnceFunc(func() {
		if previous == nil || timing.IsClosed(previous) {
			close(left)
			return
		}
		go func() { // this one has given up, and the next must still follow the one before it
			<-previous
			close(left)
		}()
	})}
}

// expectedServer says where a request will go, as far as that is known without waiting, or returns "".
func (x *exchange) expectedServer() string {
	talk, u := x.conversation, x.conversation.up
	if u.g.standsIn() {
		return u.g.opts.Server
	}
	switch name := x.params.Text("name"); x.Method {
	case jsonrpc.CallTool:
		if server := talk.summarizeTools().servers[name]; server != "" {
			return server
		}
		return u.serverThatBegins(name, func(server string) string { return unfitForAName.ReplaceAllString(server, "_") })
	case jsonrpc.GetPrompt:
		return u.serverThatBegins(name, strings.Clone)
	case jsonrpc.ReadResource, jsonrpc.Subscribe, jsonrpc.Unsubscribe:
		if server, _, isQualified := u.splitURI(x.params.Text("uri")); isQualified {
			return server
		}
		if owners, _ := talk.ownersOf(x.params.Text("uri")); len(owners) == 1 {
			return owners[0]
		}
	}
	return ""
}

// await reports false if ctx ends first, or the entry's own timeout does. As for any call, that does not count the
// wait for a connection.
func (t *turn) await(ctx context.Context, u *upstream) bool {
	if t.previous == nil || timing.IsClosed(t.previous) {
		return true
	}
	for timeout := u.entry(t.server).Timeout; ; {
		var late <-chan time.Time
		wasServing := false
		if timeout > 0 {
			late, wasServing = time.After(timeout), u.isServing(t.server)
		}
		select {
		case <-t.previous:
			return true
		case <-ctx.Done():
			return false
		case <-late:
		}
		if wasServing && u.isServing(t.server) {
			return false
		}
	}
}

func (u *upstream) isServing(server string) bool {
	return slices.ContainsFunc(u.sup.Status(), func(status mcpkeep.Status) bool {
		return status.Server == server && status.State.Serving()
	})
}
