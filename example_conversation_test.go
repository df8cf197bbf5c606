package mcpkeep_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/keeptest"
)

// A browser restarts between two calls. The set-up logs in again, and the second result says that the
// open pages are gone. A render.Renderer would tell the model.
func ExampleStateLost() {
	ctx := context.Background()
	server := keeptest.New(nil)
	server.AddTextTool("log_in", "welcome")
	readOnly := &mcp.ToolAnnotations{ReadOnlyHint: true} // so a call that races the crash is sent again
	mcp.AddTool(server.Server, &mcp.Tool{Name: "snapshot", Annotations: readOnly},
		func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{}, nil, nil
		})
	cfg := &config.Config{Servers: map[string]config.Server{"browser": {Transport: config.Custom}}}
	sup, err := mcpkeep.New(cfg, &mcpkeep.Options{
		Transport: server.Transport,
		SetUp: func(ctx context.Context, _ string, session *mcp.ClientSession) error {
			_, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "log_in"})
			return err
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = sup.Close(ctx) }()
	snapshot := func() {
		result, err := sup.Call(ctx, "mcp__browser__snapshot", nil)
		fmt.Println("state lost:", mcpkeep.StateLost(result), "logins:", server.Calls("log_in"), "error:", err)
	}

	snapshot()
	server.Crash()
	snapshot()
	snapshot()
	// Output:
	// state lost: false logins: 1 error: <nil>
	// state lost: true logins: 2 error: <nil>
	// state lost: false logins: 2 error: <nil>
}

// A subscription comes back after a crash, and says that an update may have been missed meanwhile.
func ExampleSupervisor_Subscribe() {
	ctx := context.Background()
	server := keeptest.New(mcp.NewServer(&mcp.Implementation{Name: "notes"}, &mcp.ServerOptions{
		SubscribeHandler:   func(context.Context, *mcp.SubscribeRequest) error { return nil },
		UnsubscribeHandler: func(context.Context, *mcp.UnsubscribeRequest) error { return nil },
	}))
	server.AddResource(&mcp.Resource{Name: "today", URI: "notes://today"},
		func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
			return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: "buy milk"}}}, nil
		})
	cfg := &config.Config{Servers: map[string]config.Server{"notes": {Transport: config.Custom}}}
	sup, err := mcpkeep.New(cfg, &mcpkeep.Options{Transport: server.Transport})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = sup.Close(ctx) }()

	updates, err := sup.Subscribe(ctx, "notes", "notes://today")
	if err != nil {
		log.Print(err)
		return
	}
	readOnUpdate := func() {
		update := <-updates
		result, err := sup.ReadResource(ctx, update.Server, update.URI)
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Printf("missed %t: %s\n", update.Missed, result.Contents[0].Text)
	}

	server.Crash()
	readOnUpdate()
	_ = server.ResourceUpdated(ctx, &mcp.ResourceUpdatedNotificationParams{URI: "notes://today"})
	readOnUpdate()
	// Output:
	// missed true: buy milk
	// missed false: buy milk
}

// Any method can be sent, with the errors and the waiting of a call. This one completes a prompt's argument.
func ExampleSupervisor_Request() {
	ctx := context.Background()
	server := keeptest.New(mcp.NewServer(&mcp.Implementation{Name: "travel"}, &mcp.ServerOptions{
		CompletionHandler: func(context.Context, *mcp.CompleteRequest) (*mcp.CompleteResult, error) {
			return &mcp.CompleteResult{Completion: mcp.CompletionResultDetails{Values: []string{"Osaka", "Oslo"}}}, nil
		},
	}))
	cfg := &config.Config{Servers: map[string]config.Server{"travel": {Transport: config.Custom}}}
	sup, err := mcpkeep.New(cfg, &mcpkeep.Options{Transport: server.Transport})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = sup.Close(ctx) }()

	raw, err := sup.Request(ctx, "travel", "completion/complete", &mcp.CompleteParams{
		Ref:      &mcp.CompleteReference{Type: "ref/prompt", Name: "trip"},
		Argument: mcp.CompleteParamsArgument{Name: "city", Value: "Os"},
	})
	var result mcp.CompleteResult
	if err == nil {
		err = json.Unmarshal(raw, &result)
	}
	fmt.Println(result.Completion.Values, err)
	// Output: [Osaka Oslo] <nil>
}
