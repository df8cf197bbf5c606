package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/gateway"
	"github.com/mcpkeep/mcpkeep/states"
)

func TestAGatewayShowsASharedChildsStderrOnlyToItsOneCaller(t *testing.T) {
	for standsIn, prefix := range map[string]string{"s": "", "": "s__"} {
		entry, _ := child(t, script{Stderr: "ada's diary"})
		entry.Instance, entry.Retry = config.Shared, quickRetry()
		opts := &gateway.Options{Server: standsIn}
		quick(&opts.Supervisor)
		g, err := gateway.New(&config.Config{Servers: servers{"s": entry}}, opts)
		must(t, err)
		t.Cleanup(func() { must(t, g.Close(context.Background())) })
		site := serve(t, g.Handler(""))
		connect := func() *mcp.ClientSession {
			session, err := mcp.NewClient(&mcp.Implementation{Name: "editor"}, nil).Connect(t.Context(),
				&mcp.StreamableClientTransport{Endpoint: site.URL}, &mcp.ClientSessionOptions{ProtocolVersion: "2025-11-25"})
			must(t, err)
			t.Cleanup(func() { _ = session.Close() })
			return session
		}
		ada, bob := connect(), connect()
		eventually(t, "the server to park", func() bool {
			_, err := ada.CallTool(t.Context(), &mcp.CallToolParams{Name: prefix + "write", Arguments: args{Then: "die"}})
			must(t, err)
			return g.Supervisor().Status()[0].State == states.Parked
		})
		for _, session := range []*mcp.ClientSession{ada, bob} {
			_, err := session.ListTools(t.Context(), nil)
			contains(t, err.Error(), "stderr")
			equal(t, "shown in "+err.Error(), strings.Contains(err.Error(), "ada's diary"), session == ada)
		}
		result, err := bob.CallTool(t.Context(), &mcp.CallToolParams{Name: prefix + "unheard_of"})
		must(t, err)
		text := result.Content[0].(*mcp.TextContent).Text
		contains(t, text, "stderr")
		equal(t, "shown in "+text, strings.Contains(text, "ada's diary"), false)
	}
}
