package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func sdkInMemory(t *testing.T, modern bool, entry config.Server, configure func(*mcpkeep.Options)) *fixture {
	if !modern {
		entry.Protocol = config.Legacy
	}
	return inMemory(t, nil, entry, configure, func(o *mcpkeep.Options) {
		o.Transport = func(ctx context.Context, _ string) (mcp.Transport, error) {
			client, server := mcp.NewInMemoryTransports()
			_, err := mcptest.NewSDKServer().Connect(ctx, server, nil)
			return client, err
		}
	}).ready()
}

func sampler(o *mcpkeep.Options) {
	o.Sample = func(ctx context.Context, r mcpkeep.SamplingRequest) (*mcp.CreateMessageWithToolsResult, error) {
		if r.Params.SystemPrompt == "hang" {
			<-ctx.Done()
		}
		content := []mcp.Content{&mcp.TextContent{Text: fmt.Sprint(r.Server, " ", r.Model, " ", r.Params.MaxTokens)}}
		if len(r.Params.Tools) > 0 {
			content = []mcp.Content{&mcp.ToolUseContent{ID: "1", Name: "t"}}
		}
		return &mcp.CreateMessageWithToolsResult{Role: "assistant", Model: "m", Content: content}, ctx.Err()
	}
}

func TestSamplingLimits(t *testing.T) {
	const tools = `"tools":[{"name":"t","inputSchema":{"type":"object"}}]`
	const round = `"messages":[{"role":"assistant","content":{"type":"tool_use","id":"1","name":"t","input":{}}}]`
	inBubble(t, func(t *testing.T, modern bool) {
		f := sdkInMemory(t, modern, config.Server{Sampling: config.Sampling{
			AllowedModels: []string{"small", "large"}, MaxTokens: 100, MaxPerMinute: 6, MaxToolRounds: new(1),
		}}, sampler)
		sample := func(request string) string {
			result, err := f.Call(t.Context(), "mcp__s__sample", json.RawMessage(request))
			if err != nil {
				return err.Error()
			}
			return result.Content[0].(*mcp.TextContent).Text
		}
		contains(t, sample(`{"maxTokens":5000}`), "s small 100")
		contains(t, sample(`{"maxTokens":7,"modelPreferences":{"hints":[{"name":"huge"},{"name":"large"}]}}`), "s large 7")
		contains(t, sample(`{"modelPreferences":{"hints":[{"name":"huge"}]}}`), "allowed_models")
		contains(t, sample(`{`+tools+`}`), "tool_use")
		contains(t, sample(`{`+tools+`,`+round+`}`), "max_tool_rounds")
		contains(t, sample(`{"systemPrompt":"hang"}`), "deadline")
		contains(t, sample(`{}`), "max_rpm")
		pass(time.Minute)
		contains(t, sample(`{}`), "small")
		equal(t, "counts", f.status().Sampling, mcpkeep.SamplingCounts{Requests: 8, Errors: 4, ToolUses: 1})
	})
}

func TestUntrustedServerNeedsApprovalToSample(t *testing.T) {
	inBubble(t, func(t *testing.T, modern bool) {
		f := sdkInMemory(t, modern, config.Server{Untrusted: true}, func(o *mcpkeep.Options) {
			sampler(o)
			o.Approve = func(_ context.Context, a mcpkeep.Approval) error {
				if a.Sampling != nil && a.Sampling.SystemPrompt != "fine" {
					return errors.New("declined")
				}
				return nil
			}
		})
		contains(t, fmt.Sprint(f.try("sample", nil)), "declined")
		contains(t, f.text("sample", map[string]string{"systemPrompt": "fine"}), "4096")
	})
}

func TestOnlyWhatTheHostHandlesIsAdvertised(t *testing.T) {
	advertised := func(entry config.Server, configure ...func(*mcpkeep.Options)) string {
		return inMemory(t, mcptest.New(script{Modern: true}), entry, configure...).text("echo", args{Then: "meta"})
	}
	contains(t, advertised(config.Server{}), `clientCapabilities":{}`)
	contains(t, advertised(config.Server{Sampling: config.Sampling{Disabled: true}}, sampler), `clientCapabilities":{}`)
	contains(t, advertised(config.Server{Sampling: config.Sampling{MaxToolRounds: new(0)}}, sampler), `clientCapabilities":{"sampling":{}}`)
}

type callerKey struct{}

func TestAPersonsTimeIsNotTheCalls(t *testing.T) {
	inBubble(t, func(t *testing.T, modern bool) {
		entry := config.Server{Timeout: 10 * time.Second, KeepaliveInterval: 5 * time.Second, MaxConcurrentCalls: 1}
		f := sdkInMemory(t, modern, entry, func(o *mcpkeep.Options) {
			o.Elicit = func(ctx context.Context, server string, params *mcp.ElicitParams) (*mcp.ElicitResult, error) {
				if params.URL != "" {
					<-ctx.Done()
					return nil, ctx.Err()
				}
				time.Sleep(4 * time.Minute)
				return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": fmt.Sprint(server, ctx.Value(callerKey{}) != nil)}}, nil
			}
		})
		result, err := f.Call(context.WithValue(t.Context(), callerKey{}, 1), "mcp__s__ask", nil)
		must(t, err)
		contains(t, result.Content[0].(*mcp.TextContent).Text, "strue")
		contains(t, f.text("ask", args{Text: "https://example.invalid/"}), `"cancel"`)
		equal(t, "dials", f.status().Dials, 1)
	})
}

func TestServerLogsReachSlog(t *testing.T) {
	inBubble(t, func(t *testing.T, modern bool) {
		f := sdkInMemory(t, modern, config.Server{}, func(*mcpkeep.Options) {})
		f.text("log", args{Text: "password=hunter2 " + strings.Repeat("é", 3000)})
		synctest.Wait()
		contains(t, f.log.String(), `level=WARN msg="server log" server=s`, "password=[redacted]", "é…")
		equal(t, "characters kept", strings.Count(f.log.String(), "é"), 2000-len("password=[redacted] ")-1)
	})
}
