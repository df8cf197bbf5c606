package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// pipeCommand makes this program a child that joins its stdin and stdout to a socket of the test's,
// so that a test decides each byte that a real stdio server writes.
const pipeCommand = "pipe-to-test"

func init() {
	if len(os.Args) != 3 || os.Args[1] != pipeCommand {
		return
	}
	conn, err := net.Dial("tcp", os.Args[2]) //nolint:noctx // a child has no context
	if err != nil {
		os.Exit(1)
	}
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		os.Exit(0)
	}()
	outputs := [2]*os.File{os.Stdout, os.Stderr}
	for buffer := make([]byte, 64<<10); err == nil; {
		var n int
		n, err = conn.Read(buffer)
		for i, part := range bytes.Split(buffer[:n], []byte(switchOutput)) {
			if i > 0 {
				slices.Reverse(outputs[:])
			}
			_, _ = outputs[0].Write(part)
		}
	}
	os.Exit(0)
}

const switchOutput = "\x0e"

// toStderr is the part of a reply that a piped child writes to its stderr.
func toStderr(text string) string { return switchOutput + text + switchOutput }

// pipedChild returns an entry whose child is served by a function of the test's.
func pipedChild(t *testing.T, serve func(net.Conn)) config.Server {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				serve(conn)
				_ = conn.Close()
			}()
		}
	}()
	self, err := os.Executable()
	must(t, err)
	return config.Server{
		Command: self, Args: []string{pipeCommand, listener.Addr().String()},
		Env: map[string]string{"GORACE": "atexit_sleep_ms=0"},
	}
}

// The ways in which an oddServer can be reached.
const (
	viaStdio  = "stdio"
	viaJSON   = "http_json"
	viaEvents = "http_events"
	viaSSE    = "sse"
)

var everyWay = []string{viaStdio, viaJSON, viaEvents, viaSSE}

// A heard is a message as an oddServer got it.
type heard struct {
	ID     json.RawMessage
	Method string
	Params struct {
		ProtocolVersion, Name string
		Arguments             struct{ Text string }
	}
	raw []byte
}

// An oddServer is a legacy server whose replies a test writes out, with $ID for the request's id.
// Its tool "write" replies with its argument text, and "echo" is a sound tool.
type oddServer struct {
	// habit returns a reply, or "" for the proper one. intercept may answer an HTTP request itself.
	habit     func(heard) string
	intercept func(w http.ResponseWriter, r *http.Request, m heard) (answered bool)
	// unasked takes messages for the SSE stream, or the notification stream.
	unasked chan string

	mu    sync.Mutex
	heard []heard
}

func newOddServer() *oddServer { return &oddServer{unasked: make(chan string, 64)} }

// replying has the server answer one method with a fixed reply.
func (s *oddServer) replying(method, reply string) *oddServer {
	s.habit = func(m heard) string {
		if m.Method == method {
			return reply
		}
		return ""
	}
	return s
}

func resultReply(result string) string { return `{"jsonrpc":"2.0","id":$ID,"result":` + result + `}` }
func errorReply(failure string) string { return `{"jsonrpc":"2.0","id":$ID,"error":` + failure + `}` }

func welcomeReply(version, capabilities string) string {
	const format = `{"protocolVersion":%q,"capabilities":%s,"serverInfo":{"name":"odd","version":"1"}}`
	return resultReply(fmt.Sprintf(format, version, capabilities))
}

const (
	saysHi   = `{"content":[{"type":"text","text":"hi"}]}`
	oddTools = `{"tools":[{"name":"echo","inputSchema":{"type":"object"}},` +
		`{"name":"write","inputSchema":{"type":"object"}}]}`
)

func hear(raw []byte) heard {
	m := heard{raw: raw}
	_ = json.Unmarshal(raw, &m) // a GET has no body
	return m
}

// reply notes a message, and returns "" if it needs no reply.
func (s *oddServer) reply(m heard) string {
	s.mu.Lock()
	s.heard = append(s.heard, m)
	s.mu.Unlock()
	reply := ""
	if s.habit != nil {
		reply = s.habit(m)
	}
	if reply == "" {
		reply = properReply(m)
	}
	return strings.ReplaceAll(reply, "$ID", string(m.ID))
}

func properReply(m heard) string {
	switch {
	case m.ID == nil || m.Method == "":
		return ""
	case m.Method == "initialize":
		return welcomeReply(m.Params.ProtocolVersion, `{"tools":{"listChanged":true}}`)
	case m.Method == "ping":
		return resultReply(`{}`)
	case m.Method == "tools/list":
		return resultReply(oddTools)
	case m.Method == "tools/call" && m.Params.Name == "write":
		return m.Params.Arguments.Text
	case m.Method == "tools/call":
		return resultReply(saysHi)
	}
	return errorReply(`{"code":-32601,"message":"no such method"}`)
}

// got returns the messages of a method, or the calls of a tool.
func (s *oddServer) got(name string) []heard {
	s.mu.Lock()
	defer s.mu.Unlock()
	isOther := func(m heard) bool { return m.Method != name && m.Params.Name != name }
	return slices.DeleteFunc(slices.Clone(s.heard), isOther)
}

// entry starts serving, and returns the entry that leads there.
func (s *oddServer) entry(t *testing.T, way string) config.Server {
	switch way {
	case viaStdio:
		return pipedChild(t, s.serveLines)
	case viaSSE:
		return config.Server{URL: serve(t, s).URL + "/sse", Transport: config.SSE}
	}
	return config.Server{URL: serve(t, s).URL + "/" + way}
}

// serveLines ends a reply with a newline, unless it has a header. There $LENGTH stands for the body's
// length in bytes, and $CHARACTERS for what JavaScript would take for that.
func (s *oddServer) serveLines(conn net.Conn) {
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		reply := s.reply(hear(bytes.Clone(lines.Bytes())))
		if _, body, isFramed := strings.Cut(reply, "\r\n\r\n"); isFramed {
			bytes, characters := strconv.Itoa(len(body)), strconv.Itoa(len([]rune(body)))
			reply = strings.NewReplacer("$LENGTH", bytes, "$CHARACTERS", characters).Replace(reply)
		} else if reply != "" {
			reply += "\n"
		}
		_, _ = io.WriteString(conn, reply)
	}
}

func sendEvents(w http.ResponseWriter, events string) {
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = io.WriteString(w, events)
	_ = http.NewResponseController(w).Flush()
}

func eventOf(message string) string {
	return "event: message\ndata: " + strings.ReplaceAll(message, "\n", "\ndata: ") + "\n\n"
}

func sendJSON(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
}

// stream sends its opening, and then the unasked messages until the client leaves.
func (s *oddServer) stream(w http.ResponseWriter, r *http.Request, opening string) {
	sendEvents(w, opening)
	for {
		select {
		case message := <-s.unasked:
			sendEvents(w, eventOf(message))
		case <-r.Context().Done():
			return
		}
	}
}

func (s *oddServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	m := hear(body)
	if m.Method == "initialize" {
		w.Header().Set("Mcp-Session-Id", "session")
	}
	switch {
	case s.intercept != nil && s.intercept(w, r, m):
	case m.Method == "ping" && r.Header.Get("Mcp-Protocol-Version") == modernVersion:
		w.WriteHeader(http.StatusBadRequest)
	case r.Method == http.MethodGet && r.URL.Path == "/sse":
		s.stream(w, r, "event: endpoint\ndata: /message\n\n")
	case r.Method == http.MethodGet:
		s.stream(w, r, ": open\n\n")
	default:
		s.answerPost(w, r, m)
	}
}

func (s *oddServer) answerPost(w http.ResponseWriter, r *http.Request, m heard) {
	reply := s.reply(m)
	switch {
	case reply == "":
		w.WriteHeader(http.StatusAccepted)
	case r.URL.Path == "/message":
		s.unasked <- reply
		w.WriteHeader(http.StatusAccepted)
	case r.URL.Path == "/"+viaEvents:
		sendEvents(w, eventOf(reply))
		if m.Params.Name == "write" { // so that only what the event says can end the call
			<-r.Context().Done()
		}
	default:
		sendJSON(w, http.StatusOK, reply)
	}
}

// overEach runs a test once for each way of reaching a server.
func overEach(t *testing.T, name string, ways []string, test func(t *testing.T, way string)) {
	for _, way := range ways {
		t.Run(name+"/"+way, func(t *testing.T) {
			t.Parallel()
			test(t, way)
		})
	}
}

// works checks that the first connection serves a call, and that exactly these deviations were noted.
func (f *fixture) works(tolerated jsonrpc.Deviations) {
	f.t.Helper()
	equal(f.t, "the next call", f.ready().text("echo", nil), "hi")
	status := f.status()
	equal(f.t, "dials", status.Dials, 1)
	equal(f.t, "tolerated", strings.Join(status.Tolerated, "; "), strings.Join(tolerated.Describe(), "; "))
}
