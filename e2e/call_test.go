package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
)

// everyTransport runs test against a real child or socket, on each transport and in each era.
func everyTransport(t *testing.T, test func(t *testing.T, entry config.Server, server *mcptest.Server)) {
	bothEras(t, func(t *testing.T, modern bool) {
		t.Run("stdio", func(t *testing.T) {
			entry, server := child(t, script{Modern: modern})
			test(t, entry, server)
		})
		for _, kind := range []string{"json", "stream", "sse"} {
			if kind != "sse" || !modern {
				t.Run(kind, func(t *testing.T) {
					entry, handler := remote(t, script{Modern: modern})
					if handler.Stream = kind == "stream"; kind == "sse" {
						entry.URL, entry.Transport = strings.Replace(entry.URL, "/mcp", "/sse", 1), config.SSE
					}
					test(t, entry, handler.Server)
				})
			}
		}
	})
}

func TestServerDiesAfterCommittingAWrite(t *testing.T) {
	everyTransport(t, func(t *testing.T, entry config.Server, server *mcptest.Server) {
		entry.Tools.RetrySafe, entry.Breaker.Disabled = []string{"ech?"}, true
		f := start(t, entry).proven()
		if err := f.try("write", args{ID: "w", Then: "die_once"}); !errors.Is(err, mcpkeep.ErrOutcomeUnknown) {
			t.Fatal(err)
		}
		f.proven()
		equal(t, "runs of the write", server.Count("write w"), 1)
		for _, safe := range []string{"read", "echo"} {
			equal(t, "answer", f.text(safe, args{ID: "once", Then: "die_once", Text: "ok"}), "ok")
			if err := f.try(safe, args{ID: "always", Then: "die"}); !errors.Is(err, mcpkeep.ErrOutcomeUnknown) {
				t.Fatal(err)
			}
			equal(t, "runs of a safe tool that always kills", server.Count(safe+" always"), 2)
		}
	})
}

func TestBadRepliesFailOnlyTheirCall(t *testing.T) {
	everyTransport(t, func(t *testing.T, entry config.Server, _ *mcptest.Server) {
		entry.MaxMessageBytes = 1 << 20
		f := start(t, entry).proven()
		for _, code := range []int{-32602, -32004, -32005} { // the SDK uses the last two itself
			err := f.try("echo", args{Then: "rpc_error", Size: code, Text: "mine"})
			if own, _ := errors.AsType[*jsonrpc.Error](failure(t, err, nil, "server_error")); own == nil || own.Code != int64(code) || own.Message != "mine" {
				t.Errorf("code %d came back as %+v", code, own)
			}
		}
		equal(t, "an unknown block", f.text("write", args{Then: "raw", Text: `{"content":[{"type":"hologram"}]}`}), `{"type":"hologram"}`)
		fails(t, f.try("write", args{Then: "raw", Text: `{"content":[tru]}`}), mcpkeep.ErrOutcomeUnknown, "bad_reply")
		deep := failure(t, f.try("write", args{Then: "raw", Text: strings.Repeat("[", 1e5) + strings.Repeat("]", 1e5)}), mcpkeep.ErrOutcomeUnknown, "too_large")
		contains(t, deep.Error(), "256 levels")
		contains(t, failure(t, f.try("write", args{Text: strings.Repeat("x", 1<<20)}), mcpkeep.ErrNotSent, "too_large").Error(), "max_message_bytes")
		equal(t, "a large reply", len(f.text("echo", args{Then: "big", Size: 1e6})), 1e6)
		equal(t, "dials", f.status().Dials, 1)
		fails(t, f.try("write", args{Then: "big", Size: 3 << 20}), mcpkeep.ErrOutcomeUnknown, "too_large")
		f.proven()
	})
}

func TestToolsFollowNoticesAndDroppedStreams(t *testing.T) {
	everyTransport(t, func(t *testing.T, entry config.Server, server *mcptest.Server) {
		f := start(t, entry).ready()
		version := f.ToolsVersion()
		f.text("echo", args{Then: "add_tool", Text: "announced"})
		f.awaitTool("announced")
		equal(t, "the version grew", f.ToolsVersion() > version, true)
		for i := 0; entry.URL != "" && entry.Transport == "" && i < 8; i++ { // more closes than the SDK would bear
			server.AddTool(fmt.Sprint("quiet", i), false)
			server.Kill()
			f.awaitTool(fmt.Sprint("quiet", i))
		}
		equal(t, "dials", f.status().Dials, 1)
	})
}

func TestLargeResultsArriveWhole(t *testing.T) {
	long := strings.Repeat("é\n", 2000)
	raw, err := json.Marshal(mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: long}}, StructuredContent: map[string]int64{"n": 1<<53 + 1}})
	must(t, err)
	stdio, _ := child(t, script{})
	plain, _ := remote(t, script{})
	streaming := mcptest.NewHandler(script{Modern: true})
	streaming.Stream = true
	sse := config.Server{URL: serve(t, mcptest.NewHandler(script{})).URL + "/sse", Transport: config.SSE}
	for _, entry := range []config.Server{stdio, plain, {URL: serve(t, streaming).URL}, sse} {
		f := start(t, entry)
		result, err := f.Call(t.Context(), "mcp__s__echo", args{Then: "raw", Text: string(raw)})
		must(t, err)
		again, err := json.Marshal(result)
		must(t, err)
		equal(t, "the result is unchanged", string(again) == string(raw), true)
		fails(t, f.try("echo", args{Then: "raw", Text: strings.Replace(string(raw), `"type":"text"`, `"type":smell`, 1)}), mcpkeep.ErrOutcomeUnknown, "bad_reply")
	}
}

func TestCancellingTellsTheServer(t *testing.T) {
	everyTransport(t, func(t *testing.T, entry config.Server, server *mcptest.Server) {
		f := start(t, entry).ready()
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error)
		go func() {
			_, err := f.Call(ctx, "mcp__s__write", args{ID: "w", Then: "hang"})
			result <- err
		}()
		eventually(t, "the write", func() bool { return server.Count("write w") == 1 })
		cancel()
		fails(t, <-result, mcpkeep.ErrOutcomeUnknown, "cancelled")
		if closingTells := entry.URL != "" && f.status().Protocol == modernVersion; !closingTells {
			eventually(t, "the notice", func() bool { return server.Count("notifications/cancelled") > 0 })
		}
		_, err := f.Call(ctx, "mcp__s__write", nil)
		fails(t, err, mcpkeep.ErrNotSent, "cancelled")
	})
}

func TestProgressArrivesInOrderBeforeTheResult(t *testing.T) {
	everyTransport(t, func(t *testing.T, entry config.Server, _ *mcptest.Server) {
		if strings.HasSuffix(t.Name(), "json") {
			t.Skip("a JSON reply cannot carry notifications")
		}
		var seen []float64
		_, err := start(t, entry).Call(t.Context(), "mcp__s__echo", args{Then: "progress", Size: 5},
			mcpkeep.WithProgress(func(p *mcp.ProgressNotificationParams) { seen = append(seen, p.Progress) }))
		must(t, err)
		equal(t, "progress", fmt.Sprint(seen), "[1 2 3 4 5]")
	})
}

func TestFiftyCallsOnADyingConnectionCostOneCharge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := mcptest.New(script{})
		f := inMemory(t, server, config.Server{}).ready()
		begun := time.Now()
		time.AfterFunc(time.Second, server.Kill)
		concurrently(50, func(int) {
			fails(t, f.try("write", args{Then: "hang"}), mcpkeep.ErrOutcomeUnknown, "connection_broken")
		})
		equal(t, "time until they failed", time.Since(begun), time.Second)
		f.proven()
		equal(t, "losses", f.saw(states.Lost), 1)
	})
}

func TestOneRequestAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := mcptest.New(script{})
		f := inMemory(t, server, config.Server{MaxConcurrentCalls: 1, Timeout: 35 * time.Second}).ready()
		errs := make([]error, 8)
		concurrently(len(errs), func(i int) {
			time.Sleep(time.Duration(i))
			errs[i] = f.try("write", args{ID: "w", Sleep: 10 * time.Second})
		})
		must(t, errors.Join(errs[:3]...))
		fails(t, errs[3], mcpkeep.ErrOutcomeUnknown, "timeout")
		equal(t, "the breaker is closed", f.status().BreakerOpenUntil.IsZero(), true)

		go func() { _ = f.try("write", args{ID: "long", Sleep: 30 * time.Second}) }()
		pass(time.Second)
		lists := server.Count("tools/list")
		server.AddTool("later", true)
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		_, err := f.Call(ctx, "mcp__s__write", nil)
		fails(t, err, mcpkeep.ErrNotSent, "caller_deadline")
		equal(t, "listings during the call", server.Count("tools/list"), lists)
		f.awaitTool("later")
	})
}

func TestArguments(t *testing.T) {
	entry, handler := remote(t, script{})
	f := start(t, entry).ready()
	var sent string
	handler.Intercept(func(_ http.ResponseWriter, r *http.Request, method string) bool {
		if method == "tools/call" {
			var request struct {
				Params struct{ Arguments json.RawMessage }
			}
			_ = json.NewDecoder(r.Body).Decode(&request)
			sent = string(request.Params.Arguments)
		}
		return false
	})
	for _, nothing := range []any{nil, json.RawMessage(nil), json.RawMessage(" null"), map[string]any(nil), (*args)(nil)} {
		f.text("echo", nothing)
		equal(t, fmt.Sprintf("%T", nothing), sent, "{}")
	}
	f.text("echo", json.RawMessage("{\n\"n\": 9007199254740993}"))
	equal(t, "a large number", sent, `{"n":9007199254740993}`)
	for _, bad := range []any{"text", []int{1}, json.RawMessage(`[1]`), json.RawMessage(`{"a":`), map[string]any{"f": t.Fatal}} {
		fails(t, f.try("echo", bad), mcpkeep.ErrNotSent, "bad_arguments")
	}
	result, err := f.CallRemote(t.Context(), "s", "echo", args{Then: "meta"}, mcpkeep.WithMeta(mcp.Meta{"k": "v"}))
	must(t, err)
	equal(t, "_meta", result.Content[0].(*mcp.TextContent).Text, `{"k":"v"}`)
}

func TestTheHostsOwnErrorsAreNotBlamedOnTheServer(t *testing.T) {
	own := errors.New("the host's own")
	entry, _ := remote(t, script{})
	f := start(t, entry, func(o *mcpkeep.Options) {
		o.Intercept = func(ctx context.Context, r *mcpkeep.Request, next mcpkeep.Handler) (*mcpkeep.Response, error) {
			if r.Method == "" {
				return next(ctx, r)
			}
			if r.Tool() == "write" {
				_, err := next(ctx, r)
				must(t, err)
			}
			return nil, own
		}
	})
	for _, c := range [][2]error{
		{f.try("echo", nil), mcpkeep.ErrNotSent},
		{f.try("write", nil), mcpkeep.ErrOutcomeUnknown},
		{f.Do(t.Context(), "s", func(context.Context, *mcp.ClientSession) error { return own }), mcpkeep.ErrNotSent},
		{f.Do(t.Context(), "s", func(ctx context.Context, s *mcp.ClientSession) error { return errors.Join(s.Ping(ctx, nil), own) }), mcpkeep.ErrOutcomeUnknown},
	} {
		fails(t, c[0], c[1], "host_error")
		equal(t, "the error is found", errors.Is(c[0], own), true)
	}
}
