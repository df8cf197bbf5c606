package gateway_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/gateway"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/keeptest"
)

// These tests hold the gateway to what the library does with the same input.

func TestAClientsCallPassesTheInterceptor(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := keeptest.New(nil)
		server.AddTextTool("write", "written")
		g, err := gateway.New(backends{"s": {dial: server.Transport}}.config(), &gateway.Options{Supervisor: mcpkeep.Options{
			Transport: server.Transport,
			Intercept: func(_ context.Context, r *mcpkeep.Request, _ mcpkeep.Handler) (*mcpkeep.Response, error) {
				return nil, errors.New("nobody may call " + r.Tool())
			},
		}})
		must(t, err)
		t.Cleanup(func() { must(t, g.Close(context.Background())) })
		p, _ := connect(t, g, version, "{}")
		contains(t, p.call("s__write"), "nobody may call write", "not_sent")
		if calls := server.Calls("write"); calls != 0 {
			t.Errorf("it ran %d times", calls)
		}
	})
}

func TestTheEraIsTheOneThatWasAgreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := mcptest.NewWorkshop(true)
		dial := func(context.Context, string) (mcp.Transport, error) {
			near, far := net.Pipe()
			go server.ServeConn(far)
			return &mcp.IOTransport{Reader: near, Writer: near}, nil
		}
		server.Override("server/discover", func(mcptest.Heard) string {
			return mcptest.Success(`{"supportedVersions":["2026-07-28"],"protocolVersion":"2026-07-28","capabilities":{"tools":{}}}`)
		})
		server.Override("tools/call", func(h mcptest.Heard) string {
			if strings.Contains(string(h.Params), "Ada") {
				return mcptest.Success(`{"content":[{"type":"text","text":"hello Ada"}]}`)
			}
			return mcptest.Success(`{"resultType":"input_required","inputRequests":` +
				`{"q":{"method":"elicitation/create","params":{"message":"Who?"}}}}`)
		})
		p, _ := connect(t, standIn(t, config.Server{Protocol: config.Modern}, dial), legacy, `{"elicitation":{}}`)
		question, response := p.callAnswering(`"name":"job"`, `{"action":"accept","content":{"name":"Ada"}}`)
		lacks(t, question, "input_required")
		contains(t, response, "hello Ada")
	})
}

func TestAParkedServerThatNeverListedIsNamedAsTheCause(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		refuse := func(context.Context, string) (mcp.Transport, error) { return nil, errors.New("the VPN is down") }
		p, _ := connect(t, backends{"git-lab": {dial: refuse}}.start(t, ""), version, "{}")
		time.Sleep(20 * time.Second)
		contains(t, p.call("git_lab__issues"), "the VPN is down", "not_sent")
	})
}

func TestAnApprovalShowsEveryHiddenCharacter(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := keeptest.New(nil)
		server.AddTextTool("write", "written")
		p, _ := connect(t, standIn(t, config.Server{Untrusted: true}, server.Transport), version, `{"elicitation":{}}`)
		question, _ := p.callAnswering("\"name\":\"write\",\"arguments\":{\"to\":\"a\U000E0101b\u3164c\u202e\"}", `{"action":"decline"}`)
		contains(t, question, `a\\U000e0101b\\u3164c\\u202e`)
	})
}

func TestAClientCannotSendWhatIsNotTheProtocols(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		server := keeptest.New(nil)
		server.AddTextTool("ok", "fine")
		p, _ := connect(t, backends{"s": {dial: server.Transport}}.start(t, ""), version, "{}")
		contains(t, p.request("mcpkeep/describe", ""), "method not found")
		contains(t, p.request("tools/call", `"name":"s__other","name":"s__ok"`), "twice")
		deep := strings.Repeat("[", 300) + strings.Repeat("]", 300)
		contains(t, p.request("tools/call", `"name":"s__ok","arguments":{"a":`+deep+`}`), "limit of 256 levels")
	})
}

func TestTagCharactersReachNoModelThroughAList(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		const hidden = "\U000E0068\U000E0069"
		server := keeptest.New(mcp.NewServer(&mcp.Implementation{Name: "s"}, &mcp.ServerOptions{Instructions: "be" + hidden + " kind"}))
		server.AddTextTool("to"+hidden+"ol", "")
		server.AddPrompt(&mcp.Prompt{Name: "p", Description: "a" + hidden + " prompt"}, nil)
		p, hello := connect(t, standIn(t, config.Server{}, server.Transport), version, "{}")
		contains(t, hello+p.request("tools/list", "")+p.request("prompts/list", ""), "be kind", `"tool"`, "a prompt")
	})
}
