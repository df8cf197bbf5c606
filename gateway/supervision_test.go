package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/keeptest"
	"github.com/mcpkeep/mcpkeep/render"
)

func TestTheClientOutlivesCrashes(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := keeptest.New(nil)
		server.AddTextTool("ok", "fine")
		addTool(server, "crash", func(context.Context, *mcp.CallToolRequest) string {
			server.Crash()
			return "lost"
		})
		p, _ := connect(t, standIn(t, config.Server{}, server.Transport), version, "{}")
		for crashes := 1; crashes <= 3; crashes++ {
			lacks(t, p.call("ok"), "stateLost", render.StateLostNotice)
			contains(t, p.call("crash"), `"isError":true`, "may have run", `"mcpkeep/outcome":"unknown"`)
			contains(t, p.request("tools/list", ""), `"name":"ok"`, `"name":"crash"`)
			contains(t, p.call("ok"), "fine", `"mcpkeep/stateLost":true`, render.StateLostNotice)
			if got := server.Calls("crash"); got != crashes {
				t.Fatalf("%d calls ran %d times", crashes, got)
			}
		}
	})
}

func TestAParkedServerSaysThatCallingAgainIsSafe(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := keeptest.New(nil)
		server.AddTextTool("ok", "fine")
		p, _ := connect(t, backends{"a": {dial: server.Transport}}.start(t, ""), version, "{}")
		p.request("tools/list", "")
		server.Refuse()
		server.Crash()
		time.Sleep(2 * time.Minute)
		lacks(t, p.request("tools/list", ""), "a__ok")
		contains(t, p.call("a__ok"), "parked", "safe to make again", `"mcpkeep/outcome":"not_sent"`)
		contains(t, p.request("prompts/get", `"name":"a__p"`), `"error"`, `"mcpkeep/outcome":"not_sent"`)
		server.Recover()
		time.Sleep(10 * time.Minute)
		contains(t, p.call("a__ok"), "fine")
	})
}

func TestASlowServerHoldsUpTheListAndNotTheHandshake(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := keeptest.New(nil)
		server.AddTextTool("late", "fine")
		server.Hang()
		time.AfterFunc(50*time.Second, server.Recover)
		start := time.Now()
		p, hello := connect(t, standIn(t, config.Server{}, server.Transport), version, "{}")
		if took := time.Since(start); took != 8*time.Second {
			t.Errorf("the handshake took %s", took)
		}
		contains(t, hello, `"tools":{"listChanged":true}`)
		contains(t, p.request("tools/list", ""), `"name":"late"`)
	})
}

func TestAServerThatCannotStartSaysWhy(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		broken := func(context.Context, string) (mcp.Transport, error) { return nil, errors.New("no such database") }
		p, hello := connect(t, standIn(t, config.Server{}, broken), version, "{}")
		contains(t, hello, `"result"`)
		contains(t, p.request("tools/list", ""), `"error"`, "no such database", `"mcpkeep/outcome":"not_sent"`)
	})
}

func TestBadServersCostTheGoodOneNothing(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		good, hung, refusing := keeptest.New(nil), keeptest.New(nil), keeptest.New(nil)
		good.AddTextTool("get-it", "fine")
		hung.Hang()
		refusing.Refuse()
		g := backends{
			"good": {dial: good.Transport}, "hung": {dial: hung.Transport}, "refusing": {dial: refusing.Transport},
			"invalid": {},
		}.start(t, "")
		p, _ := connect(t, g, version, "{}")
		start := time.Now()
		contains(t, p.call("good__get_it"), "fine")
		if took := time.Since(start); took > 0 {
			t.Errorf("the call took %s", took)
		}
		contains(t, p.request("tools/list", ""), `"name":"good__get_it"`)
		contains(t, p.call("invalid__thing"), `"isError":true`, `"mcpkeep/cause":"invalid_config"`, "did not run")
		contains(t, p.call("nobody__has_it"), `"code":-32602`, "unknown tool")
	})
}

func TestOnlyTheEntrysOwnTimeoutCutsALongCall(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := keeptest.New(nil)
		addTool(server, "long", func(ctx context.Context, request *mcp.CallToolRequest) string {
			for step := range 240 {
				select {
				case <-time.After(30 * time.Second):
				case <-ctx.Done():
					return "cut"
				}
				if token := request.Params.GetProgressToken(); token != nil {
					progress := &mcp.ProgressNotificationParams{ProgressToken: token, Progress: float64(step)}
					_ = request.Session.NotifyProgress(ctx, progress)
				}
			}
			return "finished"
		})
		addTool(server, "silent", func(ctx context.Context, _ *mcp.CallToolRequest) string {
			select {
			case <-time.After(2 * time.Hour):
				return "finished"
			case <-ctx.Done():
				return "cut"
			}
		})
		g := backends{
			"open": {dial: server.Transport}, "timed": {config.Server{Timeout: time.Minute}, server.Transport},
		}.start(t, "")
		p, _ := connect(t, g, version, "{}")
		contains(t, p.call("open__silent"), "finished")
		contains(t, p.call("timed__silent"), `"mcpkeep/cause":"timeout"`)
		contains(t, p.request("tools/call", `"name":"timed__long"`, `"progressToken":12345678901234567890`), "finished")
		contains(t, p.rest(), `"progressToken":12345678901234567890`, `"progress":239`)
	})
}

func TestACallToAServerThatWasRemovedDidNotRun(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		g := standIn(t, config.Server{}, keeptest.New(nil).Transport)
		p, _ := connect(t, g, version, "{}")
		must(t, g.Apply(t.Context(), nil))
		contains(t, p.call("any"), `"mcpkeep/outcome":"not_sent"`)
	})
}

func TestTheFirstCallAfterACrashWaitsForTheClientsRoots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rooted sync.Map
		server := keeptest.New(mcp.NewServer(&mcp.Implementation{Name: "files"}, &mcp.ServerOptions{
			InitializedHandler: func(_ context.Context, r *mcp.InitializedRequest) {
				time.AfterFunc(50*time.Millisecond, func() {
					_, err := r.Session.ListRoots(t.Context(), nil)
					rooted.Store(r.Session, err == nil)
				})
			},
		}))
		addTool(server, "look", func(_ context.Context, r *mcp.CallToolRequest) string {
			has, _ := rooted.Load(r.Session)
			return fmt.Sprint("roots: ", has)
		})
		p, _ := connect(t, standIn(t, config.Server{}, server.Transport), legacy, `{"roots":{}}`)
		giveRoots := func(id int) {
			p.await("roots/list")
			p.write(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"result":{"roots":[]}}`, id))
		}
		giveRoots(1)
		p.rest()
		server.Crash()
		synctest.Wait()
		mark := p.begin("tools/call", `"name":"look"`)
		giveRoots(2)
		contains(t, p.await(mark), "roots: true")
	})
}

func TestAnEditReachesTheClient(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := keeptest.New(nil)
		server.AddTextTool("ok", "fine")
		all := backends{"old": {dial: server.Transport}}
		g := all.start(t, "")
		p, _ := connect(t, g, version, "{}")
		p.request("tools/list", "")
		if version == modern {
			p.begin("subscriptions/listen", `"notifications":{"toolsListChanged":true}`)
			contains(t, p.await("acknowledged"), `"toolsListChanged":true`)
		}
		p.rest()
		all["new"] = all["old"]
		must(t, g.Apply(t.Context(), backends{"new": all["new"]}.config()))
		contains(t, p.rest(), "notifications/tools/list_changed")
		list := p.request("tools/list", "")
		contains(t, list, "new__ok")
		lacks(t, list, "old__ok")

		server.AddTextTool("more", "fine")
		contains(t, p.rest(), "notifications/tools/list_changed")
		contains(t, p.request("tools/list", ""), "new__more")
	})
}

func TestASubscriptionOutlivesACrash(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := withResource("a", "file:///a")
		p, _ := connect(t, standIn(t, config.Server{}, server.Transport), version, "{}")
		want := []string{"notifications/resources/updated", `"uri":"file:///a"`}
		if version == modern {
			p.begin("subscriptions/listen", `"notifications":{"resourceSubscriptions":["file:///a"]}`)
			contains(t, p.await("acknowledged"), "file:///a")
			want = append(want, `"io.modelcontextprotocol/subscriptionId":102`)
		} else {
			contains(t, p.request("resources/subscribe", `"uri":"file:///a"`), `"result"`)
		}
		update := func() string {
			must(t, server.ResourceUpdated(t.Context(), &mcp.ResourceUpdatedNotificationParams{URI: "file:///a"}))
			return p.rest()
		}
		contains(t, update(), want...)
		server.Crash()
		time.Sleep(time.Minute)
		contains(t, p.rest(), want...) // since one may have been missed
		contains(t, update(), want...)

		if version == modern {
			p.write(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":102}}`)
		} else {
			p.request("resources/unsubscribe", `"uri":"file:///a"`)
		}
		p.rest()
		lacks(t, update(), "updated")
	})
}
