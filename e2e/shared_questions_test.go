package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

// answeringAs signs each of a supervisor's answers.
func answeringAs(user string, pool *mcpkeep.Pool) func(*mcpkeep.Options) {
	return func(o *mcpkeep.Options) {
		o.Pool = pool
		o.Elicit = func(_ context.Context, server string, _ *mcp.ElicitParams) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": user + " of " + server}}, nil
		}
		o.Sample = func(_ context.Context, r mcpkeep.SamplingRequest) (*mcp.CreateMessageWithToolsResult, error) {
			content := []mcp.Content{&mcp.TextContent{Text: user + " of " + r.Server}}
			return &mcp.CreateMessageWithToolsResult{Role: "assistant", Model: "m", Content: content}, nil
		}
	}
}

func TestAPooledServersQuestionGoesToWhoeverCalled(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		for _, parallel := range []bool{false, true} {
			pool, entry := &mcpkeep.Pool{}, sdkChild(modern)
			entry.ParallelCalls, entry.Sampling.MaxPerMinute = parallel, 1000
			users := []string{"first", "second"}
			var hosts []*fixture
			for _, user := range users {
				hosts = append(hosts, start(t, entry, answeringAs(user, pool)).ready())
			}
			equal(t, "one child", hosts[1].status().PID, hosts[0].status().PID)
			for _, tool := range []string{"ask", "sample"} {
				contains(t, hosts[1].text(tool, nil), "second of s")
			}
			// A legacy child does not say which call it asks for, so once both users have called, neither is asked.
			concurrently(14, func(i int) {
				result, err := hosts[i%2].CallRemote(t.Context(), "s", []string{"ask", "sample"}[i/2%2], nil)
				if err != nil {
					equal(t, fmt.Sprint("may be refused: ", err), modern, false)
					return
				}
				contains(t, result.Content[0].(*mcp.TextContent).Text, users[i%2]+" of s")
			})
			hosts[0].close()
			must(t, hosts[1].Reconnect("s"))
			contains(t, hosts[1].text("ask", nil), "second of s")
		}
	})
}

func TestAQuestionsContextCarriesNothingToAnotherServer(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		for _, sameSupervisor := range []bool{true, false} {
			var inner atomic.Pointer[fixture]
			var approvals lockedBuffer
			innerOptions := func(o *mcpkeep.Options) {
				answeringAs("inner", o.Pool)(o)
				o.Approve = func(_ context.Context, a mcpkeep.Approval) error {
					_, err := fmt.Fprint(&approvals, a.Server, " ", a.Sampling != nil, ";")
					return err
				}
			}
			outer := start(t, sdkChild(true), func(o *mcpkeep.Options) {
				o.Pool = &mcpkeep.Pool{}
				if sameSupervisor {
					innerOptions(o)
				}
				o.Elicit = func(ctx context.Context, _ string, _ *mcp.ElicitParams) (*mcp.ElicitResult, error) {
					result, err := inner.Load().CallRemote(ctx, "nested", "sample", nil)
					if err != nil {
						return nil, err
					}
					said := strings.ReplaceAll(result.Content[0].(*mcp.TextContent).Text, `"`, "")
					return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": said}}, nil
				}
			})
			inner.Store(outer)
			if !sameSupervisor {
				inner.Store(startAll(t, &config.Config{}, quick, innerOptions))
			}
			nested := sdkChild(modern)
			nested.Untrusted, nested.Roots = true, []string{t.TempDir()} // roots keep it out of the pool
			must(t, inner.Load().Add(t.Context(), "nested", nested))
			contains(t, outer.text("ask", nil), "inner of nested")
			equal(t, "approvals", approvals.String(), "nested false;nested true;")
		}
	})
}
