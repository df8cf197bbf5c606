package e2e

import (
	"context"
	"encoding/json"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
)

// keepCalling has several callers, each a little behind the last, call one tool until the test's cleanup.
func (f *fixture) keepCalling(callers int, arguments args) {
	var group sync.WaitGroup
	ctx := f.t.Context()
	for i := range callers {
		group.Go(func() {
			for wait := time.Duration(i) * 3 * time.Second; timing.Sleep(ctx, wait); wait = time.Second {
				_, _ = f.CallRemote(ctx, "s", "write", arguments)
			}
		})
	}
	f.t.Cleanup(group.Wait)
}

func (f *fixture) parksForStalling() {
	f.t.Helper()
	for begun := time.Now(); f.status().State != states.Parked; pass(5 * time.Second) {
		if time.Since(begun) > time.Hour {
			f.t.Fatalf("never parked:\n%s", f.Trace("s"))
		}
	}
	f.parksFor("stalled", "no answer")
	equal(f.t, "dials", f.status().Dials, 6)
}

func TestServerThatAnswersPingsButNoCallsIsRestartedAndThenParked(t *testing.T) {
	for name, load := range map[string]struct{ callers, slots int }{
		"one caller": {1, 1}, "side by side": {4, 8}, "in a queue": {4, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, modern bool) {
				server := mcptest.New(script{Modern: modern})
				entry := config.Server{Timeout: 10 * time.Second, MaxConcurrentCalls: load.slots}
				f := inMemory(t, server, entry).proven()
				server.Edit(func(s *script) { s.On = on{"tools/call": mcptest.Ignore} })
				f.keepCalling(load.callers, args{})
				f.parksForStalling()
				equal(t, "spawns", server.Count("spawn"), 6)
				server.Edit(func(s *script) { s.On = nil })
				pass(10 * time.Minute)
				equal(t, "state", f.status().State, states.Proven)
			})
		})
	}
}

// Python's SDK answers a cancelled request at once, however stuck its tool is. So, in effect, does this server.
func TestAnsweringOnlyCancellationsIsStalling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 10 * time.Second
		f := inMemory(t, mcptest.New(script{}), config.Server{Timeout: timeout})
		f.keepCalling(1, args{Sleep: timeout + time.Millisecond, Then: "rpc_error"})
		f.parksForStalling()
	})
}

func TestSlowOrOverloadedServerIsNotStalled(t *testing.T) {
	for name, load := range map[string]struct {
		callers int
		work    time.Duration
	}{
		"too slow for its timeout": {1, 15 * time.Second}, "behind a queue": {6, 9 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := inMemory(t, mcptest.New(script{}), config.Server{Timeout: 10 * time.Second, MaxConcurrentCalls: 1})
				f.keepCalling(load.callers, args{Sleep: load.work})
				pass(time.Hour)
				equal(t, "dials", f.status().Dials, 1)
			})
		})
	}
}

func TestASilentCallShowsInTheStatusButABusyServerLives(t *testing.T) {
	inBubble(t, func(t *testing.T, modern bool) {
		server := mcptest.New(script{Modern: modern})
		f := inMemory(t, server, config.Server{MaxConcurrentCalls: 1}).proven()
		var call sync.WaitGroup
		call.Go(func() { equal(t, "the call's error", f.try("write", args{Sleep: 290 * time.Second}), nil) })
		pass(time.Second)
		freeze(server)
		pass(time.Minute)
		equal(t, "state", f.status().State, states.Connected)
		equal(t, "cause", f.status().Cause, "unresponsive")
		pass(228 * time.Second)
		server.Edit(func(s *script) { s.On = nil })
		call.Wait()
		pass(time.Hour)
		equal(t, "state", f.status().State, states.Proven)
		equal(t, "spawns", server.Count("spawn"), 1)
	})
}

func TestEndlessQuestionsDoNotStopACallsClockForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := mcp.NewServer(&mcp.Implementation{Name: "nagging"}, nil)
		write := &mcp.Tool{Name: "write", InputSchema: json.RawMessage(`{"type":"object"}`)}
		server.AddTool(write, func(ctx context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			for ctx.Err() == nil {
				_, _ = r.Session.Elicit(ctx, &mcp.ElicitParams{Message: "Still there?"})
			}
			return nil, ctx.Err()
		})
		f := inMemory(t, nil, config.Server{Protocol: config.Legacy}, func(o *mcpkeep.Options) {
			o.Elicit = func(ctx context.Context, _ string, _ *mcp.ElicitParams) (*mcp.ElicitResult, error) {
				<-ctx.Done() // nobody is at the desk
				return nil, ctx.Err()
			}
			o.Transport = func(ctx context.Context, _ string) (mcp.Transport, error) {
				near, far := mcp.NewInMemoryTransports()
				_, err := server.Connect(context.WithoutCancel(ctx), far, nil)
				return near, err
			}
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := f.CallRemote(ctx, "s", "write", nil)
		fails(t, err, mcpkeep.ErrOutcomeUnknown, "timeout")
	})
}
