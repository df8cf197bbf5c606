package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/gateway"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/keeptest"
)

const initialize = `{"jsonrpc":"2.0","id":1,"method":"initialize",` +
	`"params":{"protocolVersion":"2025-11-25","capabilities":{}}}`

var shared = config.Server{Instance: config.Shared}

// A site is a gateway on a loopback port.
type site struct {
	*httptest.Server
	path string
	t    *testing.T
}

func listen(t *testing.T, g *gateway.Gateway, token string) site {
	server := httptest.NewServer(g.Handler(token, "gateway.test"))
	t.Cleanup(server.Close)
	return site{Server: server, t: t}
}

type answer struct {
	status        int
	session, body string
}

// send takes headers as "Name: value".
func (s site) send(method, body string, headers ...string) answer {
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.URL+s.path, strings.NewReader(body))
	must(s.t, err)
	request.Header.Set("Content-Type", "application/json")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host")
	response, err := s.Client().Do(request)
	must(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(s.t, err)
	return answer{response.StatusCode, "Mcp-Session-Id: " + response.Header.Get("Mcp-Session-Id"), string(text)}
}

func (s site) post(body string, headers ...string) answer {
	return s.send(http.MethodPost, body, headers...)
}

func (s site) connect(version, name string) *mcp.ClientSession {
	client := mcp.NewClient(&mcp.Implementation{Name: "editor"}, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": name}}, nil
		},
	})
	transport := &mcp.StreamableClientTransport{Endpoint: s.URL, HTTPClient: s.Client()}
	session, err := client.Connect(s.t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: version})
	must(s.t, err)
	s.t.Cleanup(func() { _ = session.Close() })
	return session
}

func textOf(t *testing.T, session *mcp.ClientSession, tool string) string {
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool})
	if err != nil {
		return err.Error()
	}
	var text string
	for _, block := range result.Content {
		text += block.(*mcp.TextContent).Text
	}
	return text
}

func TestWhatHTTPRefuses(t *testing.T) {
	s := listen(t, standIn(t, config.Server{}, keeptest.New(nil).Transport), "sesame")
	const token, version = "Authorization: Bearer sesame", "Mcp-Protocol-Version: " + modern
	list := encode(modern, "{}", 1, "tools/list", "")
	for name, c := range map[string]struct {
		status  int
		body    string
		headers []string
	}{
		"nothing wrong":     {200, initialize, []string{token}},
		"an allowed host":   {200, initialize, []string{token, "Host: gateway.test", "Origin: https://gateway.test"}},
		"no token":          {401, initialize, nil},
		"a wrong token":     {401, initialize, []string{token + "x"}},
		"another host":      {403, initialize, []string{token, "Host: other.test"}},
		"another origin":    {403, initialize, []string{token, "Origin: http://localhost:1"}},
		"an opaque origin":  {403, initialize, []string{token, "Origin: null"}},
		"a form":            {415, initialize, []string{token, "Content-Type: text/plain"}},
		"too large":         {413, strings.Repeat(" ", 64<<20) + initialize, []string{token}},
		"not JSON":          {400, "{", []string{token}},
		"no session":        {400, encode(legacy, "", 1, "ping", ""), []string{token}},
		"an ended session":  {404, encode(legacy, "", 1, "ping", ""), []string{token, "Mcp-Session-Id: old"}},
		"modern":            {200, list, []string{token, version, "Mcp-Method: tools/list"}},
		"a lying header":    {400, list, []string{token, version, "Mcp-Method: ping"}},
		"no version header": {400, list, []string{token, "Mcp-Method: tools/list"}},
	} {
		if got := s.post(c.body, c.headers...); got.status != c.status {
			t.Errorf("%s: %d, want %d: %s", name, got.status, c.status, got.body)
		}
	}
}

func TestWithNoTokenOnlyLoopbackIsServed(t *testing.T) {
	handler := standIn(t, config.Server{}, keeptest.New(nil).Transport).Handler("")
	recorder := httptest.NewRecorder() // whose request came to no loopback address
	handler.ServeHTTP(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "http://localhost/", nil))
	if recorder.Code != http.StatusForbidden {
		t.Errorf("%d %s", recorder.Code, recorder.Body)
	}
}

func TestAClientsHeadersAndHandshakeStayWithTheGateway(t *testing.T) {
	var mu sync.Mutex
	var seen strings.Builder
	handler := mcptest.NewHandler(mcptest.Script{})
	remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		fmt.Fprintln(&seen, r.Header)
		mu.Unlock()
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(remote.Close)
	entry := config.Server{Instance: config.Shared, URL: remote.URL, Headers: map[string]string{"X-Key": "the-entrys-own"}}
	s := listen(t, standIn(t, entry, nil), "sesame")
	for range 3 {
		headers := []string{"Authorization: Bearer sesame", "Cookie: crumb"}
		headers = append(headers, s.post(initialize, headers...).session)
		call := encode(legacy, "", 2, "tools/call", `"name":"echo","arguments":{"text":"hi"}`)
		contains(t, s.post(call, headers...).body, "hi")
	}
	mu.Lock()
	defer mu.Unlock()
	contains(t, seen.String(), "the-entrys-own")
	lacks(t, seen.String(), "sesame", "crumb")
	if got := handler.Count("initialize"); got != 1 {
		t.Errorf("the server was initialized %d times", got)
	}
}

func TestIDsAndProgressTokensOfTwoClientsDoNotCollide(t *testing.T) {
	server := keeptest.New(nil)
	var both sync.WaitGroup
	both.Add(2)
	addTool(server, "work", func(ctx context.Context, r *mcp.CallToolRequest) string {
		both.Done()
		both.Wait()
		progress := &mcp.ProgressNotificationParams{
			ProgressToken: r.Params.GetProgressToken(), Message: "at " + string(r.Params.Arguments),
		}
		_ = r.Session.NotifyProgress(ctx, progress)
		return "done " + string(r.Params.Arguments)
	})
	s := listen(t, standIn(t, config.Server{Instance: config.Shared, ParallelCalls: true}, server.Transport), "")
	var clients sync.WaitGroup
	for own, other := range map[string]string{"one": "two", "two": "one"} {
		session := s.post(initialize).session
		clients.Go(func() {
			params := `"name":"work","arguments":{"` + own + `-work":1}`
			body := s.post(encode(legacy, "", 7, "tools/call", params, `"progressToken":7`), session).body
			contains(t, body, `"progressToken":7`, `at {\"`+own, `"id":7`, `done {\"`+own)
			lacks(t, body, other+"-work")
		})
	}
	clients.Wait()
}

func TestAQuestionGoesToItsOwnClientOrToNone(t *testing.T) {
	for _, version := range []string{legacy, modern} {
		t.Run(version, func(t *testing.T) {
			server := keeptest.New(nil)
			addQuestion(server, func() {})
			begun, finish := make(chan struct{}), make(chan struct{})
			addTool(server, "wait", func(context.Context, *mcp.CallToolRequest) string {
				close(begun)
				<-finish
				return "waited"
			})
			s := listen(t, backends{"s": {config.Server{Instance: config.Shared, ParallelCalls: true}, server.Transport}}.start(t, ""), "")
			ada, bob := s.connect(version, "Ada"), s.connect(version, "Bob")
			contains(t, textOf(t, ada, "s__ask"), "hello Ada")
			// Nothing shows that a modern client's second call is the same person's.
			contains(t, textOf(t, ada, "s__ask"), map[string]string{legacy: "hello Ada", modern: "several users"}[version])

			waited := make(chan string)
			go func() { waited <- textOf(t, ada, "s__wait") }()
			<-begun
			contains(t, textOf(t, bob, "s__ask"), "refused", "several users")
			close(finish)
			contains(t, <-waited, "waited")
		})
	}
}

func TestASharedLegacyServerGetsNoClientsRoots(t *testing.T) {
	server := keeptest.New(nil)
	addTool(server, "pry", func(ctx context.Context, r *mcp.CallToolRequest) string {
		_, err := r.Session.ListRoots(ctx, nil)
		return fmt.Sprint(err)
	})
	s := listen(t, backends{"s": {shared, server.Transport}}.start(t, ""), "")
	contains(t, textOf(t, s.connect(legacy, ""), "s__pry"), "does not support roots")
}

func TestEachHTTPClientIsToldOfLostState(t *testing.T) {
	server := keeptest.New(nil)
	server.AddTextTool("ok", "fine")
	addTool(server, "crash", func(context.Context, *mcp.CallToolRequest) string {
		server.Crash()
		return ""
	})
	s := listen(t, backends{"s": {shared, server.Transport}}.start(t, ""), "")
	clients := []*mcp.ClientSession{s.connect(legacy, ""), s.connect(legacy, ""), s.connect(modern, "")}
	for _, client := range clients {
		lacks(t, textOf(t, client, "s__ok"), "restarted")
	}
	contains(t, textOf(t, clients[0], "s__crash"), "may have run")
	for _, client := range clients {
		contains(t, textOf(t, client, "s__ok"), "fine", "restarted")
		lacks(t, textOf(t, client, "s__ok"), "restarted")
	}
}

func TestATaskIsItsOwnClientsAlone(t *testing.T) {
	server, dial := scripted(mcptest.Script{})
	_, other := scripted(mcptest.Script{})
	s := listen(t, backends{"a": {dial: other}, "b": {shared, dial}}.start(t, ""), "")
	owner, stranger := s.post(initialize).session, s.post(initialize).session
	const task = `{"task":{"taskId":"t1","status":"working",` + taskTimes + `}}`
	contains(t, s.post(encode(legacy, "", 2, "tools/call", rawResult("b__echo", task)+`,"task":{}`), owner).body, task)
	get := encode(legacy, "", 3, "tasks/get", `"taskId":"t1"`)
	contains(t, s.post(get, stranger).body, "unknown task")
	lacks(t, s.post(get, owner).body, "unknown task")
	if got := server.Count("tasks/get"); got != 1 {
		t.Errorf("the task's server was asked %d times", got)
	}
}

func TestANewSessionTakesThePlaceOfTheLongestUnused(t *testing.T) {
	s := listen(t, standIn(t, config.Server{}, keeptest.New(nil).Transport), "")
	ping := func(session string) int { return s.post(encode(legacy, "", 2, "ping", ""), session).status }
	used, unused := s.post(initialize).session, s.post(initialize).session
	for range 1022 {
		s.post(initialize)
	}
	ping(used)
	s.post(initialize)
	if ping(used) != http.StatusOK || ping(unused) != http.StatusNotFound {
		t.Errorf("the used one gets %d, and the unused one %d", ping(used), ping(unused))
	}
	s.send(http.MethodDelete, "", used)
	if got := ping(used); got != http.StatusNotFound {
		t.Errorf("a deleted session gets %d", got)
	}
}
