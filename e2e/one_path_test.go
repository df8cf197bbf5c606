package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func errorOf[T any](_ T, err error) error { return err }

func TestEveryWayInPassesTheInterceptorAndIsRecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		closed, ctx := errors.New("closed today"), t.Context()
		var seen, recorded []string
		server := mcptest.New(script{})
		f := inMemory(t, server, config.Server{}, func(o *mcpkeep.Options) {
			o.Intercept = func(_ context.Context, r *mcpkeep.Request, _ mcpkeep.Handler) (*mcpkeep.Response, error) {
				seen = append(seen, r.Method)
				return nil, closed
			}
			o.OnCall = func(_ context.Context, r mcpkeep.CallRecord) { recorded = append(recorded, r.Method) }
		}).ready()
		for _, err := range []error{
			f.try("write", args{ID: "1"}),
			errorOf(f.CallRemote(ctx, "s", "write", args{ID: "1"})),
			errorOf(f.Request(ctx, "s", "tools/call", []byte(`{"name":"write","arguments":{"id":"1"}}`))),
			errorOf(f.Prompts(ctx, "s")),
			errorOf(f.ReadResource(ctx, "s", "a:b")),
			errorOf(f.Subscribe(ctx, "s", "a:b")),
			f.Do(ctx, "s", func(ctx context.Context, s *mcp.ClientSession) error { return s.Ping(ctx, nil) }),
		} {
			fails(t, err, mcpkeep.ErrNotSent, "host_error")
			equal(t, "the interceptor's error is found", errors.Is(err, closed), true)
		}
		const want = "tools/call,tools/call,tools/call,prompts/list,resources/read,resources/subscribe,"
		equal(t, "intercepted", strings.Join(seen, ","), want)
		equal(t, "recorded", strings.Join(recorded, ","), want)
		equal(t, "calls that arrived", server.Count("tools/call"), 0)
	})
}

func TestWhatAnInterceptorChangesStillPassesThePolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var params string
		entry := config.Server{Tools: config.Tools{Exclude: []string{"write"}}}
		f := inMemory(t, mcptest.New(script{}), entry, func(o *mcpkeep.Options) {
			o.Intercept = func(ctx context.Context, r *mcpkeep.Request, next mcpkeep.Handler) (*mcpkeep.Response, error) {
				if params == "" {
					return &mcpkeep.Response{Result: []byte(`{"content":[{"type":"text","text":"from a cache"}]}`)}, nil
				}
				r.Params = []byte(params)
				return next(ctx, r)
			}
		})
		equal(t, "its own answer", f.text("echo", nil), "from a cache")
		params = `{"name":"echo","arguments":{"text":"changed"}}`
		equal(t, "changed arguments", f.text("echo", args{Text: "given"}), "changed")
		params = `{"name":"write"}`
		fails(t, f.try("echo", nil), mcpkeep.ErrNotSent, "unknown_tool")
		params = `{"name":"echo","NAME":"write"}`
		fails(t, f.try("echo", nil), mcpkeep.ErrNotSent, "bad_arguments")
	})
}

func TestARecordTellsWhatCameOfACall(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		var last mcpkeep.CallRecord
		f := s.supervise(func(o *mcpkeep.Options) {
			o.OnCall = func(_ context.Context, r mcpkeep.CallRecord) { last = r }
		})
		for reply, want := range map[string]string{
			mcptest.Success(`{"content":[]}`):                "ok  14",
			mcptest.Success(`{"content":[],"isError":true}`): "tool_error  29",
			mcptest.Success(`null`):                          "unknown bad_reply 0",
			`"error":{"code":-32000,"message":"no"}`:         "server_error server_error 0",
		} {
			s.always("tools/call", reply)
			_ = f.try("job", nil)
			equal(t, reply, fmt.Sprint(last.Outcome, " ", last.Cause, " ", last.ResultBytes), want)
			equal(t, "the call", last.Server+" "+last.Tool, "s job")
		}
		_ = f.try("made_up", nil)
		equal(t, "a name that nothing has", string(last.Outcome)+" "+last.Cause, "not_sent unknown_tool")
	})
}

func TestAnOddItemCostsNoList(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		s.Override("resources/list", func(h mcptest.Heard) string {
			if rawjson.Get(h.Params, "cursor") != nil {
				return `"error":{"code":-32602,"message":"an empty cursor was meant as the end"}`
			}
			return mcptest.Success(`{"resources":[{"uri":"a:odd","size":"12"},7,{"uri":"a:plain"}],"nextCursor":""}`)
		})
		contains(t, f.text("list_resources", nil), "a:odd", "a:plain")
		resources, err := f.Resources(t.Context(), "s")
		must(t, err)
		equal(t, "the last resource", resources[len(resources)-1].URI, "a:plain")
	})
}
