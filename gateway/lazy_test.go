package gateway_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/gateway"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/keeptest"
	"github.com/mcpkeep/mcpkeep/states"
)

// A desk is one person's state folder and servers, which any number of windows use.
type desk struct {
	t       *testing.T
	dir     string
	servers map[string]*keeptest.Server
	// startTimes holds how long the slow servers take.
	startTimes map[string]time.Duration
	dials      atomic.Int32
}

func newDesk(t *testing.T, names ...string) *desk {
	d := &desk{t: t, dir: t.TempDir(), servers: map[string]*keeptest.Server{}}
	for _, name := range names {
		server := keeptest.New(mcp.NewServer(&mcp.Implementation{Name: name, Version: "7"},
			&mcp.ServerOptions{Instructions: "Use " + name + " well.", PageSize: 2}))
		server.AddTextTool("ok", "fine")
		server.AddResource(&mcp.Resource{Name: "r", URI: "file:///" + name}, nil)
		server.AddResourceTemplate(&mcp.ResourceTemplate{Name: "t", URITemplate: "file:///" + name + "/{part}"}, nil)
		server.AddPrompt(&mcp.Prompt{Name: "p"}, nil)
		d.servers[name] = server
	}
	return d
}

func (d *desk) gateway(standsIn string, lazy bool) *gateway.Gateway {
	return d.gatewayWith(gateway.Options{Server: standsIn}, lazy)
}

func (d *desk) gatewayWith(opts gateway.Options, lazy bool) *gateway.Gateway {
	cfg := &config.Config{Servers: map[string]config.Server{}}
	for name := range d.servers {
		cfg.Servers[name] = config.Server{Transport: config.Custom, Lazy: lazy}
	}
	opts.Supervisor.StateDir = d.dir
	opts.Supervisor.Transport = func(ctx context.Context, name string) (mcp.Transport, error) {
		d.dials.Add(1)
		timing.Sleep(ctx, d.startTimes[name])
		return d.servers[name].Transport(ctx, name)
	}
	g, err := gateway.New(cfg, &opts)
	must(d.t, err)
	d.t.Cleanup(func() { must(d.t, g.Close(context.Background())) })
	return g
}

// record opens a window, and closes it once it has its tools.
func (d *desk) record(standsIn, version string) {
	g := d.gateway(standsIn, true)
	p, _ := connect(d.t, g, version, "{}")
	p.request("tools/list", "")
	must(d.t, g.Close(context.Background()))
	d.dials.Store(0)
}

func (d *desk) hasDialled(want int32) {
	d.t.Helper()
	if got := d.dials.Load(); got != want {
		d.t.Errorf("%d dials, want %d", got, want)
	}
}

// survey returns the handshake and every list.
func survey(t *testing.T, g *gateway.Gateway, version string) (*peer, string) {
	p, seen := connect(t, g, version, "{}")
	for _, method := range []string{"tools/list", "prompts/list", "resources/list", "resources/templates/list"} {
		seen += p.request(method, "")
	}
	if version == legacy {
		seen += p.request("ping", "") + p.request("logging/setLevel", `"level":"debug"`)
		p.write(`{"jsonrpc":"2.0","method":"notifications/roots/list_changed"}`)
	}
	return p, seen
}

func TestAClientCannotTellARecordFromItsServer(t *testing.T) {
	for standsIn, prefix := range map[string]string{"s": "", "": "s__"} {
		inBothEras(t, func(t *testing.T, version string) {
			d := newDesk(t, "s")
			_, live := survey(t, d.gateway(standsIn, false), version)
			contains(t, live, "Use s well.", `p"`, "file:///s/{part}")
			d.record(standsIn, version)

			p, recorded := survey(t, d.gateway(standsIn, true), version)
			if recorded != live {
				t.Errorf("from the record:\n%s\nfrom the server:\n%s", recorded, live)
			}
			time.Sleep(23 * time.Hour)
			d.hasDialled(0)

			first, second := p.begin("tools/call", `"name":"`+prefix+`ok"`), p.begin("tools/call", `"name":"`+prefix+`ok"`)
			results := p.await(first) + p.await(second)
			contains(t, results, "fine")
			lacks(t, results+p.rest(), "stateLost", "list_changed")
			time.Sleep(time.Hour)
			lacks(t, p.call(prefix+"ok"), "stateLost")
			d.hasDialled(1)
		})
	}
}

func TestAServerThatWasStartedForItsRecordIsStoppedAgain(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		d := newDesk(t, "s")
		g := d.gateway("s", true)
		p, _ := survey(t, g, version)
		p.rest()
		time.Sleep(10 * time.Second)
		if state := g.Supervisor().Status()[0].State; state != states.Dormant {
			t.Errorf("it is %s", state)
		}
		contains(t, p.request("prompts/list", ""), `"p"`)
		d.hasDialled(1)
		lacks(t, p.call("ok")+p.rest(), "stateLost", "list_changed")
		d.hasDialled(2)
	})
}

func TestARecordHasEveryPageOfAList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, "s")
		for i := range 5 {
			d.servers["s"].AddPrompt(&mcp.Prompt{Name: fmt.Sprint("more", i)}, nil)
		}
		d.record("s", legacy)
		p, _ := connect(t, d.gateway("s", true), legacy, "{}")
		list := p.request("prompts/list", "")
		contains(t, list, "more0", "more4", `"p"`)
		lacks(t, list, "nextCursor")
		d.hasDialled(0)
	})
}

func TestAnotherKindOfClientHasARecordOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, "s")
		d.record("s", legacy)
		connect(t, d.gateway("s", true), legacy, `{"sampling":{}}`)
		d.hasDialled(1)
		connect(t, d.gateway("s", true), modern, "{}")
		d.hasDialled(2)
	})
}

func TestTwentyWindowsMakeOneCheckAndAllHearOfADifference(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, "s")
		d.record("s", legacy)
		d.servers["s"].AddTextTool("newer", "fine")
		d.servers["s"].AddPrompt(&mcp.Prompt{Name: "newer"}, nil)
		time.Sleep(25 * time.Hour)
		var windows []*peer
		for range 20 {
			p, seen := survey(t, d.gateway("s", true), legacy)
			lacks(t, seen, "newer")
			windows = append(windows, p)
		}
		d.hasDialled(0)
		time.Sleep(time.Minute)
		for _, p := range windows {
			news := p.rest()
			contains(t, news, "notifications/tools/list_changed", "notifications/prompts/list_changed")
			lacks(t, news, "notifications/resources/list_changed")
			contains(t, p.request("tools/list", ""), "newer")
			contains(t, p.request("prompts/list", ""), "newer")
		}
		d.hasDialled(1)
		time.Sleep(25 * time.Hour) // with the windows left open
		d.hasDialled(2)
	})
}

func TestAServerThatFailedItsLastStartIsNotShownAndHidesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, "good", "sick")
		d.record("", legacy)
		d.servers["sick"].Hang()
		first := d.gateway("", true)
		p, _ := connect(t, first, legacy, "{}")
		contains(t, p.request("tools/list", ""), "good__ok", "sick__ok")
		p.begin("tools/call", `"name":"sick__ok"`)
		time.Sleep(20 * time.Second)
		must(t, first.Close(context.Background()))

		takes(t, hastyWait, func() {
			p, _ = connect(t, d.gateway("", true), legacy, "{}")
			tools := p.request("tools/list", "")
			contains(t, tools, "good__ok")
			lacks(t, tools, "sick__ok")
		})
		d.servers["sick"].Recover()
		p.await("notifications/tools/list_changed")
		contains(t, p.request("tools/list", ""), "sick__ok")

		d.dials.Store(0)
		_, seen := survey(t, d.gateway("", true), legacy)
		contains(t, seen, "sick__ok")
		d.hasDialled(0)
	})
}

func TestWhatACallHasChangedIsNotRecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, "s")
		addTool(d.servers["s"], "unlock", func(context.Context, *mcp.CallToolRequest) string {
			d.servers["s"].AddTextTool("unlocked", "fine")
			return "done"
		})
		p, _ := connect(t, d.gateway("s", true), legacy, "{}")
		p.call("unlock")
		p.await("notifications/tools/list_changed")
		time.Sleep(5 * time.Second)
		contains(t, p.request("tools/list", ""), "unlocked")
		next, seen := survey(t, d.gateway("s", true), legacy)
		lacks(t, seen, "unlocked")
		next.await("notifications/tools/list_changed") // this server has it for everybody, which the check finds out
	})
}

func TestAServerThatSendsThingsUnaskedStaysUpAndIsStartedInEachWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, dir := always("{}"), t.TempDir()
		for window := range 2 {
			opts := &gateway.Options{Server: "s"}
			opts.Supervisor.StateDir, opts.Supervisor.Transport = dir, server.dial
			g, err := gateway.New(backends{"s": {config.Server{Lazy: true}, server.dial}}.config(), opts)
			must(t, err)
			p, _ := connect(t, g, legacy, "{}")
			if window == 0 {
				server.say(`"method":"notifications/build/finished","params":{}`)
			}
			time.Sleep(time.Hour)
			server.say(`"method":"notifications/mail/arrived","params":{}`)
			p.await("notifications/mail/arrived")
			must(t, g.Close(context.Background()))
		}
		if heard := strings.Join(server.got("/list"), ""); strings.Count(heard, "tools/list") != 2 {
			t.Errorf("two windows asked:\n%s", heard)
		}
	})
}

func TestTheFirstCallWaitsForARecordedToolThatComesLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, "s")
		server := d.servers["s"]
		server.AddTextTool("late", "at last")
		d.record("s", legacy)
		server.RemoveTools("late")
		p, _ := connect(t, d.gateway("s", true), legacy, "{}")
		time.AfterFunc(time.Second, func() { server.AddTextTool("late", "at last") })
		contains(t, p.call("late"), "at last")
	})
}
