package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// cutAtFirst breaks the connection on a method once, and then give this result.
func (s *shop) cutAtFirst(method, result string) {
	s.Override(method, func(mcptest.Heard) string {
		if s.count(method) > 1 {
			return mcptest.Success(result)
		}
		s.CutLines()
		return mcptest.Silence
	})
}

func TestRequestFollowsTheResendRule(t *testing.T) {
	inEveryShop(t, func(t *testing.T, s *shop) {
		const result = `{"n":9007199254740993,"s":"<&>"}`
		f := s.supervise()
		s.cutAtFirst("completion/complete", result)
		got, err := f.Request(t.Context(), "s", "completion/complete", nil)
		must(t, err)
		equal(t, "result", string(got), result)

		s.cutAtFirst("vendor/transfer", result)
		_, err = f.Request(t.Context(), "s", "vendor/transfer", nil)
		equal(t, "outcome unknown", errors.Is(err, mcpkeep.ErrOutcomeUnknown), true)
		equal(t, "transfers", s.count("vendor/transfer"), 1)
	})
}

func TestRequestRefusesWhatItCannotCheck(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		s.entry.Tools.Exclude = []string{"job"}
		f := s.supervise()
		for _, c := range []struct{ method, params, cause string }{
			{"initialize", `{}`, "bad_arguments"},
			{"", `{}`, "bad_arguments"},
			{"ping", `[]`, "bad_arguments"},
			{"ping", `{"a":`, "bad_arguments"},
			{"ping", `{"_meta":1}`, "bad_arguments"},
			{"logging/setLevel", `{"level":"loud"}`, "bad_arguments"},
			{"tools/call", `{"name":"echo","Name":"job"}`, "bad_arguments"},
			{"tools/call", `{"name":"job"}`, "unknown_tool"},
			{"tools/call", `{"name":"read_resource"}`, "bad_arguments"},
		} {
			_, err := f.Request(t.Context(), "s", c.method, []byte(c.params))
			fails(t, err, mcpkeep.ErrNotSent, c.cause)
		}
		_, err := f.Request(t.Context(), "s", "vendor/none", nil)
		fails(t, err, nil, "server_error")
		result, err := f.Request(t.Context(), "s", "notifications/vendor", nil)
		must(t, err)
		synctest.Wait()
		equal(t, "notifications and their result", fmt.Sprint(s.count("notifications/vendor"), result == nil), "1 true")
	})
}

func TestRequestKeepsItsParamsAndJoinsTheirMeta(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		const written = `{"name":"echo","_meta":{"a":1,"b":1},"arguments":{"text":"<hi>"}}`
		params := []byte(written)
		result, err := s.supervise().Request(t.Context(), "s", "tools/call", params, mcpkeep.WithMeta(mcp.Meta{"b": 2}))
		must(t, err)
		contains(t, string(result), "<hi>")
		contains(t, string(s.Heard("tools/call")[0].Params), `"a":1,"b":2},"name":"echo","arguments":{"text":"<hi>"}}`)
		equal(t, "the caller's params", string(params), written)
	})
}

func TestLogLevelLastsAcrossReconnects(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		_, err := f.Request(t.Context(), "s", "logging/setLevel", map[string]string{"level": "alert"})
		must(t, err)
		s.Cut()
		pass(time.Minute)
		f.text("echo", nil)
		method := "logging/setLevel"
		if s.Modern {
			method = "tools/call"
		}
		heard := s.Heard(method)
		equal(t, "asked after the reconnect", heard[len(heard)-1].At.After(s.Heard("tools/list")[0].At), true)
		contains(t, string(heard[len(heard)-1].Params), `"alert"`)
	})
}

func TestResourcesAndPromptsFromGo(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		f := start(t, sdkServer(t, modern))
		resources, err := f.Resources(t.Context(), "s")
		must(t, err)
		read, err := f.ReadResource(t.Context(), "s", resources[0].URI)
		must(t, err)
		equal(t, "text", read.Contents[0].Text, "a note")
		prompts, err := f.Prompts(t.Context(), "s")
		must(t, err)
		prompt, err := f.GetPrompt(t.Context(), "s", prompts[0].Name, map[string]string{"who": "you"})
		must(t, err)
		equal(t, "prompt", prompt.Messages[0].Content.(*mcp.TextContent).Text, "Hello, you")
		_, err = f.ReadResource(t.Context(), "s", "test://none")
		fails(t, err, nil, "server_error")
	})
}

func TestListsArePagedAndBounded(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		pages := func(count int) mcptest.Override {
			return func(h mcptest.Heard) string {
				cursor := rawjson.TextAt(h.Params, "cursor") + "x"
				if len(cursor) == count {
					cursor = ""
				}
				const oneBadAndOneGood = `"resourceTemplates":[7,{"uriTemplate":"u:{a}"}]`
				return mcptest.Success(fmt.Sprintf(`{%s,"nextCursor":%q}`, oneBadAndOneGood, cursor))
			}
		}
		s.Override("resources/templates/list", pages(50))
		templates, err := f.ResourceTemplates(t.Context(), "s")
		must(t, err)
		equal(t, "templates", len(templates), 50)
		s.Override("resources/templates/list", pages(51))
		_, err = f.ResourceTemplates(t.Context(), "s")
		fails(t, err, mcpkeep.ErrOutcomeUnknown, "too_large")
	})
}

func TestListResourcesHasTemplatesWhereTheServerDoes(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		s.always("resources/templates/list", mcptest.Success(`{"resourceTemplates":[{"uriTemplate":"u:{a}"}]}`))
		contains(t, f.text("list_resources", nil), "u:{a}") // it lacks resources/list
		s.always("resources/list", mcptest.Success(`{"resources":[{"uri":"u:1"}]}`))
		contains(t, f.text("list_resources", nil), "u:1", "u:{a}")
		for _, response := range []string{mcptest.Silence, mcptest.Refusal(jsonrpc.CodeMethodNotFound, "no")} {
			s.always("resources/templates/list", response)
			began := time.Now()
			contains(t, f.text("list_resources", nil), "u:1")
			equal(t, "within 5 s", time.Since(began) <= 5*time.Second, true)
		}
	})
}

func TestLogsGoToTheirCallOrElseToTheHost(t *testing.T) {
	inBubble(t, func(t *testing.T, modern bool) {
		var byHost, byCall strings.Builder
		f := sdkInMemory(t, modern, config.Server{}, func(o *mcpkeep.Options) {
			o.OnNotification = func(n mcpkeep.Notification) { byHost.WriteString(rawjson.TextAt(n.Params, "data")) }
		})
		f.text("log", args{Text: "one"})
		hear := mcpkeep.WithLogs(func(n mcpkeep.Notification) { byCall.WriteString(rawjson.TextAt(n.Params, "data")) })
		_, err := f.Call(t.Context(), "mcp__s__log", args{Text: "two"}, hear)
		must(t, err)
		synctest.Wait()
		equal(t, "heard", byHost.String()+" "+byCall.String(), "one two")
	})
}

func TestDoSumsUpItsRequests(t *testing.T) {
	own := errors.New("the host's own")
	type borrower = func(context.Context, *mcp.ClientSession) error
	call := func(ctx context.Context, session *mcp.ClientSession) error {
		_, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "echo"})
		return err
	}
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		do := func(request borrower, outcome error, cause string) error {
			t.Helper()
			runs := 0
			err := f.Do(t.Context(), "s", func(ctx context.Context, session *mcp.ClientSession) error {
				runs++
				return request(ctx, session)
			})
			equal(t, "runs", runs, 1)
			fails(t, err, outcome, cause)
			return err
		}
		err := do(func(context.Context, *mcp.ClientSession) error { return own }, mcpkeep.ErrNotSent, "host_error")
		equal(t, "finds the host's error", errors.Is(err, own), true)
		err = do(func(ctx context.Context, session *mcp.ClientSession) error {
			equal(t, "has the handshake", session.InitializeResult().Capabilities.Resources.Subscribe, true)
			must(t, call(ctx, session))
			return own
		}, mcpkeep.ErrOutcomeUnknown, "host_error")
		equal(t, "finds the host's error", errors.Is(err, own), true)

		s.always("tools/call", mcptest.Refusal(-32001, "no"))
		refusal, _ := errors.AsType[*jsonrpc.Error](do(call, nil, "server_error"))
		equal(t, "code", refusal.Code, -32001)
		s.always("tools/call", mcptest.Silence)
		err = do(call, mcpkeep.ErrOutcomeUnknown, "timeout")
		equal(t, "is a deadline", errors.Is(err, context.DeadlineExceeded), true)
		synctest.Wait()
		equal(t, "cancellations", s.count("notifications/cancelled"), 1)
		time.AfterFunc(time.Second, s.Cut)
		_ = do(call, mcpkeep.ErrOutcomeUnknown, "connection_broken")
	})
}

func TestDoRunsAgainIfNothingWasSent(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f, runs := s.supervise(), 0
		must(t, f.Do(t.Context(), "s", func(ctx context.Context, session *mcp.ClientSession) error {
			runs++
			if runs == 1 {
				s.Cut()
				synctest.Wait()
			}
			_, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "echo"})
			return err
		}))
		equal(t, "runs and calls", fmt.Sprint(runs, s.count("tools/call")), "2 1")
	})
}
