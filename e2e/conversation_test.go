package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/render"
)

// lostState makes a call, and reports whether both the caller and the model were told of a restart.
func (f *fixture) lostState(opts ...mcpkeep.CallOption) bool {
	f.t.Helper()
	result, err := f.Call(f.t.Context(), "mcp__s__echo", args{Text: "hi"}, opts...)
	must(f.t, err)
	want := "hi"
	if mcpkeep.StateLost(result) {
		want = render.StateLostNotice + "\nhi"
	}
	text, _ := render.Renderer{}.Text(result, nil)
	equal(f.t, "text", text, want)
	return mcpkeep.StateLost(result)
}

func TestEachConversationIsToldOfLostStateOnce(t *testing.T) {
	inEveryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		early := mcpkeep.WithConversation(&mcpkeep.Conversation{})
		equal(t, "first calls", f.lostState() || f.lostState(early) || f.lostState(), false)
		s.Cut()
		if s.Modern && s.entry.URL != "" { // it has no session to lose
			equal(t, "after a stateless server's restart", f.lostState(), false)
			must(t, f.Reconnect("s"))
		}
		eventually(t, "a new dial", func() bool { return f.status().Dials > 1 })
		equal(t, "after the restart", f.lostState(), true)
		equal(t, "once more", f.lostState(), false)
		equal(t, "a newcomer", f.lostState(mcpkeep.WithConversation(&mcpkeep.Conversation{})), false)
		equal(t, "the other conversation", f.lostState(early), true)
	})
}

func TestRecyclingAndAChangedEntryLoseState(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		s.entry.IdleTimeout, s.entry.MaxLifetime = time.Minute, 90*time.Second
		f := s.supervise()
		f.lostState()
		pass(61 * time.Second)
		equal(t, "after an idle recycle", f.lostState(), true)
		pass(50 * time.Second)
		equal(t, "within both limits", f.lostState(), false)
		pass(50 * time.Second)
		equal(t, "after a lifetime recycle", f.lostState(), true)
		s.entry.Timeout = time.Minute
		must(t, f.Add(t.Context(), "s", s.entry))
		_, err := f.Request(t.Context(), "s", "ping", nil) // which does not use up the notice
		must(t, err)
		result, err := f.Request(t.Context(), "s", "tools/call", map[string]string{"name": "echo"})
		must(t, err)
		equal(t, "a raw result's mark", string(rawjson.Get(result, "_meta", mcpkeep.StateLostKey)), "true")
	})
}

func calledWith(s *shop) (texts []string) {
	for _, call := range s.Heard("tools/call") {
		texts = append(texts, rawjson.TextAt(call.Params, "arguments", "text"))
	}
	return texts
}

func TestSetUpComesFirstOnEachConnection(t *testing.T) {
	inEveryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise(func(o *mcpkeep.Options) {
			o.SetUp = func(ctx context.Context, server string, session *mcp.ClientSession) error {
				_, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "echo", Arguments: args{Text: server}})
				return err
			}
		})
		f.text("echo", args{Text: "1"})
		must(t, f.Reconnect("s"))
		eventually(t, "a new dial", func() bool { return f.status().Dials > 1 })
		f.text("echo", args{Text: "2"})
		equal(t, "calls", fmt.Sprint(calledWith(s)), "[s 1 s 2]")
	})
}

func TestFailedSetUpIsAFailedDial(t *testing.T) {
	for cause, fail := range map[string]func(context.Context) error{
		"set_up_failed":             func(context.Context) error { return errors.New("wrong password=hunter2") },
		"set_up_failed, by a panic": func(context.Context) error { panic("no project") },
		"connect_timeout": func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		},
	} {
		t.Run(cause, func(t *testing.T) {
			inMemoryShop(t, func(t *testing.T, s *shop) {
				var failing atomic.Bool
				f := s.supervise(func(o *mcpkeep.Options) {
					o.SetUp = func(ctx context.Context, _ string, _ *mcp.ClientSession) error {
						if failing.Load() {
							return fail(ctx)
						}
						return nil
					}
				})
				failing.Store(true)
				s.Cut()
				pass(time.Hour)
				contains(t, cause, f.status().Cause)
				equal(t, "the secret shows", strings.Contains(f.status().Error+f.log.String(), "hunter2"), false)
				equal(t, "not sent", errors.Is(f.try("echo", nil), mcpkeep.ErrNotSent), true)
				equal(t, "calls", s.count("tools/call"), 0)
				failing.Store(false)
				pass(time.Hour)
				equal(t, "after it works again", f.text("echo", args{Text: "hi"}), "hi")
			})
		})
	}
}

func (s *shop) advertisesRoots() bool {
	method := "initialize"
	if s.Modern {
		method = "tools/list"
	}
	heard := s.Heard(method)
	return strings.Contains(string(heard[len(heard)-1].Params), `"roots"`)
}

func TestRootsAreOfferedAndTheirChangesAnnounced(t *testing.T) {
	const changed = "notifications/roots/list_changed"
	inEveryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		equal(t, "advertised by default", s.advertisesRoots(), false)
		s.entry.Roots = []string{t.TempDir() + "/my files"}
		must(t, f.Add(t.Context(), "s", s.entry))
		contains(t, f.text("roots", nil), `"uri":"file:///`, `/my%20files"`, `"name":"my files"`)
		equal(t, "advertised", s.advertisesRoots(), true)
		dials := f.status().Dials

		s.entry.Roots = []string{"file:///from-config"}
		must(t, f.Add(t.Context(), "s", s.entry))
		contains(t, f.text("roots", nil), "from-config")
		must(t, f.SetRoots(t.Context(), "s", &mcp.Root{URI: "file:///from-go"}))
		equal(t, "roots", f.text("roots", nil), `{"roots":[{"uri":"file:///from-go"}]}`)
		equal(t, "dials", f.status().Dials, dials)
		if !s.Modern {
			eventually(t, "both announcements", func() bool { return s.count(changed) == 2 })
		}
		must(t, f.SetRoots(t.Context(), "s"))
		must(t, f.Reconnect("s"))
		eventually(t, "a new dial", func() bool { return f.status().Dials > dials })
		equal(t, "no roots", f.text("roots", nil), `{"roots":[]}`)
	})
}

func TestCallsWaitForAServerToTakeInItsRoots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &shop{mcptest.NewWorkshop(false), t, config.Server{Transport: config.Custom}}
		s.entry.Roots = []string{"file:///a"}
		s.TakeRootsIn(50 * time.Millisecond)
		f := s.supervise()
		contains(t, s.Roots(), "file:///a")
		must(t, f.SetRoots(t.Context(), "s", &mcp.Root{URI: "file:///b"}))
		contains(t, s.Roots(), "file:///b")
	})
}

func TestFirstRootsFromGoRestartTheServer(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		f.lostState()
		for _, bad := range [][]*mcp.Root{{nil}, {{URI: "/a/path"}}, make([]*mcp.Root, 1001)} {
			fails(t, f.SetRoots(t.Context(), "s", bad...), nil, "bad_arguments")
		}
		fails(t, f.SetRoots(t.Context(), "other"), nil, "unknown_server")
		must(t, f.SetRoots(t.Context(), "s", &mcp.Root{URI: "file:///a"}))
		equal(t, "lost state", f.lostState(), true)
		contains(t, f.text("roots", nil), "file:///a")
	})
}

func TestEmptyRootsSpareTheServerARestart(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		s.entry.Roots = []string{}
		f := s.supervise()
		f.lostState()
		must(t, f.SetRoots(t.Context(), "s", &mcp.Root{URI: "file:///a"}))
		equal(t, "lost state", f.lostState(), false)
		contains(t, f.text("roots", nil), "file:///a")
	})
}

func TestTimeoutsOfACallAndOfATool(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		s.entry.Timeout, s.entry.Breaker.Disabled = time.Minute, true
		s.entry.Tools.Timeouts = map[string]time.Duration{"*": time.Second, "ti*": 5500 * time.Millisecond}
		f := s.supervise()
		timesOutAfter := func(want time.Duration, opts ...mcpkeep.CallOption) {
			t.Helper()
			f.text("echo", nil) // an answer, so that the server does not count as stalled
			began := time.Now()
			endsUnknown(t, f.callLater(t.Context(), "tick", args{Size: 100}, opts...), "timeout")
			equal(t, "time taken", time.Since(began), want)
		}
		timesOutAfter(5500 * time.Millisecond)
		timesOutAfter(5500*time.Millisecond, mcpkeep.WithProgress(func(*mcp.ProgressNotificationParams) {}))
		timesOutAfter(90*time.Second, mcpkeep.WithTimeout(90*time.Second))
		timesOutAfter(20500*time.Millisecond, mcpkeep.WithMaxTimeout(20500*time.Millisecond))
		timesOutAfter(time.Second/2, mcpkeep.WithTimeout(time.Second/2), mcpkeep.WithMaxTimeout(time.Hour))
		s.entry.MaxTimeout = 2 * time.Minute
		must(t, f.Add(t.Context(), "s", s.entry))
		endsWith(t, f.callLater(t.Context(), "tick", args{Size: 100}), "ticked")
	})
}

func TestAlwaysAskCoversReadOnlyToolsAndRawRequests(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		var asked []string
		s.entry.AlwaysAsk = true
		f := s.supervise(func(o *mcpkeep.Options) {
			o.Approve = func(_ context.Context, a mcpkeep.Approval) error {
				asked = append(asked, a.Tool+a.Method+string(a.Arguments))
				return errors.New("no")
			}
		})
		fails(t, f.try("echo", nil), mcpkeep.ErrNotSent, "not_approved")
		_, err := f.Request(t.Context(), "s", "tools/call", []byte(`{"name":"echo","arguments":{"a":1}}`))
		fails(t, err, mcpkeep.ErrNotSent, "not_approved")
		_, err = f.ReadResource(t.Context(), "s", "u:1")
		fails(t, err, mcpkeep.ErrNotSent, "not_approved")
		_, err = f.Request(t.Context(), "s", "tools/list", nil)
		must(t, err)
		equal(t, "asked", fmt.Sprint(asked), `[echo{} echo{"a":1} resources/read{"uri":"u:1"}]`)
		equal(t, "calls", s.count("tools/call"), 0)
	})
}

func TestErrorThatAsksForAVisitKeepsItsURL(t *testing.T) {
	const link = "https://example.invalid/connect?token=abcdefghijklmnop0123456789&state=1"
	inEveryShop(t, func(t *testing.T, s *shop) {
		s.always("tools/call", `"error":{"code":-32042,"message":"authorize first","data":{"elicitations":[`+
			`{"mode":"url","elicitationId":"1","message":"Connect your account.","url":"`+link+`"}]}}`)
		text, err := s.supervise().callLater(t.Context(), "echo", args{})()
		fails(t, err, nil, "server_error")
		contains(t, text, link+" Connect your account.")
	})
}

func TestToolListIsFetchedAgainWhenUsedAfterItsTTL(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		list := func(name string) string {
			tools, _ := json.Marshal([]json.RawMessage{mcptest.Tool(name)})
			return mcptest.Success(`{"ttlMs":60000,"cacheScope":"private","tools":` + string(tools) + `}`)
		}
		s.always("tools/list", list("old"))
		f := s.supervise()
		s.always("tools/list", list("new"))
		pass(59 * time.Second)
		f.Tools()
		pass(time.Minute)
		equal(t, "listings while fresh or unused", s.count("tools/list"), 1)
		f.Tools()
		synctest.Wait()
		equal(t, "first tool", f.remoteNames()[0], "new")
	})
}
