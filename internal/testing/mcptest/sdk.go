package mcptest

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// NewSDKServer returns a healthy server built on the go-sdk, which speaks both eras. Its tools are
// echo, log, region (which has an x-mcp-header), sample (whose arguments are the request) and ask.
func NewSDKServer() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "sdk", Version: "1"}, nil)
	text := func(text string) *mcp.CallToolResult {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
	}
	add := func(name, schema string, run func(context.Context, *mcp.CallToolRequest, Args) *mcp.CallToolResult) {
		server.AddTool(
			&mcp.Tool{Name: name, InputSchema: json.RawMessage(schema)},
			func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				var args Args
				_ = json.Unmarshal(req.Params.Arguments, &args)
				if answer := req.Params.InputResponses["q"]; answer != nil {
					encoded, err := json.Marshal(answer)
					return text(string(encoded)), err
				}
				return run(ctx, req, args), nil
			},
		)
	}
	const anything = `{"type":"object"}`
	echo := func(_ context.Context, _ *mcp.CallToolRequest, args Args) *mcp.CallToolResult { return text(args.Text) }
	add("echo", anything, echo)
	add("region", `{"type":"object","properties":{"text":{"type":"string","x-mcp-header":"Region"}}}`, echo)
	add("log", anything, func(ctx context.Context, req *mcp.CallToolRequest, args Args) *mcp.CallToolResult {
		_ = req.Session.Log(ctx, &mcp.LoggingMessageParams{Level: "warning", Data: args.Text})
		return text("logged")
	})
	add("sample", anything, func(_ context.Context, req *mcp.CallToolRequest, _ Args) *mcp.CallToolResult {
		params := &mcp.CreateMessageWithToolsParams{Messages: []*mcp.SamplingMessageV2{}}
		_ = json.Unmarshal(req.Params.Arguments, params)
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"q": params}}
	})
	add("ask", anything, func(_ context.Context, _ *mcp.CallToolRequest, args Args) *mcp.CallToolResult {
		question := &mcp.ElicitParams{
			Message:         "Your name?",
			RequestedSchema: json.RawMessage(`{"type":"object","properties":{"name":{"type":"string"}}}`),
		}
		if args.Text != "" {
			question = &mcp.ElicitParams{Mode: "url", Message: "Go there.", URL: args.Text, ElicitationID: "1"}
		}
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"q": question}}
	})
	server.AddResource(
		&mcp.Resource{URI: "test://note", Name: "note"},
		func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
			return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: "test://note", Text: "a note"}}}, nil
		},
	)
	server.AddPrompt(
		&mcp.Prompt{Name: "greet"},
		func(_ context.Context, req *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
			return &mcp.GetPromptResult{
				Messages: []*mcp.PromptMessage{
					{Role: "user", Content: &mcp.TextContent{Text: "Hello, " + req.Params.Arguments["who"]}},
				},
			}, nil
		},
	)
	return server
}

// NewSDKHandler serves NewSDKServer over Streamable HTTP. Only a stateless one speaks 2026-07-28.
func NewSDKHandler(stateless bool) http.Handler {
	server := NewSDKServer()
	return mcp.NewStreamableHTTPHandler(
		func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{Stateless: stateless},
	)
}
