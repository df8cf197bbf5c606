package e2e

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/transport"
)

func versionOf(modern bool) string {
	if modern {
		return modernVersion
	}
	return legacyVersion
}

func linkTo(t *testing.T, entry config.Server) transport.Link {
	link, err := transport.New(entry)
	must(t, err)
	return link
}

// bareSession joins the SDK's own client to a link.
func bareSession(t *testing.T, link transport.Link, version string, options *mcp.ClientOptions) *mcp.ClientSession {
	t.Cleanup(func() { must(t, link.Close()) })
	client := mcp.NewClient(&mcp.Implementation{Name: "bare"}, options)
	session, err := client.Connect(t.Context(), link, &mcp.ClientSessionOptions{ProtocolVersion: version})
	must(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func bareCall(t *testing.T, session *mcp.ClientSession, tool, text string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: args{Text: text}})
	equal(t, "the call's context", ctx.Err(), nil)
	if err != nil {
		return "", err
	}
	return result.Content[0].(*mcp.TextContent).Text, nil
}

// linksToTheSDKsServer makes a new link of each kind.
func linksToTheSDKsServer(t *testing.T, modern bool) map[string]func() transport.Link {
	url := serve(t, mcptest.NewSDKHandler(modern)).URL
	return map[string]func() transport.Link{
		"stdio":        func() transport.Link { return linkTo(t, mcptest.Child(script{SDK: true})) },
		"http":         func() transport.Link { return linkTo(t, config.Server{URL: url}) },
		"wrapped http": func() transport.Link { return transport.Wrap(&mcp.StreamableClientTransport{Endpoint: url}) },
		"wrapped in memory": func() transport.Link {
			ours, theirs := mcp.NewInMemoryTransports()
			_, err := mcptest.NewSDKServer().Connect(context.Background(), theirs, nil)
			equal(t, "connecting", err, nil)
			return transport.Wrap(ours)
		},
	}
}

var answerAda = &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": "Ada"}}

func TestALinkServesABareClientInEitherEra(t *testing.T) {
	options := &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return answerAda, nil
		},
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) {},
	}
	bothEras(t, func(t *testing.T, modern bool) {
		for name, newLink := range linksToTheSDKsServer(t, modern) {
			t.Run(name, func(t *testing.T) {
				session := bareSession(t, newLink(), versionOf(modern), options)
				equal(t, "version", session.InitializeResult().ProtocolVersion, versionOf(modern))
				for tool, want := range map[string]string{"region": "Zürich", "ask": "Ada"} {
					got, err := bareCall(t, session, tool, strings.TrimPrefix(want, "Ada"))
					must(t, err)
					contains(t, got, want)
				}
			})
		}
	})
}

func TestALinkHearsOfChangedTools(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		entry, server := remote(t, script{Modern: modern})
		var heard atomic.Bool
		bareSession(t, linkTo(t, entry), "", &mcp.ClientOptions{
			ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { heard.Store(true) },
		})
		eventually(t, "the notice", func() bool {
			server.Announce()
			return heard.Load()
		})
	})
}

func TestOneBadReplyDoesNotEndALinksSession(t *testing.T) {
	overEach(t, "replies", everyWay, func(t *testing.T, way string) {
		session := bareSession(t, linkTo(t, newOddServer().entry(t, way)), "", nil)
		for _, reply := range []string{`{"jsonrpc":"2.0","id":$ID}`, errorReply(`"locked"`), resultReply(`{"content":5}`)} {
			_, err := bareCall(t, session, "write", reply)
			equal(t, reply+" fails", err != nil, true)
			_, err = bareCall(t, session, "echo", "")
			must(t, err)
		}
	})
}

func TestALinkTakesNoLogOfAReplyForTheReply(t *testing.T) {
	session := bareSession(t, linkTo(t, newOddServer().entry(t, viaStdio)), "", nil)
	got, err := bareCall(t, session, "write", "draft: "+resultReply(`{"content":5}`)+"\n"+resultReply(saysHi))
	must(t, err)
	equal(t, "result", got, "hi")
}

func TestClosingALinkEndsItsCalls(t *testing.T) {
	server := newOddServer()
	link := transport.Wrap(&mcp.StreamableClientTransport{Endpoint: server.entry(t, viaEvents).URL})
	session := bareSession(t, link, "", nil)
	concurrently(2, func(i int) {
		if i == 0 {
			_, err := bareCall(t, session, "write", listChanged)
			equal(t, "the call fails", err != nil, true)
			return
		}
		eventually(t, "the call", func() bool { return len(server.got("write")) > 0 })
		equal(t, "closing", link.Close(), nil)
	})
}

// startCustom supervises what a host's factory makes.
func startCustom(t *testing.T, entry config.Server, factory func() mcp.Transport) *fixture {
	entry.Transport = config.Custom
	t.Cleanup(http.DefaultClient.CloseIdleConnections)
	return start(t, entry, func(o *mcpkeep.Options) {
		o.Transport = func(context.Context, string) (mcp.Transport, error) { return factory(), nil }
		o.Elicit = func(context.Context, string, *mcp.ElicitParams) (*mcp.ElicitResult, error) { return answerAda, nil }
	})
}

func TestASupervisorTakesALinkFromItsHost(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		for name, newLink := range linksToTheSDKsServer(t, modern) {
			t.Run(name, func(t *testing.T) {
				entry := config.Server{Protocol: config.Legacy}
				if modern {
					entry.Protocol = config.Modern
				}
				var latest atomic.Pointer[transport.Link]
				f := startCustom(t, entry, func() mcp.Transport {
					latest.Store(new(newLink()))
					return *latest.Load()
				})
				equal(t, "region", f.ready().text("region", args{Text: "Zürich"}), "Zürich")
				contains(t, f.text("ask", nil), "Ada")

				must(t, (*latest.Load()).Close())
				eventually(t, "another dial", func() bool { return f.status().Dials == 2 })
				equal(t, "echo", f.ready().text("echo", args{Text: "hi"}), "hi")
			})
		}
	})
}
