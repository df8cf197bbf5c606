package gateway_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/gateway"
)

// library is a server that lists those resources, reads any, and whose tool gives a link to its argument.
func library(name string, uris ...string) *rawServer {
	var items []string
	for _, uri := range uris {
		items = append(items, fmt.Sprintf(`{"uri":%q,"name":"r"}`, uri))
	}
	return &rawServer{reply: func(r *rawRequest) string {
		switch r.Method {
		case "resources/list":
			return `{"resources":[` + strings.Join(items, ",") + `]}`
		case "resources/read":
			return fmt.Sprintf(`{"contents":[{"uri":%q,"text":"%s has %s"}]}`, r.text("uri"), name, r.text("uri"))
		case "tools/call":
			if link := r.text("arguments", "link"); link != "" {
				return fmt.Sprintf(`{"content":[{"type":"resource_link","name":"l","uri":%q}]}`, link)
			}
			return fmt.Sprintf(`{"content":[{"type":"text","text":"%s ran %s"}]}`, name, r.text("name"))
		}
		return noSuchMethod
	}}
}

func (p *peer) read(uri string) string { return p.request("resources/read", `"uri":"`+uri+`"`) }

func TestTwoServersThatListOneURIAreToldApart(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		a, b := library("a", "file:///README.md", "file:///only-a"), library("b", "file:///README.md")
		p, _ := connect(t, backends{"a": {dial: a.dial}, "b": {dial: b.dial}}.start(t, ""), version, "{}")
		const ofA, ofB = "mcpkeep://a/file:///README.md", "mcpkeep://b/file:///README.md"
		contains(t, p.read("file:///README.md"), "several servers", ofA, ofB)
		contains(t, p.request("resources/list", ""), ofA, ofB, `"uri":"file:///only-a"`)
		contains(t, p.read(ofA), "a has file:///README.md", `"uri":"`+ofA)
		contains(t, p.read(ofB), "b has file:///README.md", `"uri":"`+ofB)

		contains(t, p.request("tools/call", `"name":"b__t","arguments":{"link":"file:///only-a"}`), "mcpkeep://b/file:///only-a")
		contains(t, p.request("tools/call", `"name":"b__t","arguments":{"link":"file:///unlisted"}`), `"uri":"file:///unlisted"`)
		contains(t, p.read("file:///unlisted"), "b has")
		if version == legacy {
			p.request("resources/subscribe", `"uri":"`+ofB+`"`)
			b.say(`"method":"notifications/resources/updated","params":{"uri":"file:///README.md"}`)
			contains(t, p.await("resources/updated"), ofB)
		}
	})
}

func TestABusyServerDoesNotDelayAnothersURI(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		var uris []string
		for i := range 500 {
			uris = append(uris, fmt.Sprint("note:", i))
		}
		s := library("s", uris...)
		p, _ := connect(t, backends{"busy": {dial: always("").dial}, "s": {dial: s.dial}}.start(t, ""), version, "{}")
		p.begin("tools/call", `"name":"busy__t"`)
		p.rest()
		takes(t, 0, func() {
			for _, uri := range append([]string{"note:unlisted", "note:another"}, uris[:50]...) {
				contains(t, p.read(uri), "s has "+uri)
			}
		})
		if lists := len(s.got(`"resources/list"`)); lists != 1 {
			t.Errorf("the list was fetched %d times", lists)
		}
	})
}

func TestAnAppWorksAmongOtherServers(t *testing.T) {
	const showsApps = `{"extensions":{"io.modelcontextprotocol/ui":{"mimeTypes":["text/html;profile=mcp-app"]}}}`
	app := func(name, view string) backend {
		s := library(name)
		s.tools = fmt.Sprintf(`{"name":"show","_meta":{"ui":{"resourceUri":%q}}},{"name":"%s-poll","_meta":{"ui":{"visibility":["app"]}}}`, view, name)
		return backend{dial: s.dial}
	}
	inBothEras(t, func(t *testing.T, version string) {
		entries := backends{"clock": app("clock", "ui://clock"), "plain": {dial: library("plain").dial}}
		p, hello := connect(t, entries.start(t, ""), version, showsApps)
		contains(t, hello, "io.modelcontextprotocol/ui")
		contains(t, p.request("tools/list", ""), `"name":"clock-poll"`, `"resourceUri":"ui://clock"`)
		contains(t, p.read("ui://clock"), "clock has ui://clock")
		contains(t, p.call("clock-poll"), "clock ran clock-poll")
		contains(t, p.call("show"), "clock ran show")
		contains(t, p.call("t"), "unknown tool")

		p, _ = connect(t, entries.start(t, ""), version, "{}")
		lacks(t, p.request("tools/list", ""), "clock-poll")

		p, _ = connect(t, backends{"a": app("a", "ui://view"), "b": app("b", "ui://view")}.start(t, ""), version, showsApps)
		contains(t, p.request("tools/list", ""), `"resourceUri":"ui://mcpkeep/b/ui://view"`)
		contains(t, p.read("ui://mcpkeep/b/ui://view"), "b has ui://view")
		contains(t, p.call("show"), "several servers")

		s := library("s")
		visit(t, handlerOf(backends{"s": {dial: s.dial}}.start(t, "")), version, showsApps, "a").request("tools/list", "")
		contains(t, s.got(`"initialize"`)[0], "io.modelcontextprotocol/ui")
	})
}

func TestNamesLeaveRoomForTheClientsPrefix(t *testing.T) {
	const own = "get_the_latest_traces_for_one_service_x"
	synctest.Test(t, func(t *testing.T) {
		s := library("s")
		s.tools = `{"name":"` + own + `"}`
		entries := backends{"observability": {dial: s.dial}}
		p, _ := connect(t, entries.start(t, ""), legacy, "{}")
		name := regexp.MustCompile(`observability\w+`).FindString(p.request("tools/list", ""))
		if len("mcp__mcpkeep__"+name) != 64 {
			t.Errorf("the name is %s", name)
		}
		p, _ = connect(t, entries.start(t, ""), modern, "{}")
		contains(t, p.call(name), "s ran "+own)
		contains(t, p.call("observability__"+own), "s ran "+own)
	})
}

func TestWhenEveryServerIsDownAListSaysWhy(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		down := &rawServer{isDown: true}
		p, _ := connect(t, backends{"a": {dial: down.dial}, "b": {dial: down.dial}}.start(t, ""), version, "{}")
		for _, method := range []string{"tools/list", "prompts/list"} {
			contains(t, p.request(method, ""), `"error"`, `server \"a\"`, `server \"b\"`, "the plug is out")
		}
		p, _ = connect(t, backends{"off": {entry: config.Server{Command: "x", Disabled: true}}}.start(t, ""), version, "{}")
		contains(t, p.request("tools/list", ""), `"tools":[]`)
	})
}

func TestAnUnnamedServerGoesByItsOwnName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := always(done)
		opts := &gateway.Options{Server: "node-37195b", Unnamed: true}
		opts.Supervisor.Transport = s.dial
		g, err := gateway.New(backends{"node-37195b": {dial: s.dial}}.config(), opts)
		must(t, err)
		defer func() { must(t, g.Close(context.Background())) }()
		p, _ := connect(t, g, legacy, "{}")
		s.crash(true)
		time.Sleep(time.Hour)
		response := p.call("t")
		contains(t, response, `server \"raw\"`)
		lacks(t, response, "37195b")
	})
}
