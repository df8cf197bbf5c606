package gateway_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/gateway"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/keeptest"
	"github.com/mcpkeep/mcpkeep/states"
)

// copies returns a dialer that starts a new copy of a server each time. Its tool "who" says which copy it is,
// and what it was told of its client.
func copies(setUp func(*keeptest.Server)) dialer {
	var count atomic.Int32
	return func(ctx context.Context, name string) (mcp.Transport, error) {
		number := count.Add(1)
		server := keeptest.New(nil)
		addTool(server, "who", func(_ context.Context, r *mcp.CallToolRequest) string {
			told, _ := json.Marshal(r.Session.InitializeParams())
			return fmt.Sprintf("copy %d, told %s", number, told)
		})
		if setUp != nil {
			setUp(server)
		}
		return server.Transport(ctx, name)
	}
}

func copyOf(t *testing.T, session *mcp.ClientSession) string {
	number, _, _ := strings.Cut(textOf(t, session, "who"), ",")
	return number
}

// awaitInstances waits until the gateway has that many, with the main one.
func awaitInstances(t *testing.T, g *gateway.Gateway, count int) {
	t.Helper()
	transitions := g.Supervisor().Transitions(t.Context())
	for len(g.Supervisor().Status()) != count {
		select {
		case <-transitions:
		case <-time.After(time.Minute):
			t.Fatalf("want %d instances, and there are %+v", count, g.Supervisor().Status())
		}
	}
}

func TestEachSessionHasAnInstanceFromItsFirstCallToItsEnd(t *testing.T) {
	g := standIn(t, config.Server{}, copies(nil))
	s := listen(t, g, "")
	ada, bob := s.connect(legacy, ""), s.connect(legacy, "")
	for _, session := range []*mcp.ClientSession{ada, bob} {
		tools, err := session.ListTools(t.Context(), nil)
		must(t, err)
		contains(t, tools.Tools[0].Name, "who")
		_, _ = session.ListPrompts(t.Context(), nil)
		must(t, session.SetLoggingLevel(t.Context(), &mcp.SetLoggingLevelParams{Level: "debug"}))
	}
	awaitInstances(t, g, 1)
	for range 2 {
		contains(t, copyOf(t, ada), "copy 2")
		contains(t, copyOf(t, bob), "copy 3")
	}
	contains(t, g.Supervisor().Status()[1].Label(), "s@editor-")
	must(t, ada.Close())
	awaitInstances(t, g, 2)
	contains(t, copyOf(t, bob), "copy 3")
}

func TestAnInstanceIsToldOfItsOwnClient(t *testing.T) {
	// Like many, this server asks for its roots as it starts, and not in a call.
	dial := func(ctx context.Context, name string) (mcp.Transport, error) {
		var roots atomic.Value
		server := keeptest.New(mcp.NewServer(&mcp.Implementation{Name: "files"}, &mcp.ServerOptions{
			InitializedHandler: func(ctx context.Context, r *mcp.InitializedRequest) {
				go func() {
					if listed, err := r.Session.ListRoots(context.WithoutCancel(ctx), nil); err == nil {
						roots.Store(listed.Roots[0].URI)
					}
				}()
			},
		}))
		addTool(server, "who", func(_ context.Context, r *mcp.CallToolRequest) string {
			told := r.Session.InitializeParams()
			return fmt.Sprint(told.ClientInfo.Name, " in ", roots.Load(), ", sampling ", told.Capabilities.Sampling != nil)
		})
		return server.Transport(ctx, name)
	}
	s := listen(t, standIn(t, config.Server{}, dial), "")
	for name, hasStream := range map[string]bool{"ada": true, "bob": false} {
		client := mcp.NewClient(&mcp.Implementation{Name: name}, nil)
		client.AddRoots(&mcp.Root{URI: "file:///" + name})
		transport := &mcp.StreamableClientTransport{Endpoint: s.URL, HTTPClient: s.Client(), DisableStandaloneSSE: !hasStream}
		session, err := client.Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: legacy})
		must(t, err)
		contains(t, textOf(t, session, "who"), name+" in file:///"+name+", sampling false")
		must(t, session.Close())
	}
}

func TestAModernClientHasItsOwnInstanceIfItNamesAConversation(t *testing.T) {
	g := standIn(t, config.Server{}, copies(nil))
	s := listen(t, g, "")
	must(t, g.Supervisor().WaitReady(t.Context())) // so that the main instance is the first copy
	call := func(path string, headers ...string) answer {
		at := s
		at.path = path
		headers = append(headers, "Mcp-Protocol-Version: "+modern, "Mcp-Method: tools/call", "Mcp-Name: who")
		return at.post(encode(modern, "{}", 1, "tools/call", `"name":"who"`), headers...)
	}
	contains(t, call("").body, "copy 2")
	contains(t, call("").body, "copy 2")
	contains(t, call("/conversation/left").body, "copy 3")
	contains(t, call("", "Mcpkeep-Conversation: right").body, "copy 4")
	contains(t, call("", "Mcpkeep-Conversation: left").body, "copy 3")
	contains(t, call("/conversation/left", "Mcpkeep-Conversation: right").body, "different conversations")
	contains(t, call("/conversation/"+strings.Repeat("x", 257)).body, "at most 256 bytes")
	if got := s.send(http.MethodDelete, "", "Mcp-Session-Id: left"); got.status != http.StatusNotFound {
		t.Errorf("a name passes for a session: %+v", got)
	}
}

func TestOneSessionsCallDoesNotKeepAnothersQuestionFromIt(t *testing.T) {
	begun, finish := make(chan struct{}), make(chan struct{})
	s := listen(t, standIn(t, config.Server{}, copies(func(server *keeptest.Server) {
		addQuestion(server, func() {})
		addTool(server, "wait", func(context.Context, *mcp.CallToolRequest) string {
			close(begun)
			<-finish
			return "waited"
		})
	})), "")
	ada, bob := s.connect(legacy, "Ada"), s.connect(legacy, "Bob")
	waited := make(chan string)
	go func() { waited <- textOf(t, ada, "wait") }()
	<-begun
	contains(t, textOf(t, bob, "ask"), "hello Bob")
	close(finish)
	contains(t, <-waited, "waited")
}

func TestASessionSeesNothingThatAnothersInstanceLists(t *testing.T) {
	s := listen(t, backends{"s": {dial: copies(func(server *keeptest.Server) {
		server.AddResource(&mcp.Resource{Name: "public", URI: "doc:public"}, nil)
		addTool(server, "open", func(context.Context, *mcp.CallToolRequest) string {
			server.AddTextTool("secret", "found")
			server.AddResource(&mcp.Resource{Name: "secret", URI: "doc:secret"}, nil)
			return "opened"
		})
	})}}.start(t, ""), "")
	told := make(chan struct{}, 16)
	client := mcp.NewClient(&mcp.Implementation{Name: "ada"}, &mcp.ClientOptions{
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { told <- struct{}{} },
	})
	transport := &mcp.StreamableClientTransport{Endpoint: s.URL, HTTPClient: s.Client()}
	ada, err := client.Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: legacy})
	must(t, err)
	defer func() { must(t, ada.Close()) }()
	bob := s.post(initialize).session
	listedTo := func(session string) string {
		return s.post(encode(legacy, "", 2, "tools/list", ""), session).body + s.post(encode(legacy, "", 3, "resources/list", ""), session).body
	}
	contains(t, textOf(t, ada, "s__open"), "opened")
	<-told
	contains(t, textOf(t, ada, "s__secret"), "found")
	contains(t, listedTo("Mcp-Session-Id: "+ada.ID()), "s__secret", "doc:secret")
	contains(t, listedTo(bob), "doc:public")
	lacks(t, listedTo(bob), "secret")
}

func TestTwoInstancesMayUseOneTaskID(t *testing.T) {
	_, dial := scripted(mcptest.Script{})
	s := listen(t, backends{"s": {dial: dial}}.start(t, ""), "")
	sessions := []string{s.post(initialize).session, s.post(initialize).session}
	const task = `{"task":{"taskId":"t1","status":"working",` + taskTimes + `}}`
	for _, session := range sessions {
		contains(t, s.post(encode(legacy, "", 2, "tools/call", rawResult("s__echo", task)+`,"task":{}`), session).body, task)
	}
	for _, session := range sessions {
		lacks(t, s.post(encode(legacy, "", 3, "tasks/get", `"taskId":"t1"`), session).body, "unknown task")
	}
}

func TestAClientPastTheLimitOfInstancesIsToldWhy(t *testing.T) {
	g := standIn(t, config.Server{MaxInstances: 1}, copies(nil))
	s := listen(t, g, "")
	first, second := s.connect(legacy, ""), s.connect(legacy, "")
	contains(t, copyOf(t, first), "copy 2")
	contains(t, textOf(t, second, "who"), "limit of 1 instances", "max_instances")
	transitions := g.Supervisor().Transitions(t.Context())
	must(t, first.Close())
	for (<-transitions).To != states.Stopped {
		continue
	}
	contains(t, copyOf(t, second), "copy 3")
}

func TestASharedServerRunsOnceForBothEras(t *testing.T) {
	s := listen(t, standIn(t, shared, copies(nil)), "")
	for _, version := range []string{legacy, modern, legacy} {
		contains(t, copyOf(t, s.connect(version, "")), "copy 1")
	}
}
