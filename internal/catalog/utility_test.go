package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

func librarySession(t *testing.T) *mcp.ClientSession {
	server := mcp.NewServer(&mcp.Implementation{Name: "library"}, &mcp.ServerOptions{PageSize: 1})
	for _, name := range []string{"a", "b"} {
		read := func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
			return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: "text of " + name}}}, nil
		}
		server.AddResource(&mcp.Resource{Name: name, URI: "doc:" + name}, read)
	}
	get := func(_ context.Context, r *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		content := &mcp.TextContent{Text: fmt.Sprint(r.Params.Arguments)}
		return &mcp.GetPromptResult{Messages: []*mcp.PromptMessage{{Role: "user", Content: content}}}, nil
	}
	server.AddPrompt(&mcp.Prompt{Name: "p"}, get)
	near, far := mcp.NewInMemoryTransports()
	if _, err := server.Connect(t.Context(), far, nil); err != nil {
		t.Fatal(err)
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "host"}, nil).Connect(t.Context(), near, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func TestUtilityArguments(t *testing.T) {
	const refused = "do not match its schema"
	session := librarySession(t)
	for _, c := range []struct{ tool, arguments, want string }{
		{"list_resources", `{}`, "nextCursor"},
		{"list_resources", `{"cursor":null}`, "doc:a"},
		{"list_prompts", `{"cursor":7}`, refused},
		{"read_resource", `{}`, refused},
		{"read_resource", `{"uri":"doc:a","URI":"doc:b"}`, "text of a"},
		{"get_prompt", `{"arguments":{}}`, refused},
		{"get_prompt", `{"name":"p","arguments":{"a":"null","b":9007199254740993,"c":null}}`,
			"map[a:null b:9007199254740993]"},
	} {
		var result mcp.CallToolResult
		utility := UtilityFor(config.Tools{}, &listing.Listing{Resources: true, Prompts: true}, c.tool)
		request, err := utility.Bind([]byte(c.arguments), &result)
		if err == nil {
			err = request(t.Context(), session)
		}
		content, _ := json.Marshal(result.Content)
		if got := fmt.Sprint(string(content), err); !strings.Contains(got, c.want) {
			t.Errorf("%s %s: %s, want %s", c.tool, c.arguments, got, c.want)
		}
	}
}
