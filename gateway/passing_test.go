package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/gateway"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/keeptest"
)

// withResource returns a server whose resources, prompt and completions all answer with its name.
func withResource(name, uri string) *keeptest.Server {
	server := keeptest.New(mcp.NewServer(&mcp.Implementation{Name: name, Version: "7"}, &mcp.ServerOptions{
		Instructions:       "Use " + name + " well.",
		SubscribeHandler:   func(context.Context, *mcp.SubscribeRequest) error { return nil },
		UnsubscribeHandler: func(context.Context, *mcp.UnsubscribeRequest) error { return nil },
		CompletionHandler: func(_ context.Context, r *mcp.CompleteRequest) (*mcp.CompleteResult, error) {
			values := []string{name + " completes " + r.Params.Ref.Name}
			return &mcp.CompleteResult{Completion: mcp.CompletionResultDetails{Values: values}}, nil
		},
	}))
	read := func(_ context.Context, r *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		contents := []*mcp.ResourceContents{{URI: r.Params.URI, Text: "from " + name}}
		return &mcp.ReadResourceResult{Contents: contents}, nil
	}
	server.AddResource(&mcp.Resource{Name: "r", URI: uri}, read)
	server.AddResourceTemplate(&mcp.ResourceTemplate{Name: "t", URITemplate: uri + "/{part}"}, read)
	prompt := &mcp.Prompt{Name: "p"}
	server.AddPrompt(prompt, func(context.Context, *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		return &mcp.GetPromptResult{Description: "from " + name}, nil
	})
	return server
}

func scripted(script mcptest.Script) (*mcptest.Server, dialer) {
	server := mcptest.New(script)
	return server, func(context.Context, string) (mcp.Transport, error) { return server.InMemory(), nil }
}

func rawResult(tool, result string) string {
	return `"name":"` + tool + `","arguments":{"then":"raw","text":` + strconv.Quote(result) + `}`
}

func TestItStandsInUnderTheServersOwnNames(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := withResource("notes", "file:///a")
		addTool(server, "who-is.it", func(_ context.Context, r *mcp.CallToolRequest) string {
			params := r.Session.InitializeParams()
			return params.ClientInfo.Name + " speaks " + params.ProtocolVersion
		})
		p, hello := connect(t, standIn(t, config.Server{}, server.Transport), version, "{}")
		contains(t, hello, `"name":"notes"`, `"version":"7"`, `"instructions":"Use notes well."`, `"subscribe":true`)
		tools := p.request("tools/list", "")
		contains(t, tools, `"name":"who-is.it"`)
		lacks(t, tools, "list_resources")
		contains(t, p.call("who-is.it"), "editor speaks "+version)
		contains(t, p.request("prompts/get", `"name":"p"`), "from notes")
		contains(t, p.request("no/such", ""), `"code":-32601`)
	})
}

func TestResultsAndErrorsAreAsTheServerWroteThem(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		_, dial := scripted(mcptest.Script{Modern: true})
		p, _ := connect(t, standIn(t, config.Server{}, dial), version, "{}")
		const odd = `"zeta":12345678901234567890123,"content":[{"type":"text","text":"","depth":1.50}],"alpha":"\u00e9"`
		contains(t, p.request("tools/call", rawResult("echo", "{"+odd+"}")), odd)
		contains(t, p.request("tools/call", `"name":"echo","arguments":{"then":"rpc_error","size":-31999,"text":"no"}`),
			`"error":{"code":-31999,"message":"no"}`)
		meta := p.request("tools/call", `"name":"echo","arguments":{"then":"meta"}`, `"traceparent":"00-ab"`)
		contains(t, meta, "00-ab")
	})
}

func TestAModernClientCanUseALegacyServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, dial := scripted(mcptest.Script{})
		p, hello := connect(t, standIn(t, config.Server{}, dial), modern, "{}")
		contains(t, hello, `"supportedVersions":["2026-07-28"`, "io.modelcontextprotocol/serverInfo")
		result := p.request("tools/call", `"name":"echo","arguments":{"then":"meta"}`, `"traceparent":"00-ab"`)
		contains(t, result, `"resultType":"complete"`, "00-ab")
		lacks(t, result, "io.modelcontextprotocol")
		for _, written := range []string{`{}`, `{ "content":[]}`, `{"content":[],"resultType":"complete"}`} {
			result := p.request("tools/call", rawResult("echo", written))
			if got := strings.Count(result, `"resultType":"complete"`); got != 1 {
				t.Errorf("%s has its type %d times", result, got)
			}
		}
	})
}

func TestFiltersHoldAndAnAppsToolsAreListed(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		forApp := func(name string) json.RawMessage {
			return json.RawMessage(`{"name":"` + name + `","inputSchema":{"type":"object"},` +
				`"_meta":{"ui":{"visibility":["app"]}}}`)
		}
		tools := []json.RawMessage{mcptest.Tool("echo"), mcptest.Tool("drop_all"), forApp("redraw"), forApp("drop_one")}
		_, dial := scripted(mcptest.Script{Tools: tools})
		entry := config.Server{Tools: config.Tools{Exclude: []string{"drop_*"}}}
		p, _ := connect(t, standIn(t, entry, dial), version, "{}")
		list := p.request("tools/list", "")
		contains(t, list, `"name":"echo"`, `"name":"redraw"`, `"visibility":["app"]`)
		lacks(t, list, "drop_")
		contains(t, p.call("drop_all"), `"code":-32602`)
		contains(t, p.call("redraw"), `"content"`)
	})
}

func TestMergedPromptsAndResourcesLeadToTheirServers(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		a, b := withResource("a", "file:///a"), withResource("b", "file:///b")
		g := backends{"a": {dial: a.Transport}, "a__b": {dial: b.Transport}}.start(t, "")
		p, hello := connect(t, g, version, "{}")
		contains(t, hello, "Use a well.", "Use b well.")
		contains(t, p.request("resources/read", `"uri":"file:///b/part"`), "from b")
		contains(t, p.request("resources/read", `"uri":"file:///a"`), "from a")
		contains(t, p.request("resources/read", `"uri":"file:///c"`), "resource not found")
		contains(t, p.request("prompts/list", ""), `"name":"a__p"`, `"name":"a__b__p"`)
		contains(t, p.request("prompts/get", `"name":"a__b__p"`), "from b")
		contains(t, p.request("completion/complete",
			`"ref":{"type":"ref/prompt","name":"a__p"},"argument":{"name":"x","value":""}`), `"a completes p"`)
		b.Hang()
		contains(t, p.request("resources/list", ""), "file:///a", "file:///b")
		b.Recover()
	})
}

func TestCancellationReachesTheServer(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := keeptest.New(nil)
		cancelled := make(chan struct{})
		addTool(server, "wait", func(ctx context.Context, _ *mcp.CallToolRequest) string {
			<-ctx.Done()
			close(cancelled)
			return "cancelled"
		})
		p, _ := connect(t, standIn(t, config.Server{}, server.Transport), version, "{}")
		mark := p.begin("tools/call", `"name":"wait"`)
		synctest.Wait()
		p.write(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`, p.lastID))
		lacks(t, p.rest(), mark)
		select {
		case <-cancelled:
		default:
			t.Error("the server still works on it")
		}
	})
}

func TestNoChangeIsAnnouncedForTheFirstList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := keeptest.New(nil)
		server.AddTextTool("first", "fine")
		p, _ := connect(t, standIn(t, config.Server{}, server.Transport), legacy, "{}")
		lacks(t, p.rest(), "list_changed")
		server.AddTextTool("second", "fine")
		p.await("notifications/tools/list_changed")
	})
}

func TestEachRequestIsReadByItsOwnMeta(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, dial := scripted(mcptest.Script{})
		p, _ := connect(t, standIn(t, config.Server{}, dial), modern, "{}")
		for _, trace := range []string{"00-ab", "00-ab", "00-cd", strings.Repeat("long", 2000), "00-ab"} {
			contains(t, p.request("tools/call", `"name":"echo","arguments":{"then":"meta"}`, `"t":"`+trace+`"`), trace)
		}
	})
}

func TestLogsFromTheClientsLevelUp(t *testing.T) {
	for _, serverEra := range []config.Protocol{config.Legacy, config.Modern} {
		inBothEras(t, func(t *testing.T, version string) {
			server := withResource("logs", "file:///a")
			addTool(server, "log", func(ctx context.Context, r *mcp.CallToolRequest) string {
				_ = r.Session.Log(ctx, &mcp.LoggingMessageParams{Level: "debug", Data: "chatter"})
				_ = r.Session.Log(ctx, &mcp.LoggingMessageParams{Level: "error", Data: "trouble"})
				return "done"
			})
			p, _ := connect(t, standIn(t, config.Server{Protocol: serverEra}, server.Transport), version, "{}")
			var meta []string
			if version == modern {
				meta = []string{`"io.modelcontextprotocol/logLevel":"info"`}
			} else {
				p.request("logging/setLevel", `"level":"info"`)
			}
			p.request("tools/call", `"name":"log"`, meta...)
			logs := p.rest()
			contains(t, logs, "trouble")
			lacks(t, logs, "chatter")
		})
	}
}

func TestRootsOfTheSoleClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		roots := make(chan string, 2)
		ask := func(session *mcp.ServerSession) {
			if list, err := session.ListRoots(t.Context(), nil); err == nil {
				roots <- list.Roots[0].URI
			}
		}
		server := keeptest.New(mcp.NewServer(&mcp.Implementation{Name: "files"}, &mcp.ServerOptions{
			InitializedHandler:      func(_ context.Context, r *mcp.InitializedRequest) { go ask(r.Session) },
			RootsListChangedHandler: func(_ context.Context, r *mcp.RootsListChangedRequest) { go ask(r.Session) },
		}))
		p, _ := connect(t, standIn(t, config.Server{}, server.Transport), legacy, `{"roots":{"listChanged":true}}`)
		if len(p.passed) > 0 {
			t.Errorf("the client was sent %s before its handshake was over", p.passed)
		}
		for id, uri := range []string{"file:///first", "file:///second"} {
			p.await("roots/list")
			p.write(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"result":{"roots":[{"uri":%q}]}}`, id+1, uri))
			if got := <-roots; got != uri {
				t.Errorf("the server got %s", got)
			}
			p.write(`{"jsonrpc":"2.0","method":"notifications/roots/list_changed"}`)
		}
	})
}

func TestBadInputGetsAnErrorAndCostsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := keeptest.New(nil)
		server.AddTextTool("ok", "fine")
		p := dial(t, standIn(t, config.Server{}, server.Transport), legacy, "{}")
		contains(t, p.call("ok"), "send initialize first")
		p.request("initialize", `"protocolVersion":"2025-11-25","capabilities":{}`)
		for line, want := range map[string]string{
			`{"id":1,`:                                   `"code":-32700`,
			`[{"id":1,"method":"ping"}]`:                 "batches",
			`{"id":{},"method":"ping"}`:                  "an id must be",
			`{"id":null,"method":"ping"}`:                "an id must be",
			`{"id":5,"method":"ping","params":7}`:        `"id":5`,
			`{"id":6}`:                                   "no method",
			`7`:                                          `"code":-32600`,
			`{"a":` + strings.Repeat("[", 10<<20):        "nested too deeply",
			strings.Repeat(" ", 64<<20) + "{}":           "64 MiB",
			"\uFEFF" + `{"id":8,"method":"ping"}` + "\r": `"id":8,"result":{}`,
			`{"id":9,"method":"tools/call","params":{"name":"ok","NAME":"other"}}`: "twice",
			`{"id":11,"method":"tools/call","params":{"name":"ok","_meta":null}}`:  "fine",
			`{"id":10,"method":"tools/call","params":null}`:                        `"code":-32602`,
		} {
			p.write(line)
			contains(t, p.rest(), want)
		}
		contains(t, p.call("ok"), "fine")
	})
}

func TestCloseDoesNotWaitForAClientThatReadsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := standIn(t, config.Server{}, keeptest.New(nil).Transport)
		unread, out := io.Pipe()
		defer func() { must(t, unread.Close()) }()
		go func() { _ = g.ServeStdio(t.Context(), strings.NewReader(`{"id":1,"method":"ping"}`), out) }()
		synctest.Wait()
		must(t, g.Close(t.Context()))
	})
}

func TestRequestsUnderWayAreAnsweredAfterTheInputEnds(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		_, dial := scripted(mcptest.Script{})
		p, _ := connect(t, standIn(t, config.Server{ParallelCalls: true}, dial), version, "{}")
		mark := p.begin("tools/call", fmt.Sprintf(`"name":"echo","arguments":{"text":"late","sleep":%d}`, time.Second))
		p.begin("tools/call", `"name":"echo","arguments":{"then":"hang"}`)
		must(t, p.in.Close())
		contains(t, p.await(mark), "late")
	})
}

func TestTheGatewaysOwnLoggerSetsNoServersLogLevel(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := always(done)
		server.isModern = version == modern
		opts := &gateway.Options{Server: "s"}
		opts.Supervisor.Transport, opts.Supervisor.Logger = server.dial, slog.New(slog.NewTextHandler(io.Discard, nil))
		g, err := gateway.New(backends{"s": {dial: server.dial}}.config(), opts)
		must(t, err)
		t.Cleanup(func() { must(t, g.Close(context.Background())) })
		p, _ := connect(t, g, version, "{}")
		p.call("t")
		server.mu.Lock()
		defer server.mu.Unlock()
		heard := strings.Join(server.heard, "")
		contains(t, heard, "tools/call")
		lacks(t, heard, "logging/setLevel", mcp.MetaKeyLogLevel)
	})
}
