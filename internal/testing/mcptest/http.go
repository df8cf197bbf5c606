package mcptest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
)

// Interceptor may answer a request in the server's place. method is the JSON-RPC method of a POST.
type Interceptor func(w http.ResponseWriter, r *http.Request, method string) (answered bool)

// Handler serves a Server over Streamable HTTP, and over the older SSE transport at /sse.
type Handler struct {
	*Server
	// Stream answers each request with an event stream and not with JSON.
	Stream bool
	// LostSession is the status for an unknown session: 404, or 400 as some servers have it.
	LostSession int

	mu        sync.Mutex
	sessions  map[string]*peer // nil for a Streamable HTTP one
	intercept Interceptor
}

// NewHandler returns a handler that follows script.
func NewHandler(script Script) *Handler {
	return &Handler{Server: New(script), LostSession: http.StatusNotFound, sessions: map[string]*peer{}}
}

// Intercept sets the interceptor. Nil removes it.
func (h *Handler) Intercept(i Interceptor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.intercept = i
}

// ForgetSessions acts as a restart that the client's sockets survive.
func (h *Handler) ForgetSessions() {
	h.mu.Lock()
	defer h.mu.Unlock()
	clear(h.sessions)
}

func (h *Handler) newSession(p *peer) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	id := rand.Text()
	h.sessions[id] = p
	return id
}

// peekMessage leaves the body for others to read.
func peekMessage(r *http.Request) (m message) {
	body, _ := io.ReadAll(r.Body)
	_ = json.Unmarshal(body, &m)
	r.Body = io.NopCloser(bytes.NewReader(body))
	return m
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m := peekMessage(r)
	h.mu.Lock()
	intercept := h.intercept
	stream, known := h.sessions[r.Header.Get("Mcp-Session-Id")+r.URL.Query().Get("session")]
	h.mu.Unlock()
	stateless := m.Method == "server/discover" || r.Header.Get("Mcp-Protocol-Version") == "2026-07-28"
	switch {
	case stateless && m.Method == "ping": // that era has none, and a handshake asks only to be told so
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":"no such method"}}`, m.ID, methodNotFound)
	case intercept != nil && intercept(w, r, m.Method):
	case r.URL.Path == "/sse" && r.Method != http.MethodGet:
		w.WriteHeader(http.StatusMethodNotAllowed)
	case r.URL.Path == "/sse":
		h.exchange(w, r, true, func(p *peer, write func(string)) {
			defer h.subscribe(p)()
			write("event: endpoint\ndata: /message?session=" + h.newSession(p) + "\n\n")
			<-p.gone
		})
	case !known && !stateless && m.Method != "initialize":
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(h.LostSession)
		fmt.Fprint(w, `{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"no valid session"}}`)
	case stream != nil:
		w.WriteHeader(http.StatusAccepted)
		go h.handle(stream, m)
	case r.Method == http.MethodGet:
		h.note("GET")
		h.exchange(w, r, true, func(p *peer, write func(string)) {
			defer h.subscribe(p)()
			write(": open\n\n")
			<-p.gone
		})
	case m.ID == nil || m.Method == "":
		h.note(strings.TrimSpace(m.Method + " " + r.Method))
		w.WriteHeader(http.StatusAccepted)
	default:
		if m.Method == "initialize" {
			w.Header().Set("Mcp-Session-Id", h.newSession(nil))
		}
		h.exchange(w, r, h.Stream || m.Method == "subscriptions/listen", func(p *peer, _ func(string)) {
			h.handle(p, m)
			if h.current().On[m.Method] == Ignore {
				<-p.gone
			}
		})
	}
}

// exchange runs serve with a peer that writes to the response. If it dies, the socket is cut.
func (h *Handler) exchange(w http.ResponseWriter, r *http.Request, stream bool, serve func(p *peer, write func(string))) {
	ctx, die := context.WithCancel(r.Context())
	var writing sync.Mutex
	write := func(text string) {
		writing.Lock()
		defer writing.Unlock()
		if ctx.Err() == nil {
			_, _ = io.WriteString(w, text)
			if stream {
				_ = http.NewResponseController(w).Flush()
			}
		}
	}
	format, contentType := "%s", "application/json"
	if stream {
		format, contentType = "event: message\ndata: %s\n\n", "text/event-stream"
	}
	w.Header().Set("Content-Type", contentType)
	serve(
		&peer{
			gone:   ctx.Done(),
			die:    die,
			deafen: func() {},
			send:   func(line []byte) { write(fmt.Sprintf(format, line)) },
		},
		write,
	)
	writing.Lock()
	defer writing.Unlock()
	died := ctx.Err() != nil
	die()
	if died {
		panic(http.ErrAbortHandler)
	}
}
