package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

// request is the part of a Messages API request that the tests look at.
type request struct {
	Tools []struct {
		Name        string
		InputSchema json.RawMessage `json:"input_schema"`
	}
	Messages []struct {
		Content []struct {
			ToolUseID string `json:"tool_use_id"`
			IsError   bool   `json:"is_error"`
			Content   []struct{ Text string }
		}
	}
}

func toolUse(id, name, input string) string {
	return fmt.Sprintf(`"stop_reason":"tool_use","content":[{"type":"tool_use","id":%q,"name":%q,"input":%s}]`, id, name, input)
}

// newAgent returns an agent whose model gives these replies, the last one for ever, and its requests.
func newAgent(t *testing.T, replies ...string) (agent, func() []request) {
	var mu sync.Mutex
	var requests []request
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		var got request
		if err := json.NewDecoder(r.Body).Decode(&got); err != nil || r.URL.Path != "/v1/messages" {
			t.Errorf("request to %s: %v", r.URL.Path, err)
		}
		requests = append(requests, got)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"id":"m","type":"message","role":"assistant",%s}`, replies[min(len(requests), len(replies))-1])
	}))
	t.Cleanup(model.Close)

	notes := mcp.NewServer(&mcp.Implementation{Name: "notes", Version: "1"}, nil)
	schema := `{"type":"object","properties":{"title":{"$ref":"#/$defs/title"}},"$defs":{"title":{"type":"string"}}}`
	notes.AddTool(&mcp.Tool{Name: "notes.read", InputSchema: json.RawMessage(schema)}, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "read " + string(req.Params.Arguments)}}}, nil
	})
	remote := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return notes }, nil))
	t.Cleanup(remote.Close)

	sup, err := mcpkeep.New(&config.Config{Servers: map[string]config.Server{"my": {URL: remote.URL}}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := sup.Close(context.Background()); err != nil {
			t.Error(err)
		}
	})
	if err := sup.WaitReady(t.Context()); err != nil {
		t.Fatal(err)
	}
	claude := anthropic.NewClient(option.WithBaseURL(model.URL), option.WithAPIKey("test"))
	return agent{claude: claude, model: "test", sup: sup}, func() []request {
		mu.Lock()
		defer mu.Unlock()
		return requests
	}
}

func TestTheModelSeesToolsResultsAndFailures(t *testing.T) {
	a, requests := newAgent(t, toolUse("1", "mcp__my__invented", `{}`), toolUse("2", "mcp__my__notes_read", `{"title":"todo"}`),
		`"stop_reason":"end_turn","content":[{"type":"text","text":"Buy milk."}]`)
	if answer, err := a.answer(t.Context(), "What is on my list?"); answer != "Buy milk." || err != nil {
		t.Fatalf("got %q, %v", answer, err)
	}
	last := requests()[2]
	if tool := last.Tools[0]; tool.Name != "mcp__my__notes_read" || !strings.Contains(string(tool.InputSchema), `"title":{"type":"string"}`) {
		t.Errorf("the model was offered %s with %s", tool.Name, tool.InputSchema)
	}
	if failure := last.Messages[2].Content[0]; !failure.IsError || !strings.Contains(failure.Content[0].Text, "no server offers") {
		t.Errorf("an invented tool gave %+v", failure)
	}
	if result := last.Messages[4].Content[0]; result.IsError || result.ToolUseID != "2" || result.Content[0].Text != `read {"title":"todo"}` {
		t.Errorf("a real tool gave %+v", result)
	}
}

func TestTheLoopIsBounded(t *testing.T) {
	a, requests := newAgent(t, toolUse("1", "mcp__my__notes_read", `{}`))
	if _, err := a.answer(t.Context(), "Go on for ever."); err == nil || len(requests()) != maxTurns {
		t.Errorf("got %v after %d turns", err, len(requests()))
	}
}
