package gateway_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/gateway"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// A rawServer writes whatever JSON a test gives it. It has the tool "t", unless tools says otherwise.
type rawServer struct {
	isModern bool
	tools    string
	// reply returns a response's result, or its error after "error:", or "" for none at all.
	reply func(r *rawRequest) string

	mu     sync.Mutex
	conn   net.Conn
	dials  int
	isDown bool
	heard  []string
}

type rawRequest struct {
	ID     json.RawMessage
	Method string
	Params json.RawMessage
	// dial counts the server's connections, from 1.
	dial int
}

func (r *rawRequest) text(path ...string) string { return rawjson.TextAt(r.Params, path...) }

func (s *rawServer) dial(context.Context, string) (mcp.Transport, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isDown {
		return nil, errors.New("the plug is out")
	}
	ours, theirs := net.Pipe()
	s.conn, s.dials = theirs, s.dials+1
	go s.serve(theirs, s.dials)
	return &mcp.IOTransport{Reader: ours, Writer: ours}, nil
}

func (s *rawServer) serve(conn net.Conn, dial int) {
	for lines := bufio.NewReader(conn); ; {
		line, err := lines.ReadBytes('\n')
		r := &rawRequest{dial: dial}
		if err != nil || json.Unmarshal(line, r) != nil {
			return
		}
		s.mu.Lock()
		s.heard = append(s.heard, string(line))
		s.mu.Unlock()
		if r.ID == nil || r.Method == "" {
			continue
		}
		go func() {
			outcome := s.outcomeOf(r)
			if failure, failed := strings.CutPrefix(outcome, "error:"); failed {
				fmt.Fprintf(conn, `{"jsonrpc":"2.0","id":%s,"error":%s}`+"\n", r.ID, failure)
			} else if outcome != "" {
				fmt.Fprintf(conn, `{"jsonrpc":"2.0","id":%s,"result":%s}`+"\n", r.ID, outcome)
			}
		}()
	}
}

const noSuchMethod = `error:{"code":-32601,"message":"no such method"}`

func (s *rawServer) outcomeOf(r *rawRequest) string {
	const capabilities = `"capabilities":{"tools":{},"resources":{"subscribe":true},"prompts":{},"logging":{},"tasks":{}}`
	switch {
	case r.Method == "initialize" && !s.isModern:
		return `{"protocolVersion":"2025-11-25","serverInfo":{"name":"raw","version":"1"},` + capabilities + `}`
	case r.Method == "server/discover" && s.isModern:
		return `{"resultType":"complete","supportedVersions":["2026-07-28"],` + capabilities + `}`
	case r.Method == "initialize", r.Method == "server/discover":
		return noSuchMethod
	case r.Method == "tools/list" && s.tools != "":
		return `{"tools":[` + s.tools + `]}`
	case r.Method == "tools/list":
		return `{"tools":[{"name":"t","inputSchema":{"type":"object"}}]}`
	case r.Method == "ping", r.Method == "logging/setLevel", r.Method == "resources/subscribe", r.Method == "resources/unsubscribe":
		return `{}`
	}
	return s.reply(r)
}

// say writes a request or a notification on the latest connection.
func (s *rawServer) say(members string) {
	s.mu.Lock()
	conn := s.conn
	s.mu.Unlock()
	fmt.Fprintln(conn, `{"jsonrpc":"2.0",`+members+`}`)
}

func (s *rawServer) crash(staysDown bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isDown = staysDown
	_ = s.conn.Close()
}

// got returns the lines so far that hold the text.
func (s *rawServer) got(text string) (lines []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, line := range s.heard {
		if strings.Contains(line, text) {
			lines = append(lines, line)
		}
	}
	return lines
}

func always(outcome string) *rawServer {
	return &rawServer{reply: func(*rawRequest) string { return outcome }}
}

// A visitor is a client on HTTP that needs no socket, and so works in a bubble.
type visitor struct {
	t                              *testing.T
	handler                        http.Handler
	version, capabilities, address string
	header                         http.Header
}

func visit(t *testing.T, handler http.Handler, version, capabilities, address string) *visitor {
	v := &visitor{t, handler, version, capabilities, address, http.Header{
		"Authorization": {"Bearer key"}, "Content-Type": {"application/json"}, "Mcp-Protocol-Version": {version},
	}}
	if version != modern {
		hello := v.send(t.Context(), http.MethodPost,
			encode(version, "", 1, "initialize", `"protocolVersion":"`+version+`","capabilities":`+capabilities))
		v.header.Set("Mcp-Session-Id", hello.Header().Get("Mcp-Session-Id"))
		v.send(t.Context(), http.MethodPost, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	}
	return v
}

func handlerOf(g *gateway.Gateway) http.Handler { return g.Handler("key") }

func (v *visitor) send(ctx context.Context, verb, body string) *httptest.ResponseRecorder {
	request := httptest.NewRequestWithContext(ctx, verb, "http://localhost/", strings.NewReader(body))
	request.Header, request.RemoteAddr = v.header.Clone(), v.address
	if v.version == modern {
		params := rawjson.Get([]byte(body), "params")
		request.Header.Set("Mcp-Method", rawjson.TextAt([]byte(body), "method"))
		request.Header.Set("Mcp-Name", rawjson.TextAt(params, "name")+rawjson.TextAt(params, "taskId"))
	}
	response := httptest.NewRecorder()
	v.handler.ServeHTTP(response, request)
	return response
}

func (v *visitor) request(method, params string) string {
	return v.send(v.t.Context(), http.MethodPost, encode(v.version, v.capabilities, 2, method, params)).Body.String()
}

// stream opens a legacy session's, and returns a function that closes it and says what came.
func (v *visitor) stream() func() string {
	ctx, cancel := context.WithCancel(v.t.Context())
	body := make(chan string, 1)
	go func() { body <- v.send(ctx, http.MethodGet, "").Body.String() }()
	return func() string {
		time.Sleep(time.Second)
		cancel()
		return <-body
	}
}
