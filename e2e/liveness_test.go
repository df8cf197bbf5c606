package e2e

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
)

// pass lets simulated time go by, and all that it brings about settle.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func inBubble(t *testing.T, test func(t *testing.T, modern bool)) {
	bothEras(t, func(t *testing.T, modern bool) { synctest.Test(t, func(t *testing.T) { test(t, modern) }) })
}

func freeze(server *mcptest.Server) {
	server.Edit(func(s *script) {
		s.On = on{
			"ping": mcptest.Ignore, "server/discover": mcptest.Ignore,
			"tools/list": mcptest.Ignore, "tools/call": mcptest.Ignore,
		}
	})
}

func TestOutageParksAndToolsReturnUnaided(t *testing.T) {
	inBubble(t, func(t *testing.T, modern bool) {
		server := mcptest.New(script{Modern: modern})
		var down atomic.Bool
		f := inMemory(t, server, config.Server{}, func(o *mcpkeep.Options) {
			o.Transport = func(context.Context, string) (mcp.Transport, error) {
				if down.Load() {
					return nil, errors.New("port closed")
				}
				return server.InMemory(), nil
			}
		}).proven()
		down.Store(true)
		server.Kill()
		pass(5 * time.Second)
		equal(t, "tools while degraded", len(f.Tools()), 3)
		before := time.Now()
		fails(t, f.try("echo", nil), mcpkeep.ErrNotSent, "not_ready")
		equal(t, "a call's wait", time.Since(before), 15*time.Second)
		pass(time.Hour)
		f.parksFor("connection_broken", "port closed")
		before = time.Now()
		detail := failure(t, f.try("echo", nil), mcpkeep.ErrNotSent, "connection_broken")
		if detail.State != states.Parked || !detail.NextAttempt.After(before) || time.Since(before) != 0 {
			t.Errorf("a call while parked: %+v", detail)
		}
		down.Store(false)
		pass(5 * time.Minute)
		equal(t, "tools afterwards", len(f.Tools()), 3)
		f.proven().close()
		equal(t, "warnings", strings.Count(f.log.String(), "level=WARN"), 2) // trouble, then parking
		equal(t, "revivals", strings.Count(f.log.String(), "server is back"), 1)
	})
}

func TestHourlyDropsNeverPark(t *testing.T) {
	inBubble(t, func(t *testing.T, modern bool) {
		server := mcptest.New(script{Modern: modern})
		f := inMemory(t, server, config.Server{})
		for range 8 {
			pass(time.Hour)
			equal(t, "state", f.status().State, states.Proven)
			server.Kill()
		}
		pass(time.Second)
		equal(t, "dials", f.status().Dials, 9)
	})
}

func TestKeepaliveGoesOnTheWireOnlyWhenIdle(t *testing.T) {
	inBubble(t, func(t *testing.T, modern bool) {
		server := mcptest.New(script{Modern: modern, TTL: 1e9})
		f := inMemory(t, server, config.Server{KeepaliveInterval: time.Second}).ready()
		pings := func() int { return server.Count("ping") + server.Count("server/discover") - 1 }
		pass(21 * time.Second)
		equal(t, "keepalives at the 5 s floor", pings(), 4)
		for range 20 {
			f.text("echo", nil)
			pass(4 * time.Second)
		}
		equal(t, "keepalives while busy", pings(), 4)
	})
}

func TestServerWithoutPingIsNotRestarted(t *testing.T) {
	for _, reaction := range []mcptest.Reaction{mcptest.Refuse, mcptest.Ignore} {
		synctest.Test(t, func(t *testing.T) {
			server := mcptest.New(script{On: on{"ping": reaction}})
			f := inMemory(t, server, config.Server{})
			pass(time.Hour)
			equal(t, "state", f.status().State, states.Proven)
			equal(t, "spawns", server.Count("spawn"), 1)
			equal(t, "pings, once the quirk is known", server.Count("ping"), 1)
			server.Edit(func(s *script) { s.On = on{"ping": reaction, "tools/list": mcptest.Refuse} })
			pass(3 * time.Minute)
			contains(t, f.Trace("s"), "lost cause=session_lost")
		})
	}
}

func TestFrozenServerIsReplacedButBusyOneIsNot(t *testing.T) {
	inBubble(t, func(t *testing.T, modern bool) {
		server := mcptest.New(script{Modern: modern})
		f := inMemory(t, server, config.Server{Timeout: 5 * time.Minute}).proven()
		freeze(server)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := f.Call(ctx, "mcp__s__write", nil)
		if fails(t, err, mcpkeep.ErrOutcomeUnknown, "caller_deadline"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("not a deadline: %v", err)
		}
		pass(4*time.Minute + 50*time.Second)
		equal(t, "spawns while the abandoned write may be running", server.Count("spawn"), 1)
		equal(t, "cancellations sent for it", min(server.Count("notifications/cancelled"), 1), 1)
		pass(41 * time.Second)
		contains(t, f.Trace("s"), "keepalive_failed cause=unresponsive => degraded")
		server.Edit(func(s *script) { s.On = nil })
		pass(2 * time.Minute)
		f.proven()
	})
}

func TestBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := mcptest.New(script{})
		f := inMemory(t, server, config.Server{Timeout: 10 * time.Second}).ready()
		for range 4 { // none of these counts
			f.text("echo", args{Then: "is_error"})
			fails(t, f.try("echo", args{Then: "rpc_error", Size: -32602}), nil, "server_error")
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			_, err := f.Call(ctx, "mcp__s__echo", args{Then: "hang"})
			cancel()
			fails(t, err, mcpkeep.ErrOutcomeUnknown, "caller_deadline")
		}
		for range 3 {
			fails(t, f.try("write", args{Then: "hang"}), mcpkeep.ErrOutcomeUnknown, "timeout")
		}
		open := failure(t, f.try("echo", nil), mcpkeep.ErrNotSent, "breaker_open")
		equal(t, "cooldown", time.Until(open.NextAttempt), time.Minute)
		pass(time.Minute + 1)
		f.text("echo", nil)
		equal(t, "closed by its trial", f.status().BreakerOpenUntil.IsZero(), true)
		equal(t, "spawns", server.Count("spawn"), 1)
	})
}

func TestDoubtIsRateLimitedAndNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := mcptest.New(script{})
		f := inMemory(t, server, config.Server{}).ready()
		for range 40 {
			fails(t, f.try("echo", args{Then: "rpc_error", Size: 1}), nil, "server_error")
			pass(100 * time.Millisecond)
		}
		equal(t, "keepalives within 5 s", server.Count("ping"), 1)
		pass(time.Minute)
		equal(t, "keepalives in all", server.Count("ping"), 2)
	})
}

func TestRecyclingWakesOnACallAndSparesCallsInFlight(t *testing.T) {
	inBubble(t, func(t *testing.T, modern bool) {
		server := mcptest.New(script{Modern: modern})
		f := inMemory(t, server, config.Server{IdleTimeout: time.Minute, MaxLifetime: 3 * time.Minute}).ready()
		f.text("write", args{Sleep: 90 * time.Second})
		pass(59 * time.Second)
		equal(t, "state just before the idle limit", f.status().State, states.Proven)
		pass(time.Second)
		if status := f.status(); status.State != states.Dormant || status.Cause != "recycled" || status.Tools != 3 {
			t.Errorf("%+v", status)
		}
		concurrently(20, func(int) { must(t, f.try("write", args{Sleep: 4 * time.Minute})) })
		synctest.Wait()
		equal(t, "state once past its lifetime", f.status().State, states.Dormant)
		equal(t, "spawns", server.Count("spawn"), 2)
	})
}

func TestSlowServerDelaysNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		custom, begun := config.Server{Transport: config.Custom}, time.Now()
		cfg := &config.Config{Servers: servers{"s": custom, "slow": custom, "stuck": custom}}
		f := startAll(t, cfg, func(o *mcpkeep.Options) {
			o.Transport = func(ctx context.Context, name string) (mcp.Transport, error) {
				switch name {
				case "stuck":
					<-ctx.Done()
					return nil, ctx.Err()
				case "slow":
					time.Sleep(25 * time.Second)
				}
				return mcptest.New(script{}).InMemory(), nil
			}
		})
		f.text("echo", nil)
		fails(t, f.try("no_such_tool", nil), mcpkeep.ErrNotSent, "unknown_tool")
		equal(t, "time taken", time.Since(begun), 0)
		_, err := f.Call(t.Context(), "mcp__slow__echo", nil) // not listed yet
		must(t, err)
		equal(t, "time taken", time.Since(begun), 25*time.Second)
		pass(35 * time.Second)
		equal(t, "cause", f.Status()[2].Cause, "connect_timeout")
	})
}

func TestCloseIsBoundedAndNamesWhatIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		f := inMemory(t, nil, config.Server{}, func(o *mcpkeep.Options) {
			o.Transport = func(context.Context, string) (mcp.Transport, error) {
				<-release
				return nil, errors.New("at last")
			}
		})
		pass(time.Second)
		begun := time.Now()
		err := f.Close(t.Context())
		namesIt := err != nil && strings.Contains(err.Error(), `server "s" has not stopped`)
		if !namesIt || time.Since(begun) != 10*time.Second {
			t.Errorf("after %s: %v", time.Since(begun), err)
		}
		close(release)
		fails(t, f.try("echo", nil), mcpkeep.ErrNotSent, "closed")
	})
}

func TestSlowObserverLosesStepsAndDelaysNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := inMemory(t, mcptest.New(script{}), config.Server{KeepaliveInterval: 5 * time.Second}).ready()
		transitions := f.Transitions(t.Context())
		pass(time.Hour) // 720 ticks and as many answers
		for len(transitions) > 0 {
			equal(t, "missed before the channel filled", (<-transitions).Missed, 0)
		}
		equal(t, "missed", (<-transitions).Missed, 2*720-1024)
		equal(t, "history is full", len(f.History("s")) > 60 && len(f.History("s")) <= 64, true)
		contains(t, f.Trace("s"), "start ", "dial_ok ") // the keepalives have not pushed these out
	})
}

func TestDialThatReturnsCancelledIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := inMemory(t, nil, config.Server{}, func(o *mcpkeep.Options) {
			o.Transport = func(context.Context, string) (mcp.Transport, error) { return nil, context.Canceled }
		})
		equal(t, "dials", f.reaches(states.Parked).Dials, 4)
	})
}

func TestQueuedCallOutlivesTheConnectionThatItWaitedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := inMemory(t, mcptest.New(script{}), config.Server{MaxConcurrentCalls: 1}).ready()
		go func() { _ = f.try("write", args{Sleep: 100 * time.Second, Then: "die"}) }()
		pass(time.Second)
		must(t, f.try("write", nil))
	})
}
