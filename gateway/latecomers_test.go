package gateway_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/gateway"
)

const (
	hastyWait = 800 * time.Millisecond
	codex     = "codex-mcp-client"
)

// session opens a window whose handshake and first lists must take that long, returns them, and closes it a minute later.
func (d *desk) session(client string, lazy bool, wait time.Duration) (seen string) {
	d.t.Helper()
	g := d.gateway("", lazy)
	p := dial(d.t, g, legacy, "{}")
	takes(d.t, wait, func() {
		seen = p.request("initialize", fmt.Sprintf(`"protocolVersion":"2025-06-18","clientInfo":{"name":%q},"capabilities":{}`, client))
		p.write(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
		p.request("logging/setLevel", `"level":"info"`)
		seen += p.request("tools/list", "") + p.request("prompts/list", "")
	})
	time.Sleep(time.Minute)
	must(d.t, g.Close(context.Background()))
	return seen
}

func lazyOrNot(t *testing.T, test func(t *testing.T, lazy bool)) {
	t.Helper()
	for _, lazy := range []bool{false, true} {
		t.Run(fmt.Sprint("lazy=", lazy), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, lazy) })
		})
	}
}

func TestCodexGetsTheHealthyServersWhileOneHangs(t *testing.T) {
	lazyOrNot(t, func(t *testing.T, lazy bool) {
		d := newDesk(t, "good", "hung")
		d.servers["hung"].Hang()
		for range 2 {
			seen := d.session(codex, lazy, hastyWait)
			contains(t, seen, "good__ok", "good__p", "it is still starting")
			lacks(t, seen, "hung__ok")
		}
	})
}

func TestCodexWaitsOnceForSeveralSlowServers(t *testing.T) {
	lazyOrNot(t, func(t *testing.T, lazy bool) {
		d := newDesk(t, "fast", "slow", "slower")
		d.startTimes = map[string]time.Duration{"slow": time.Second, "slower": 3 * time.Second}
		contains(t, d.session(codex, lazy, 3*time.Second), "fast__ok", "slow__ok", "slower__ok")
		wait := map[bool]time.Duration{false: hastyWait, true: 0}[lazy]
		contains(t, d.session(codex, lazy, wait), "fast__ok", "slow__ok", "slower__ok", "Use slower well.")
	})
}

func TestCodexWaitsForItsOnlyServer(t *testing.T) {
	lazyOrNot(t, func(t *testing.T, lazy bool) {
		d := newDesk(t, "slow")
		d.startTimes = map[string]time.Duration{"slow": 3 * time.Second}
		contains(t, d.session(codex, lazy, 3*time.Second), "slow__ok")
	})
}

func TestCodexIsAnsweredBeforeItGivesUpOnSeveralHungServers(t *testing.T) {
	lazyOrNot(t, func(t *testing.T, lazy bool) {
		d := newDesk(t, "good", "hung", "stuck")
		d.servers["hung"].Hang()
		d.servers["stuck"].Hang()
		contains(t, d.session(codex, lazy, 8*time.Second), "good__ok")
		contains(t, d.session(codex, lazy, hastyWait), "good__ok")
	})
}

func TestALoneSlowServerReachesCodexFromItsRecordAndCanBeCalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, "fast", "slow")
		d.startTimes = map[string]time.Duration{"slow": 3 * time.Second}
		lacks(t, d.session(codex, false, hastyWait), "slow__ok")

		p := dial(t, d.gateway("", false), legacy, "{}")
		takes(t, hastyWait, func() {
			p.request("initialize", `"protocolVersion":"2025-06-18","clientInfo":{"name":"codex-mcp-client"},"capabilities":{}`)
			p.write(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
			contains(t, p.request("tools/list", ""), "slow__ok")
			lacks(t, p.request("prompts/list", ""), "slow__p")
		})
		contains(t, p.call("slow__ok"), "fine")
		p.await("notifications/prompts/list_changed")
		contains(t, p.request("prompts/list", ""), "slow__p")
	})
}

func TestAPatientClientGetsLiveListsAndWaitsOnlyOnceForAHungServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, "good", "other")
		d.startTimes = map[string]time.Duration{"other": 3 * time.Second}
		d.session("editor", false, 3*time.Second)
		d.servers["other"].AddTextTool("new", "fine")
		contains(t, d.session("editor", false, 3*time.Second), "other__new")

		d.servers["other"].Hang()
		d.session("editor", false, 30*time.Second)
		seen := d.session("editor", false, hastyWait)
		contains(t, seen, "good__ok")
		lacks(t, seen, "other__ok")
	})
}

func TestAServerThatIsNotLazyKeepsRunningBesideItsRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, "a", "b")
		d.session("editor", false, 0)
		d.dials.Store(0)
		p, _ := connect(t, d.gateway("", false), legacy, "{}")
		time.Sleep(48 * time.Hour)
		d.hasDialled(2)
		contains(t, p.call("a__ok"), "fine")
		d.hasDialled(2)
	})
}

func TestACallWaitsForAToolThatTheRecordLacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDesk(t, "fast", "slow")
		d.session("claude-code", false, 0)
		d.servers["slow"].AddTextTool("new", "fine")
		d.startTimes = map[string]time.Duration{"slow": 3 * time.Second}

		p := dial(t, d.gateway("", false), legacy, "{}")
		p.request("initialize", `"protocolVersion":"2025-06-18","clientInfo":{"name":"claude-code"},"capabilities":{}`)
		contains(t, p.call("slow__new"), "fine")
		takes(t, 0, func() { contains(t, p.call("slow__absent"), "unknown tool") })
	})
}

func TestCodexIsNotToldThatToolsAreMissingIfItsListWillWaitForThem(t *testing.T) {
	for name, opts := range map[string]gateway.Options{"one server": {Server: "slow"}, "no early answer": {StartWait: -1}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := newDesk(t, "fast", "slow")
				d.startTimes = map[string]time.Duration{"slow": 9 * time.Second}
				p := dial(t, d.gatewayWith(opts, false), legacy, "{}")
				lacks(t, p.request("initialize", `"protocolVersion":"2025-06-18","clientInfo":{"name":"codex-mcp-client"},"capabilities":{}`), "missing")
				if tools := p.request("tools/list", ""); !strings.Contains(tools, `"ok"`) {
					contains(t, tools, "slow__ok")
				}
			})
		})
	}
}
