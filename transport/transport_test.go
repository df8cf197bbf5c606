package transport_test

import (
	"errors"
	"net/http/httptest"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/transport"
)

// The faults are tested through the supervisor. These tests cover a link's use without one.

func TestMain(m *testing.M) {
	mcptest.RunIfChild()
	goleak.VerifyTestMain(m)
}

func TestALinkWorksWithABareClient(t *testing.T) {
	remote := httptest.NewServer(mcptest.NewHandler(mcptest.Script{}))
	defer remote.Close()
	for name, entry := range map[string]config.Server{
		"stdio": mcptest.Child(mcptest.Script{Stdout: "a banner\n"}),
		"http":  {URL: remote.URL + "/mcp"},
		"sse":   {URL: remote.URL + "/sse", Transport: config.SSE},
	} {
		t.Run(name, func(t *testing.T) {
			link, err := transport.New(entry)
			if err != nil {
				t.Fatal(err)
			}
			session, err := mcp.NewClient(&mcp.Implementation{Name: "bare"}, nil).Connect(t.Context(), link, nil)
			if err != nil {
				t.Fatal(errors.Join(err, link.Close()))
			}
			call := &mcp.CallToolParams{Name: "echo", Arguments: mcptest.Args{Then: "big", Size: 5000}}
			result, err := session.CallTool(t.Context(), call)
			if err != nil || len(result.Content[0].(*mcp.TextContent).Text) != 5000 {
				t.Errorf("got %v, %v", result, err)
			}
			if err := errors.Join(link.Close(), link.Close()); err != nil {
				t.Error(err)
			}
			_ = session.Close() // its connection is gone already
		})
	}
}

func TestNewClassifiesWhatCannotWork(t *testing.T) {
	for cause, entry := range map[string]config.Server{
		"invalid_config":  {URL: "ftp://localhost"},
		"command_missing": {Command: "no-such-mcp-server"},
		"cert_unusable":   {URL: "https://localhost", TLS: config.TLS{CAFile: "no-such.pem"}},
	} {
		_, err := transport.New(entry)
		failure, ok := errors.AsType[*transport.Error](err)
		if !ok || failure.Class != transport.ClassFatal || failure.Cause != cause {
			t.Errorf("got %#v, want a fatal %s", err, cause)
		}
	}
}

func TestIdentityFollowsTheInputs(t *testing.T) {
	identity := func(token string) string {
		link, err := transport.New(config.Server{URL: "http://localhost/mcp", Headers: map[string]string{"X-Key": token}})
		if err != nil {
			t.Fatal(err)
		}
		return link.Identity()
	}
	first, again, other := identity("a"), identity("a"), identity("b")
	if first != again || first == other || len(first) != 64 {
		t.Errorf("got %s, %s and %s", first, again, other)
	}
}
