package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

// The same work goes through our client and through the SDK's, each to a server of the SDK's. What the
// servers saw and what the callers got must be equal, but for these differences, which are intended.
// Each rewrites both sides' record of a message. One that comes out empty is left out.
var intendedDifferences = []struct{ why, pattern, instead string }{
	{"request ids are each client's own", `"(id|requestId)":\d+`, `"$1":N`},
	{"we make the progress token, since a connection may be shared", `"progressToken":"[^"]*"`, `"progressToken":T`},
	{"we always send params, since some servers cannot do without", `,"params":\{\}`, ``},
	{"the reason for a cancellation is not the host's error, which may hold a secret", `"reason":"[^"]*"`, `"reason":R`},
	{"we ask for the log level of the host's logger, in the legacy era", `.*"method":"logging/setLevel".*`, ``},
	{"and in the modern era", `"io.modelcontextprotocol/logLevel":"debug",`, ``},
	{"we ping before server/discover, which brings some HTTP servers down", `^POST .*Mcp-Method=ping .*`, ``},
	{"on modern HTTP, closing the stream is the cancellation", `^POST .*=2026-07-28 .*"notifications/cancelled".*`, ``},
}

// A witness is a server of the SDK's, and a record of every message that reaches it.
type witness struct {
	*mcp.Server
	hanging chan struct{}
	closing atomic.Bool

	mu   sync.Mutex
	seen []string
}

func (w *witness) note(headers string, body []byte) {
	var message any
	_ = json.Unmarshal(body, &message) // a GET has none
	sorted, _ := json.Marshal(message)
	line := headers + string(sorted)
	for _, difference := range intendedDifferences {
		line = regexp.MustCompile(difference.pattern).ReplaceAllString(line, difference.instead)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// One more difference: we check the connection after a call was given up, so a keepalive counts once.
	isKeepalive := strings.Contains(line, `"method":"ping"`) || strings.Contains(line, `"method":"server/discover"`)
	isRepeat := isKeepalive && slices.Contains(w.seen, line)
	// A client that closes may cancel its open subscription, but that races with the end of its stream.
	isFarewell := w.closing.Load() && strings.Contains(line, `"method":"notifications/cancelled"`)
	if line != "" && !isRepeat && !isFarewell {
		w.seen = append(w.seen, line)
	}
}

func (w *witness) record() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(slices.Values(w.seen))
}

// Write takes the messages of a stream, each of which is written in one piece.
func (w *witness) Write(line []byte) (int, error) {
	w.note("", line)
	return len(line), nil
}

func (w *witness) overPipe(t *testing.T) mcp.Transport {
	ours, theirs := net.Pipe()
	reader := struct {
		io.Reader
		io.Closer
	}{io.TeeReader(theirs, w), theirs}
	_, err := w.Connect(context.Background(), &mcp.IOTransport{Reader: reader, Writer: theirs}, nil)
	equal(t, "connecting", err, nil)
	return &mcp.IOTransport{Reader: ours, Writer: ours}
}

func (w *witness) overHTTP(t *testing.T, modern bool) (url string) {
	options := &mcp.StreamableHTTPOptions{Stateless: modern, PropagateRequestCancellation: true}
	if !modern {
		options.EventStore = mcp.NewMemoryEventStore(nil)
	}
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return w.Server }, options)
	return serve(t, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		headers := r.Method + " "
		for _, name := range slices.Sorted(maps.Keys(r.Header)) {
			value := r.Header.Get(name)
			if name == "Mcp-Session-Id" || name == "Last-Event-Id" {
				value = "random"
			}
			if name != "Content-Length" {
				headers += fmt.Sprintf("%s=%s ", name, value)
			}
		}
		w.note(headers, body)
		handler.ServeHTTP(rw, r)
	})).URL
}

const (
	everyKindOfContent = `{"_meta":{"k":1},"content":[{"type":"text","text":"é<\n","annotations":{"priority":0.5}},` +
		`{"type":"image","data":"aGk=","mimeType":"image/png"},{"type":"audio","data":"aGk=","mimeType":"audio/wav"},` +
		`{"type":"resource_link","uri":"a:b","name":"b","size":2},{"type":"resource","resource":{"uri":"a:b","text":"t"}},` +
		`{"type":"resource","resource":{"uri":"a:c","blob":"aGk="}}],"structuredContent":{"n":9007199254740993}}`
	formWithDefaults = `{"type":"object","properties":{"name":{"type":"string"},"age":{"type":"integer","default":30}}}`
	mirroredSchema   = `{"type":"object","properties":{"text":{"type":"string","x-mcp-header":"Region"},` +
		`"size":{"type":"integer","x-mcp-header":"Size"},"id":{"type":"string","x-mcp-header":"Absent"}}}`
)

type toolFunc = func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error)

func saying(value any) (*mcp.CallToolResult, error) {
	text, err := json.Marshal(value)
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: string(text)}}}, err
}

// asking puts one question in each round, and ends with the last answer.
func asking(questions ...mcp.InputRequest) toolFunc {
	return func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		state := req.Params.RequestState
		if len(state) == len(questions) {
			return saying(req.Params.InputResponses)
		}
		next := mcp.InputRequestMap{"q": questions[len(state)]}
		return &mcp.CallToolResult{InputRequests: next, RequestState: state + "+"}, nil
	}
}

func newWitness(modern bool) *witness {
	const pageSize = 5
	server := mcp.NewServer(&mcp.Implementation{Name: "sdk", Version: "1"}, &mcp.ServerOptions{PageSize: pageSize})
	w := &witness{Server: server, hanging: make(chan struct{})}
	form := &mcp.ElicitParams{Message: "Who?", RequestedSchema: json.RawMessage(formWithDefaults)}
	prompt := &mcp.CreateMessageWithToolsParams{MaxTokens: 9, Messages: []*mcp.SamplingMessageV2{
		{Role: "user", Content: []mcp.Content{&mcp.TextContent{Text: "Hello"}}},
	}}
	tools := map[string]toolFunc{
		"elicit": asking(form), "sample": asking(prompt), "roots": asking(&mcp.ListRootsParams{}),
		"content": func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			result := &mcp.CallToolResult{}
			return result, json.Unmarshal([]byte(everyKindOfContent), result)
		},
		"is_error": func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{IsError: true}, nil
		},
		"rpc_error": func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "no", Data: json.RawMessage(`[1]`)}
		},
		"progress": func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			notice := &mcp.ProgressNotificationParams{
				ProgressToken: req.Params.GetProgressToken(), Progress: 1, Total: 2, Message: "half",
			}
			return saying(req.Session.NotifyProgress(ctx, notice))
		},
		"hang": func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			w.hanging <- struct{}{}
			<-ctx.Done()
			w.note("the tool was cancelled ", nil)
			return nil, ctx.Err()
		},
	}
	if modern {
		tools["rounds"] = asking(form, prompt, &mcp.ListRootsParams{})
	} else {
		tools["ping"] = func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return saying(req.Session.Ping(ctx, nil))
		}
		tools["resume"] = func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if req.Extra != nil && req.Extra.CloseSSEStream != nil {
				req.Extra.CloseSSEStream(mcp.CloseSSEStreamArgs{RetryAfter: time.Millisecond})
			}
			return saying("resumed")
		}
	}
	for name, run := range tools {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)}, run)
	}
	server.AddTool(&mcp.Tool{Name: "mirror", InputSchema: json.RawMessage(mirroredSchema)}, tools["is_error"])
	server.AddResource(&mcp.Resource{URI: "test://é", Name: "note"},
		func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
			return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: "a note"}}}, nil
		})
	server.AddPrompt(&mcp.Prompt{Name: "greet"},
		func(context.Context, *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
			message := &mcp.PromptMessage{Role: "user", Content: &mcp.TextContent{Text: "Hi"}}
			return &mcp.GetPromptResult{Messages: []*mcp.PromptMessage{message}}, nil
		})
	return w
}

// A contender is one of the two clients, connected, with its tools listed.
type contender struct {
	tools []string
	call  func(ctx context.Context, tool string, arguments any) (*mcp.CallToolResult, error)
	// session lends the SDK's session for every other request.
	session func(use func(context.Context, *mcp.ClientSession) error) error
	close   func()
}

// A differentialHost answers both clients' questions alike, and keeps what it is told.
type differentialHost struct {
	mu  sync.Mutex
	got []string
}

func (h *differentialHost) keep(what string, value any) {
	encoded, err := json.Marshal(value)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.got = append(h.got, fmt.Sprintf("%s: %s %v", what, encoded, err))
}

func (h *differentialHost) record() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Sorted(slices.Values(h.got))
}

func (h *differentialHost) elicit(params *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	h.keep("elicit", params)
	return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": "Ada"}}, nil
}

func (h *differentialHost) sample(params *mcp.CreateMessageWithToolsParams) (*mcp.CreateMessageWithToolsResult, error) {
	h.keep("sample", params)
	content := []mcp.Content{&mcp.TextContent{Text: "Hi"}}
	return &mcp.CreateMessageWithToolsResult{Role: "assistant", Model: "m", Content: content}, nil
}

func (h *differentialHost) progress(p *mcp.ProgressNotificationParams) {
	h.keep("notice", []any{p.Progress, p.Total, p.Message})
}

var (
	differentialClient = &mcp.Implementation{Name: "host", Version: "1"}
	differentialRoot   = &mcp.Root{URI: "file:///work"}
)

func ourContender(t *testing.T, h *differentialHost, w *witness, modern, overHTTP bool) contender {
	entry := config.Server{Transport: config.Custom, Roots: []string{differentialRoot.URI}}
	if overHTTP {
		entry.Transport, entry.URL = "", w.overHTTP(t, modern)
	} else if !modern {
		entry.Protocol = config.Legacy
	}
	f := startAll(t, &config.Config{Servers: servers{"s": entry}}, func(o *mcpkeep.Options) {
		o.Client = differentialClient
		o.Transport = func(context.Context, string) (mcp.Transport, error) { return w.overPipe(t), nil }
		o.Elicit = func(_ context.Context, _ string, p *mcp.ElicitParams) (*mcp.ElicitResult, error) { return h.elicit(p) }
		o.Sample = func(_ context.Context, r mcpkeep.SamplingRequest) (*mcp.CreateMessageWithToolsResult, error) {
			return h.sample(r.Params)
		}
	}).ready()
	c := contender{close: f.close}
	for _, tool := range f.Tools() {
		if w.offers(tool.RemoteName) {
			c.tools = append(c.tools, tool.RemoteName)
		}
	}
	c.call = func(ctx context.Context, tool string, arguments any) (*mcp.CallToolResult, error) {
		options := []mcpkeep.CallOption{mcpkeep.WithMeta(mcp.Meta{"trace": "1"})}
		if tool == "progress" {
			options = append(options, mcpkeep.WithProgress(h.progress))
		}
		return f.CallRemote(ctx, "s", tool, arguments, options...)
	}
	c.session = func(use func(context.Context, *mcp.ClientSession) error) error { return f.Do(t.Context(), "s", use) }
	return c
}

// offers tells the server's tools from those that a supervisor adds for its resources and prompts.
func (*witness) offers(tool string) bool {
	return !strings.Contains(tool, "resource") && !strings.Contains(tool, "prompt")
}

func theirContender(t *testing.T, h *differentialHost, w *witness, modern, overHTTP bool) contender {
	client := mcp.NewClient(differentialClient, &mcp.ClientOptions{
		Capabilities: &mcp.ClientCapabilities{
			RootsV2: &mcp.RootCapabilities{ListChanged: true},
			Elicitation: &mcp.ElicitationCapabilities{
				Form: &mcp.FormElicitationCapabilities{}, URL: &mcp.URLElicitationCapabilities{},
			},
		},
		ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return h.elicit(r.Params)
		},
		CreateMessageWithToolsHandler: func(
			_ context.Context, r *mcp.CreateMessageWithToolsRequest,
		) (*mcp.CreateMessageWithToolsResult, error) {
			return h.sample(r.Params)
		},
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
			h.progress(r.Params)
		},
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) {},
	})
	client.AddRoots(differentialRoot)
	var link mcp.Transport
	options := &mcp.ClientSessionOptions{}
	if overHTTP {
		link = &mcp.StreamableClientTransport{Endpoint: w.overHTTP(t, modern)}
	} else {
		link, options.ProtocolVersion = w.overPipe(t), versionOf(modern)
	}
	session, err := client.Connect(t.Context(), link, options)
	must(t, err)
	c := contender{close: func() { _ = session.Close() }}
	t.Cleanup(c.close)
	for tool, err := range session.Tools(t.Context(), nil) {
		must(t, err)
		c.tools = append(c.tools, tool.Name)
	}
	c.call = func(ctx context.Context, tool string, arguments any) (*mcp.CallToolResult, error) {
		params := &mcp.CallToolParams{Name: tool, Arguments: arguments, Meta: mcp.Meta{"trace": "1"}}
		if tool == "progress" {
			params.SetProgressToken("theirs")
		}
		return session.CallTool(ctx, params)
	}
	c.session = func(use func(context.Context, *mcp.ClientSession) error) error { return use(t.Context(), session) }
	return c
}

// work calls every tool, and makes each other kind of request.
func (c contender) work(t *testing.T, h *differentialHost, w *witness, modern bool) {
	keep := func(what string, result any, err error) {
		refusal, _ := errors.AsType[*jsonrpc.Error](err)
		h.keep(what, []any{result, refusal, err != nil, errors.Is(err, context.Canceled)})
	}
	for _, tool := range c.tools {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		if tool == "hang" {
			go func() {
				<-w.hanging
				cancel()
			}()
		}
		result, err := c.call(ctx, tool, args{Text: " Zürich", Size: 7})
		cancel()
		keep(tool, result, err)
	}
	must(t, c.session(func(ctx context.Context, session *mcp.ClientSession) error {
		hello := session.InitializeResult()
		h.keep("hello", []any{hello.ProtocolVersion, hello.Capabilities, hello.ServerInfo, hello.Instructions})
		resources, err := session.ListResources(ctx, nil)
		keep("resources", resources, err)
		resource, err := session.ReadResource(ctx, &mcp.ReadResourceParams{URI: "test://é"})
		keep("resource", resource, err)
		prompts, err := session.ListPrompts(ctx, nil)
		keep("prompts", prompts, err)
		prompt, err := session.GetPrompt(ctx, &mcp.GetPromptParams{Name: "greet"})
		keep("prompt", prompt, err)
		if modern {
			return nil
		}
		return session.Ping(ctx, nil)
	}))
	eventually(t, "the cancellation and the progress", func() bool {
		seen := fmt.Sprint(w.record())
		needsNoNotice := modern && strings.Contains(seen, "POST ")
		isCancelled := (needsNoNotice || strings.Contains(seen, "notifications/cancelled")) &&
			strings.Contains(seen, "was cancelled")
		return isCancelled && strings.Contains(fmt.Sprint(h.record()), "half")
	})
}

// unmatched returns the lines of a record that the other has fewer of.
func unmatched(record, other []string) string {
	record = slices.Clone(record)
	for _, line := range other {
		if at := slices.Index(record, line); at >= 0 {
			record = slices.Delete(record, at, at+1)
		}
	}
	return strings.Join(record, "\n")
}

func TestOurClientDoesWhatTheSDKsDoes(t *testing.T) {
	type connect func(t *testing.T, h *differentialHost, w *witness, modern, overHTTP bool) contender
	bothEras(t, func(t *testing.T, modern bool) {
		for name, overHTTP := range map[string]bool{"http": true, "stream": false} {
			t.Run(name, func(t *testing.T) {
				run := func(connect connect) []string {
					h, w := &differentialHost{}, newWitness(modern)
					c := connect(t, h, w, modern, overHTTP)
					c.work(t, h, w, modern)
					w.closing.Store(true)
					c.close()
					return append(w.record(), h.record()...)
				}
				ours, theirs := run(ourContender), run(theirContender)
				if !slices.Equal(ours, theirs) {
					t.Errorf("only ours:\n%s\nonly the SDK's:\n%s", unmatched(ours, theirs), unmatched(theirs, ours))
				}
				contains(t, fmt.Sprint(ours), `\"age\":30`, "file:///work", "9007199254740993")
			})
		}
	})
}

func versionOf(modern bool) string {
	if modern {
		return modernVersion
	}
	return legacyVersion
}
