package keeptest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/keeptest"
	"github.com/mcpkeep/mcpkeep/states"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type rig struct {
	t      *testing.T
	server *keeptest.Server
	sup    *mcpkeep.Supervisor
}

// inBothEras runs test under synctest, which also fails it if a goroutine outlives the supervisor.
func inBothEras(t *testing.T, test func(r rig)) {
	for _, protocol := range []config.Protocol{config.Legacy, config.Modern} {
		t.Run(string(protocol), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := keeptest.New(nil)
				entry := config.Server{Transport: config.Custom, Protocol: protocol, Timeout: 10 * time.Second}
				cfg := &config.Config{Servers: map[string]config.Server{"s": entry}}
				sup, err := mcpkeep.New(cfg, &mcpkeep.Options{Transport: server.Transport})
				if err != nil {
					t.Fatal(err)
				}
				defer func() {
					if err := sup.Close(context.Background()); err != nil {
						t.Error(err)
					}
				}()
				if err := sup.WaitReady(t.Context()); err != nil {
					t.Fatal(err)
				}
				server.AddTextTool("write", "done") // after the first list, so that it must be announced
				pass(5 * time.Second)
				test(rig{t, server, sup})
			})
		})
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r rig) call(tool string, want error) {
	r.t.Helper()
	if _, err := r.sup.Call(r.t.Context(), "mcp__s__"+tool, nil); !errors.Is(err, want) {
		r.t.Fatalf("%s: got %v, want %v", tool, err, want)
	}
}

func (r rig) ran(tool string, want int) {
	r.t.Helper()
	if got := r.server.Calls(tool); got != want {
		r.t.Errorf("%s ran %d times, want %d", tool, got, want)
	}
}

func (r rig) add(name string, handle func(context.Context)) {
	mcp.AddTool(r.server.Server, &mcp.Tool{Name: name},
		func(ctx context.Context, _ *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
			handle(ctx)
			return nil, nil, nil
		})
	pass(5 * time.Second)
}

func TestACrashLosesTheAnswerAndEndsTheHandler(t *testing.T) {
	inBothEras(t, func(r rig) {
		ended := make(chan struct{})
		r.add("fatal", func(ctx context.Context) {
			r.server.Crash()
			<-ctx.Done()
			close(ended)
		})
		r.call("fatal", mcpkeep.ErrOutcomeUnknown)
		<-ended
		r.call("write", nil)
		r.ran("fatal", 1)
		r.ran("write", 1)
	})
}

func TestAShortHangOnlyDelaysACall(t *testing.T) {
	inBothEras(t, func(r rig) {
		r.server.Hang()
		r.server.Hang()
		time.AfterFunc(3*time.Second, func() {
			r.ran("write", 0)
			r.server.Recover()
		})
		r.call("write", nil)
		r.ran("write", 1)
	})
}

func TestAHangHoldsBackAnAnswerThatWasUnderWay(t *testing.T) {
	inBothEras(t, func(r rig) {
		r.add("freeze", func(context.Context) { r.server.Hang() })
		r.call("freeze", mcpkeep.ErrOutcomeUnknown)
		r.ran("freeze", 1)
	})
}

func TestALongHangParksTheServerAndItsCallNeverRuns(t *testing.T) {
	inBothEras(t, func(r rig) {
		r.server.Hang()
		r.call("write", mcpkeep.ErrOutcomeUnknown)
		for r.sup.Status()[0].State != states.Parked {
			pass(time.Second)
		}
		r.server.Recover()
		pass(time.Hour)
		r.ran("write", 0)
		r.call("write", nil)
	})
}

func TestRefuseSparesOpenConnections(t *testing.T) {
	inBothEras(t, func(r rig) {
		r.server.Refuse()
		r.call("write", nil)
		r.server.Crash()
		pass(2 * time.Minute)
		if status := r.sup.Status()[0]; status.State != states.Parked || status.Cause != "connection_refused" {
			r.t.Errorf("%+v", status)
		}
		r.call("write", mcpkeep.ErrNotSent)
		r.server.Recover()
		pass(time.Hour)
		r.call("write", nil)
		r.ran("write", 2)
	})
}
