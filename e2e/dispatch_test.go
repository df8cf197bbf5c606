package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/mcpkeep/mcpkeep"
)

// inOrder starts each request once the one before has been dispatched. Its result waits for them all.
func inOrder(ctx context.Context, f *fixture, method string, params ...string) (wait func()) {
	var group sync.WaitGroup
	for _, p := range params {
		dispatched := make(chan struct{})
		proxy := mcpkeep.WithProxy(mcpkeep.Proxy{Dispatched: func() { close(dispatched) }}) // a second call would panic
		group.Go(func() { _, _ = f.Request(ctx, "s", method, []byte(p), proxy) })
		<-dispatched
	}
	return group.Wait
}

func TestRequestsThatFollowDispatchedKeepTheirOrder(t *testing.T) {
	server := newOddServer().replying("tools/call", "not an answer")
	entry := server.entry(t, viaStdio)
	entry.MaxConcurrentCalls = 200
	f := start(t, entry)
	var calls []string
	for i := range 200 {
		calls = append(calls, fmt.Sprintf(`{"name":"echo","arguments":{"text":"%d"}}`, i))
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer inOrder(ctx, f, "tools/call", calls...)()
	defer cancel()
	eventually(t, "every call", func() bool { return len(server.got("echo")) == len(calls) })
	for i, m := range server.got("echo") {
		equal(t, "the call", m.Params.Arguments.Text, strconv.Itoa(i))
	}
}

func TestDispatchedWaitsForNoAnswerAndNoPerson(t *testing.T) {
	for _, untrusted := range []bool{false, true} {
		server := newOddServer()
		server.intercept = func(_ http.ResponseWriter, r *http.Request, m heard) bool {
			hangs := m.Method == "tools/call" || m.Method == "resources/subscribe" || m.Method == "logging/setLevel"
			if hangs {
				<-r.Context().Done()
			}
			return hangs
		}
		entry := server.entry(t, viaJSON)
		entry.Untrusted = untrusted
		f := start(t, entry, func(o *mcpkeep.Options) {
			o.Approve = func(ctx context.Context, _ mcpkeep.Approval) error {
				<-ctx.Done()
				return ctx.Err()
			}
		})
		var ended atomic.Bool
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		context.AfterFunc(ctx, func() { ended.Store(true) })
		calls := inOrder(ctx, f, "tools/call", `{"name":"echo"}`, `{"name":"no_such_tool"}`, `[]`)
		subscriptions := inOrder(ctx, f, "resources/subscribe", `{"uri":"a:b"}`)
		levels := inOrder(ctx, f, "logging/setLevel", `{"level":"error"}`)
		equal(t, "it took until the deadline", ended.Load(), false)
		cancel()
		calls()
		subscriptions()
		levels()
	}
}
