package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/states"
)

func TestOddWelcomesGiveAConnection(t *testing.T) {
	const version, tools = "2025-06-18", `{"tools":{}}`
	for name, c := range map[string]struct {
		welcome   string
		tolerated jsonrpc.Deviations
	}{
		"the draft version":   {welcomeReply("2024-10-07", tools), jsonrpc.OddVersion},
		"an unknown version":  {welcomeReply("2025-01-01", tools), jsonrpc.OddVersion},
		"no version":          {resultReply(`{"capabilities":` + tools + `}`), jsonrpc.OddVersion},
		"no tools declared":   {welcomeReply(version, `{}`), jsonrpc.UndeclaredTools},
		"null capabilities":   {welcomeReply(version, `null`), jsonrpc.UndeclaredTools},
		"PHP's capabilities":  {welcomeReply(version, `[]`), jsonrpc.UndeclaredTools},
		"PHP's tools":         {welcomeReply(version, `{"tools":[]}`), jsonrpc.OddCapabilities},
		"tools as true":       {welcomeReply(version, `{"tools":true,"prompts":false}`), jsonrpc.OddCapabilities},
		"a feature as text":   {welcomeReply(version, `{"tools":{"listChanged":"yes"}}`), 0},
		"a version as number": {strings.Replace(welcomeReply(version, tools), `"version":"1"`, `"version":1`, 1), 0},
	} {
		overEach(t, name, everyWay, func(t *testing.T, way string) {
			f := start(t, newOddServer().replying("initialize", c.welcome).entry(t, way))
			f.works(c.tolerated)
			must(t, f.Do(t.Context(), "s", func(ctx context.Context, session *mcp.ClientSession) error {
				return session.Ping(ctx, nil)
			}))
		})
	}
}

func TestARefusedVersionStepsDown(t *testing.T) {
	const refusal = `{"code":-32602,"message":"Unsupported protocol version`
	for name, c := range map[string]struct{ refusal, speaks string }{
		"listed":         {refusal + `","data":{"supported":["2025-03-26","2024-11-05"]}}`, "2025-03-26"},
		"another key":    {refusal + `","data":{"supportedVersions":["2025-03-26"],"requested":"2025-11-25"}}`, "2025-03-26"},
		"in the message": {refusal + `: 2025-11-25 (supported: 2024-11-05, 2025-06-18)"}`, "2025-06-18"},
		"not named":      {refusal + `"}`, "2024-11-05"},
	} {
		overEach(t, name, everyWay, func(t *testing.T, way string) {
			server := newOddServer()
			server.habit = func(m heard) string {
				if m.Method == "initialize" && m.Params.ProtocolVersion != c.speaks {
					return errorReply(c.refusal)
				}
				return ""
			}
			start(t, server.entry(t, way)).works(jsonrpc.VersionRefused)
			equal(t, "greetings", len(server.got("initialize")), 2)
		})
	}
}

func TestTheSessionOfARefusedGreetingIsNotKept(t *testing.T) {
	const speaks = "2025-03-26"
	server := newOddServer()
	server.intercept = func(w http.ResponseWriter, r *http.Request, m heard) bool {
		switch {
		case r.Header.Get("Mcp-Session-Id") == "refused":
			w.WriteHeader(http.StatusNotFound)
		case m.Method == "initialize" && m.Params.ProtocolVersion != speaks:
			w.Header().Set("Mcp-Session-Id", "refused")
			refusal := errorReply(`{"code":-32602,"message":"no","data":{"supported":["` + speaks + `"]}}`)
			sendJSON(w, http.StatusOK, strings.Replace(refusal, "$ID", string(m.ID), 1))
		default:
			return false
		}
		return true
	}
	start(t, server.entry(t, viaJSON)).works(jsonrpc.VersionRefused)
}

func TestAModernServerIsNotTakenForALegacyOne(t *testing.T) {
	modernOnly := func(firstProbe func(w http.ResponseWriter)) config.Server {
		entry, handler := remote(t, script{Modern: true})
		var probed atomic.Bool
		handler.Intercept(func(w http.ResponseWriter, _ *http.Request, method string) bool {
			switch {
			case method == "initialize":
				sendJSON(w, http.StatusBadRequest, `{"jsonrpc":"2.0","id":null,"error":{"code":-32020,"message":"no"}}`)
			case method == "server/discover" && !probed.Swap(true):
				firstProbe(w)
			default:
				return false
			}
			return true
		})
		return entry
	}
	entry := modernOnly(func(w http.ResponseWriter) {
		sendJSON(w, http.StatusBadRequest,
			`{"jsonrpc":"2.0","id":1,"error":{"code":-32022,"message":"no","data":{"supported":["2026-07-28"]}}}`)
	})
	equal(t, "dials after a version that it lists", start(t, entry).proven().status().Dials, 1)

	entry = modernOnly(func(w http.ResponseWriter) { w.WriteHeader(http.StatusUnauthorized) })
	start(t, entry).awaitEvent(states.AuthFailed)
}

func TestAnIgnoredProbeGivesAConnection(t *testing.T) {
	server := newOddServer().replying("server/discover", " ")
	brief := waits(func(w *timing.Waits) { w.Discover, w.Optional = 50*time.Millisecond, 50*time.Millisecond })
	start(t, server.entry(t, viaStdio), brief).works(jsonrpc.ProbeUnanswered)
}

func TestASchemaWithPHPsEmptyObjectIsListedAndCallable(t *testing.T) {
	overEach(t, "properties", everyWay, func(t *testing.T, way string) {
		list := resultReply(`{"tools":[{"name":"echo","inputSchema":{"type":"object","properties":[]}}]}`)
		f := start(t, newOddServer().replying("tools/list", list).entry(t, way))
		equal(t, "call", f.ready().text("echo", nil), "hi")
		schema, _ := f.Tools()[0].PortableSchema()
		contains(t, string(schema), `"properties":{}`)
	})
}

func TestAToolWithAPartOfTheWrongShapeIsListedAndCallable(t *testing.T) {
	for name, tool := range map[string]string{
		"PHP's schema":    `{"name":"echo","inputSchema":[]}`,
		"odd annotations": `{"name":"echo","inputSchema":{"type":"object"},"annotations":[]}`,
	} {
		overEach(t, name, []string{viaJSON}, func(t *testing.T, way string) {
			server := newOddServer().replying("tools/list", resultReply(`{"tools":[`+tool+`]}`))
			start(t, server.entry(t, way)).works(jsonrpc.OddToolList)
		})
	}
}

const listChanged = `{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}`

// onFakeTime supervises an oddServer with the real waits, for tests under synctest.
func onFakeTime(t *testing.T, server *oddServer) *fixture {
	entry := config.Server{Transport: config.Custom}
	return startAll(t, &config.Config{Servers: servers{"s": entry}}, func(o *mcpkeep.Options) {
		o.Transport = func(context.Context, string) (mcp.Transport, error) {
			ours, theirs := net.Pipe()
			go server.serveLines(theirs)
			return &mcp.IOTransport{Reader: ours, Writer: ours}, nil
		}
	}).ready()
}

func TestAChangeAnnouncedAfterEveryListIsNoHotLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newOddServer().replying("tools/list", resultReply(oddTools)+"\n"+listChanged)
		f := onFakeTime(t, server)
		time.Sleep(time.Minute)
		if lists := len(server.got("tools/list")); lists > 60 {
			t.Errorf("%d lists in a minute", lists)
		}
		f.works(0)
	})
}

func TestAChangeAnnouncedEarlyIsStillFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var changed atomic.Bool
		server := newOddServer()
		server.habit = func(m heard) string {
			if m.Method == "tools/list" && changed.Load() {
				return resultReply(strings.Replace(oddTools, "write", "new", 1))
			}
			return ""
		}
		f := onFakeTime(t, server)
		time.Sleep(time.Minute)
		_, err := f.write(listChanged + "\n" + resultReply(saysHi))
		must(t, err)
		time.Sleep(time.Second)
		changed.Store(true)
		time.Sleep(9 * time.Second)
		equal(t, "tools", fmt.Sprint(f.remoteNames()), "[echo new]")
	})
}

func TestUndeclaredToolsOutlastAListThatFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failing atomic.Bool
		server := newOddServer()
		server.habit = func(m heard) string {
			switch {
			case m.Method == "initialize":
				return welcomeReply("2025-06-18", `{}`)
			case m.Method == "tools/list" && failing.Load():
				return errorReply(`{"code":-32603,"message":"busy"}`)
			}
			return ""
		}
		f := onFakeTime(t, server)
		failing.Store(true)
		_, err := f.write(listChanged + "\n" + resultReply(saysHi))
		must(t, err)
		time.Sleep(10 * time.Second)
		equal(t, "tools", fmt.Sprint(f.remoteNames()), "[echo write]")
	})
}

func TestARefusedPingIsTolerated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newOddServer().replying("ping", errorReply(`{"code":-32601,"message":"no"}`))
		f := onFakeTime(t, server)
		time.Sleep(time.Hour)
		equal(t, "pings", len(server.got("ping")), 1)
		f.works(jsonrpc.PingUnanswered)
	})
}

func TestAComplaintAboutTheProbeStaysOutOfStderr(t *testing.T) {
	const line = "  Input should be 'ping' [type=literal_error, input_value='server/discover', input_type=str]\n"
	complaint := "WARNING:root:Failed to validate request: 31 validation errors for ClientRequest\n" +
		strings.Repeat(line, 60)
	for name, probeReply := range map[string]string{
		"refused": errorReply(`{"code":-32602,"message":"Invalid request parameters"}`),
		"ignored": " ",
	} {
		t.Run(name, func(t *testing.T) {
			server := newOddServer()
			server.habit = func(m heard) string {
				if m.Method == "server/discover" {
					return toStderr("the key failed validation\n") + toStderr(complaint) + probeReply
				}
				return ""
			}
			f := start(t, server.entry(t, viaStdio), waits(func(w *timing.Waits) { w.Discover, w.Optional = time.Second, time.Second }))
			_, err := f.write(toStderr("the database is locked\n") + resultReply(saysHi))
			must(t, err)
			eventually(t, "the real cause", func() bool { return strings.Contains(f.status().Stderr, "locked") })
			equal(t, "stderr", strings.TrimSpace(f.status().Stderr), "the key failed validation\nthe database is locked")
		})
	}
}
