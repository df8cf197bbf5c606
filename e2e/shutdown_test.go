package e2e

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/keeptest"
	"github.com/mcpkeep/mcpkeep/states"
)

// withSlowServer gives a server whose tool echo takes a minute.
func withSlowServer(t *testing.T, kind config.Instance, prepare func(*keeptest.Server), test func(*testing.T, *fixture, *keeptest.Server)) {
	synctest.Test(t, func(t *testing.T) {
		server := keeptest.New(nil)
		mcp.AddTool(server.Server, &mcp.Tool{Name: "echo"}, func(ctx context.Context, _ *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
			select {
			case <-time.After(time.Minute):
			case <-ctx.Done():
			}
			return &mcp.CallToolResult{}, nil, ctx.Err()
		})
		prepare(server)
		cfg := &config.Config{Servers: servers{"s": {Transport: config.Custom, Instance: kind}}}
		test(t, startAll(t, cfg, func(o *mcpkeep.Options) { o.Transport = server.Transport }), server)
	})
}

func (f *fixture) callInBackground() <-chan error {
	ended := make(chan error, 1)
	go func() {
		_, err := f.echoAs(chatOf("ada"))
		ended <- err
	}()
	synctest.Wait()
	return ended
}

func TestShutdownLetsCallsFinishAndTakesNoMore(t *testing.T) {
	for _, kind := range []config.Instance{config.Shared, config.PerUser, config.PerConversation} {
		withSlowServer(t, kind, func(*keeptest.Server) {}, func(t *testing.T, f *fixture, server *keeptest.Server) {
			call, shutdown := f.callInBackground(), make(chan error)
			must(t, f.Ready())
			go func() { shutdown <- f.Shutdown(t.Context()) }()
			synctest.Wait()
			fails(t, f.Ready(), nil, "closed")
			fails(t, <-f.callInBackground(), mcpkeep.ErrNotSent, "closed")
			must(t, <-call)
			must(t, <-shutdown)
			equal(t, "calls", server.Calls("echo"), 1)
			equal(t, "state", f.status().State, states.Stopped)
		})
	}
}

func TestShutdownHoldsItsDeadline(t *testing.T) {
	withSlowServer(t, config.Shared, func(*keeptest.Server) {}, func(t *testing.T, f *fixture, _ *keeptest.Server) {
		call, began := f.callInBackground(), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		equal(t, "is the deadline", errors.Is(f.Shutdown(ctx), context.DeadlineExceeded), true)
		equal(t, "took", time.Since(began), time.Second)
		fails(t, <-call, mcpkeep.ErrOutcomeUnknown, "closed")
	})
}

func TestReadinessWaitsForFirstDialsAndThenOnlyForRequiredServers(t *testing.T) {
	withSlowServer(t, config.Shared, (*keeptest.Server).Hang, func(t *testing.T, f *fixture, server *keeptest.Server) {
		synctest.Wait()
		fails(t, f.Ready(), nil, "not_ready")
		server.Recover()
		must(t, f.ready().Ready("s"))

		server.Refuse()
		server.Crash()
		synctest.Wait()
		must(t, f.Ready())
		fails(t, f.Ready("s"), nil, "not_ready")
		fails(t, f.Ready("misspelt"), nil, "unknown_server")

		server.Recover()
		server.Hang()
		must(t, f.Add(t.Context(), "late", config.Server{Transport: config.Custom}))
		must(t, f.Ready())
		server.Recover()
	})
}
