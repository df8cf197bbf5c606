package gateway_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/gateway"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/keeptest"
)

const (
	legacy = "2025-11-25"
	modern = "2026-07-28"
	// patience only ends a test that has already failed.
	patience = 3 * time.Hour
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	must     = assert.NoError
	contains = assert.Contains
	lacks    = assert.Lacks
)

// inBothEras runs a test in a bubble for a client of each.
func inBothEras(t *testing.T, test func(t *testing.T, version string)) {
	for _, version := range []string{legacy, modern} {
		t.Run(version, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, version) }) })
	}
}

type dialer func(context.Context, string) (mcp.Transport, error)

// A backend is one entry, and what it dials.
type backend struct {
	entry config.Server
	dial  dialer
}

type backends map[string]backend

func (b backends) config() *config.Config {
	cfg := &config.Config{Servers: map[string]config.Server{}}
	for name, each := range b {
		if each.dial != nil {
			each.entry.Transport = config.Custom
		}
		cfg.Servers[name] = each.entry
	}
	return cfg
}

// start returns a gateway that stands in for the named server or, with "", merges them all.
func (b backends) start(t *testing.T, server string) *gateway.Gateway {
	opts := &gateway.Options{Server: server}
	opts.Supervisor.Transport = func(ctx context.Context, name string) (mcp.Transport, error) {
		return b[name].dial(ctx, name)
	}
	g, err := gateway.New(b.config(), opts)
	must(t, err)
	t.Cleanup(func() { must(t, g.Close(context.Background())) })
	return g
}

func standIn(t *testing.T, entry config.Server, dial dialer) *gateway.Gateway {
	return backends{"s": {entry, dial}}.start(t, "s")
}

func addTool(server *keeptest.Server, name string, run func(context.Context, *mcp.CallToolRequest) string) {
	tool := &mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)}
	server.AddTool(tool, func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: run(ctx, request)}}}, nil
	})
}

// addQuestion adds the tool "ask", which asks in the legacy era's way and returns the answer.
func addQuestion(server *keeptest.Server, before func()) {
	addTool(server, "ask", func(ctx context.Context, request *mcp.CallToolRequest) string {
		before()
		answer, err := request.Session.Elicit(ctx, &mcp.ElicitParams{
			Message:         "Who are you?",
			RequestedSchema: json.RawMessage(`{"type":"object","properties":{"name":{"type":"string"}}}`),
		})
		if err != nil {
			return "refused: " + err.Error()
		}
		return fmt.Sprint("hello ", answer.Content["name"])
	})
}

// A peer is a client on stdio that writes its own JSON.
type peer struct {
	t                     *testing.T
	version, capabilities string
	in                    io.WriteCloser
	lines                 chan string
	// passed holds the lines that came while another was awaited.
	passed []string
	lastID int
}

func dial(t *testing.T, g *gateway.Gateway, version, capabilities string) *peer {
	fromPeer, in := io.Pipe()
	out, toPeer := io.Pipe()
	p := &peer{t: t, version: version, capabilities: capabilities, in: in, lines: make(chan string, 4096), lastID: 100}
	served := make(chan error, 1)
	go func() {
		served <- g.ServeStdio(context.Background(), fromPeer, toPeer)
		_ = toPeer.Close()
	}()
	go func() {
		defer close(p.lines)
		for lines := bufio.NewReader(out); ; {
			line, err := lines.ReadString('\n')
			if err != nil {
				return
			}
			if !json.Valid([]byte(line)) {
				t.Errorf("this line is not JSON: %s", line)
			}
			p.lines <- line
		}
	}()
	t.Cleanup(func() {
		must(t, in.Close())
		must(t, <-served)
	})
	return p
}

// connect is dial, and the handshake.
func connect(t *testing.T, g *gateway.Gateway, version, capabilities string) (_ *peer, hello string) {
	p := dial(t, g, version, capabilities)
	if version == modern {
		return p, p.request("server/discover", "")
	}
	hello = p.request("initialize",
		`"protocolVersion":"`+version+`","clientInfo":{"name":"editor","version":"1"},"capabilities":`+capabilities)
	p.write(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return p, hello
}

func (p *peer) write(line string) {
	_, err := io.WriteString(p.in, line+"\n")
	must(p.t, err)
}

// encode takes the members of the params and of their _meta, without braces.
func encode(version, capabilities string, id int, method, params string, meta ...string) string {
	if version == modern {
		meta = append(meta, `"io.modelcontextprotocol/protocolVersion":"2026-07-28"`,
			`"io.modelcontextprotocol/clientInfo":{"name":"editor","version":"1"}`,
			`"io.modelcontextprotocol/clientCapabilities":`+capabilities)
	}
	if len(meta) > 0 {
		params = strings.TrimPrefix(params+`,"_meta":{`+strings.Join(meta, ",")+"}", ",")
	}
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":{%s}}`, id, method, params)
}

// begin sends a request, and returns what its response will hold.
func (p *peer) begin(method, params string, meta ...string) (mark string) {
	p.lastID++
	p.write(encode(p.version, p.capabilities, p.lastID, method, params, meta...))
	return fmt.Sprintf(`"id":%d,`, p.lastID)
}

func (p *peer) request(method, params string, meta ...string) string {
	p.t.Helper()
	return p.await(p.begin(method, params, meta...))
}

func (p *peer) call(tool string) string {
	p.t.Helper()
	return p.request("tools/call", `"name":"`+tool+`","arguments":{}`)
}

// await returns the first line that holds text, and that has not been returned before.
func (p *peer) await(text string) string {
	p.t.Helper()
	for i, line := range p.passed {
		if strings.Contains(line, text) {
			p.passed = append(p.passed[:i], p.passed[i+1:]...)
			return line
		}
	}
	for timeout := time.After(patience); ; {
		select {
		case line, open := <-p.lines:
			if !open {
				p.t.Fatalf("the output ended with no %s in:\n%s", text, p.passed)
			}
			if strings.Contains(line, text) {
				return line
			}
			p.passed = append(p.passed, line)
		case <-timeout:
			p.t.Fatalf("no %s in:\n%s", text, p.passed)
		}
	}
}

// rest returns, once all is quiet, the lines that nothing has awaited.
func (p *peer) rest() string {
	time.Sleep(time.Second)
	for len(p.lines) > 0 {
		p.passed = append(p.passed, <-p.lines)
	}
	rest := strings.Join(p.passed, "")
	p.passed = nil
	return rest
}

// callAnswering calls a tool, and answers one elicitation as the peer's era does.
func (p *peer) callAnswering(params, answer string) (question, response string) {
	p.t.Helper()
	mark := p.begin("tools/call", params)
	question = p.await("elicitation/create")
	var asked struct {
		ID     json.RawMessage
		Result struct{ RequestState string }
	}
	must(p.t, json.Unmarshal([]byte(question), &asked))
	if p.version == modern {
		again := fmt.Sprintf(`%s,"requestState":%q,"inputResponses":{"question":%s}`,
			params, asked.Result.RequestState, answer)
		return question, p.request("tools/call", again)
	}
	p.write(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, asked.ID, answer))
	return question, p.await(mark)
}
