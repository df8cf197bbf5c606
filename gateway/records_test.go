package gateway_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/gateway"
	"github.com/mcpkeep/mcpkeep/keeptest"
	"github.com/mcpkeep/mcpkeep/states"
)

// edit gives the gateway that entry for each of the named servers, and no others.
func edit(t *testing.T, g *gateway.Gateway, entry config.Server, names ...string) {
	t.Helper()
	cfg := &config.Config{Servers: map[string]config.Server{}}
	entry.Transport = config.Custom
	for _, name := range names {
		cfg.Servers[name] = entry
	}
	must(t, g.Apply(t.Context(), cfg))
}

func TestALazyServerThatAnEditAddsIsAnnouncedWithAllItsLists(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		d := newDesk(t, "a", "b")
		d.record("", version)
		g := d.gateway("", true)
		edit(t, g, config.Server{Lazy: true}, "a")
		p, seen := survey(t, g, version)
		lacks(t, seen, "b__p")
		if version == modern {
			p.begin("subscriptions/listen", `"notifications":{"promptsListChanged":true,"resourcesListChanged":true}`)
		}
		lacks(t, p.rest(), "list_changed")

		edit(t, g, config.Server{Lazy: true}, "a", "b")
		contains(t, p.rest(), "prompts/list_changed", "resources/list_changed")
		contains(t, p.request("prompts/list", ""), "b__p")
		d.hasDialled(0)
	})
}

func TestAServerKeepsItsListsWhileAnEditRestartsIt(t *testing.T) {
	lazyOrNot(t, func(t *testing.T, lazy bool) {
		d := newDesk(t, "a", "b")
		g := d.gateway("", lazy)
		p, _ := survey(t, g, legacy)
		d.startTimes = map[string]time.Duration{"a": time.Second, "b": time.Second}
		for _, protocol := range []config.Protocol{config.Modern, config.Legacy} { // neither has a record
			edit(t, g, config.Server{Lazy: lazy, Protocol: protocol}, "a", "b")
		}
		contains(t, p.request("prompts/list", ""), "a__p", "b__p")
	})
}

func TestARecordHasNoListOfOneClientsFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		for _, project := range []string{"file:///first", "file:///second"} {
			server := &rawServer{}
			server.reply = func(r *rawRequest) string {
				if r.Method != "resources/list" {
					return `{"prompts":[{"name":"p"}]}`
				}
				server.say(`"id":"roots` + string(r.ID) + `","method":"roots/list"`)
				return `{"resources":[{"name":"notes","uri":"` + project + `/notes"}]}`
			}
			opts := &gateway.Options{Server: "s"}
			opts.Supervisor.StateDir, opts.Supervisor.Transport = dir, server.dial
			g, err := gateway.New(backends{"s": {config.Server{Lazy: true}, server.dial}}.config(), opts)
			must(t, err)
			p, _ := connect(t, g, legacy, `{"roots":{}}`)
			contains(t, p.request("prompts/list", ""), `"p"`)
			if project == "file:///second" && server.got("initialize") != nil {
				t.Error("a list with no file in it has started the server")
			}
			contains(t, p.request("resources/list", ""), project+"/notes")
			must(t, g.Close(context.Background()))
		}
	})
}

// overHTTP returns what opens a session with a lazy gateway that has records, and whose servers have not run.
func (d *desk) overHTTP(version string) (open func() *visitor) {
	first := d.gateway("", true)
	visit(d.t, handlerOf(first), legacy, "{}", "").request("tools/list", "")
	must(d.t, first.Close(context.Background()))
	d.dials.Store(0)
	handler, sessions := handlerOf(d.gateway("", true)), 0
	return func() *visitor {
		v := visit(d.t, handler, version, "{}", "")
		if sessions++; version == modern {
			v.header.Set("Mcpkeep-Conversation", strings.Repeat("c", sessions))
		}
		return v
	}
}

func TestARecordIsCheckedWhenAClientsOwnInstanceListsOtherTools(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		d := newDesk(t, "s")
		d.servers["s"].AddTextTool("old", "fine")
		open := d.overHTTP(version)
		contains(t, open().request("tools/call", `"name":"s__ok"`), "fine")
		time.Sleep(time.Minute)
		d.hasDialled(1) // it agrees with the record

		d.servers["s"].RemoveTools("old")
		d.servers["s"].AddPrompt(&mcp.Prompt{Name: "newer"}, nil)
		contains(t, open().request("tools/call", `"name":"s__ok"`), "fine")
		time.Sleep(time.Minute)
		next := open()
		lacks(t, next.request("tools/list", ""), "s__old")
		contains(t, next.request("prompts/list", ""), "s__newer")
		d.hasDialled(3)
	})
}

func TestARecordIsCheckedWhenAClientsOwnInstanceCannotStart(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		d := newDesk(t, "good", "sick")
		open := d.overHTTP(version)
		d.servers["sick"].Refuse()
		contains(t, open().request("tools/call", `"name":"sick__ok"`), "not_sent")
		time.Sleep(20 * time.Second)
		tools := open().request("tools/list", "")
		contains(t, tools, "good__ok")
		lacks(t, tools, "sick__ok")
	})
}

func TestCodexIsToldOfAServerThatIsBetweenTwoTries(t *testing.T) {
	lazyOrNot(t, func(t *testing.T, lazy bool) {
		d := newDesk(t, "good", "sick")
		d.servers["sick"].Refuse()
		p := dial(t, d.gateway("", lazy), legacy, "{}")
		contains(t, p.request("initialize", `"protocolVersion":"2025-06-18","clientInfo":{"name":"`+codex+`"},"capabilities":{}`),
			"it is still starting")
	})
}

func TestAParkedServersProbeBringsBackNoneOfItsLists(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		d := newDesk(t, "good", "sick")
		g := d.gateway("", false)
		p, _ := survey(t, g, version)
		parkAndHangInAProbe(t, g, d.servers["sick"])
		takes(t, 0, func() {
			prompts := p.request("prompts/list", "")
			contains(t, prompts, "good__p")
			lacks(t, prompts, "sick__p")
		})
	})
}

func TestAListSaysWhyItIsEmptyDuringAProbe(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		d := newDesk(t, "sick")
		g := d.gateway("", false)
		p, _ := survey(t, g, version)
		parkAndHangInAProbe(t, g, d.servers["sick"])
		contains(t, p.request("tools/list", ""), "no server is up", `server \"sick\" is connecting`)
	})
}

func parkAndHangInAProbe(t *testing.T, g *gateway.Gateway, server *keeptest.Server) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	steps := g.Supervisor().Transitions(ctx)
	server.Refuse()
	server.Crash()
	for step := range steps {
		if step.From == states.Parked {
			return
		}
		if step.To == states.Parked {
			server.Recover()
			server.Hang()
		}
	}
}
