package gateway_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/keeptest"
)

// takes checks how long some work takes, in a bubble.
func takes(t *testing.T, want time.Duration, work func()) {
	t.Helper()
	start := time.Now()
	work()
	if took := time.Since(start); took != want {
		t.Errorf("it took %s, want %s", took, want)
	}
}

func TestASlowServerHoldsUpAnothersResourceForASecond(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		slow, good := withResource("slow", "file:///slow"), withResource("good", "file:///good")
		slow.Hang()
		g := backends{"slow": {dial: slow.Transport}, "good": {dial: good.Transport}}.start(t, "")
		p, _ := connect(t, g, version, "{}")
		for _, wait := range []time.Duration{time.Second, 0} {
			takes(t, wait, func() { contains(t, p.request("resources/read", `"uri":"file:///good/part"`), "from good") })
		}
	})
}

func TestARestartHoldsUpNoList(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := keeptest.New(nil)
		server.AddTextTool("ok", "fine")
		p, _ := connect(t, standIn(t, config.Server{}, server.Transport), version, "{}")
		server.Hang()
		server.Crash()
		synctest.Wait()
		takes(t, 0, func() { contains(t, p.request("tools/list", ""), `"name":"ok"`) })
	})
}

func TestAListThatABusyServerMissedIsAnnouncedWhenItComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := withResource("busy", "file:///a")
		addTool(server, "work", func(context.Context, *mcp.CallToolRequest) string {
			time.Sleep(20 * time.Second)
			return "done"
		})
		p, _ := connect(t, backends{"s": {config.Server{MaxConcurrentCalls: 1}, server.Transport}}.start(t, ""), legacy, "{}")
		p.begin("tools/call", `"name":"s__work"`)
		p.rest()
		lacks(t, p.request("prompts/list", ""), "s__p")
		p.await("notifications/prompts/list_changed")
		contains(t, p.request("prompts/list", ""), "s__p")
	})
}

func TestAToolCanBeCalledAsSoonAsItIsAnnounced(t *testing.T) {
	for standsIn, prefix := range map[string]string{"s": "", "": "s__"} {
		inBothEras(t, func(t *testing.T, version string) {
			server := keeptest.New(nil)
			server.AddTextTool("first", "fine")
			p, _ := connect(t, backends{"s": {dial: server.Transport}}.start(t, standsIn), version, "{}")
			for _, name := range []string{"second", "third", "fourth"} {
				server.AddTextTool(name, "the "+name)
				time.Sleep(50 * time.Millisecond) // the go-sdk gathers its notices
				contains(t, p.call(prefix+name), "the "+name)
			}
			contains(t, p.call(prefix+"fifth"), `"code":-32602`)
		})
	}
}

func TestAHungServerHidesNoOtherFromAClientThatWillNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := keeptest.New(nil)
		late.AddTextTool("t", "fine")
		late.Hang()
		p := dial(t, backends{"good": {dial: always(done).dial}, "late": {dial: late.Transport}}.start(t, ""), legacy, "{}")
		takes(t, hastyWait, func() {
			p.request("initialize", `"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"claude-code"}`)
			p.write(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
			contains(t, p.request("tools/list", ""), "good__t")
		})
		late.Recover()
		p.await("notifications/tools/list_changed")
		contains(t, p.request("tools/list", ""), "good__t", "late__t")
	})
}
