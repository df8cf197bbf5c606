package gateway

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"mime"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/debugpage"
)

const (
	sessionHeader = "Mcp-Session-Id"
	versionHeader = "Mcp-Protocol-Version"
	// maxOpenRequests bounds the HTTP requests, streams included, that are being served at once.
	maxOpenRequests = 4096
	// bodyWait bounds the reading of a request's body.
	bodyWait = 2 * time.Minute
)

// Handler serves Streamable HTTP, at whatever path it is given, to clients that share the servers.
//
// Each request must have token as its bearer token. With an empty token, only requests that come to a
// loopback address are served. The Host header must be loopback, the address that the request came to, or
// one of hosts, and an Origin header must name that same host. No header of a client's reaches a server.
//
// Unless the gateway stands in for one server, Handler starts the servers.
func (g *Gateway) Handler(token string, hosts ...string) http.Handler {
	if !g.standsIn() {
		_, _ = g.sharedUpstream(config.Legacy) // the first request tries again, and is told of the error
	}
	return debugpage.OnlyHosts(&endpoint{g: g, token: token, slots: make(chan struct{}, maxOpenRequests)}, hosts...)
}

type endpoint struct {
	g        *Gateway
	token    string
	slots    chan struct{}
	sessions sessions
}

func (e *endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case !isSameOrigin(r):
		reject(w, http.StatusForbidden, "the Origin header names another site")
		return
	case e.token == "" && !cameToLoopback(r):
		reject(w, http.StatusForbidden, "a gateway with no token serves only loopback")
		return
	case e.token != "" && !hasToken(r, e.token):
		w.Header().Set("WWW-Authenticate", "Bearer")
		reject(w, http.StatusUnauthorized, "send the gateway's token in the header Authorization: Bearer TOKEN")
		return
	case e.g.life.Err() != nil:
		reject(w, http.StatusServiceUnavailable, "%v", errClosed)
		return
	}
	select {
	case e.slots <- struct{}{}:
		defer func() { <-e.slots }()
	default:
		reject(w, http.StatusServiceUnavailable, "the limit of %d requests are open already", maxOpenRequests)
		return
	}
	hasSession := r.Header.Get(sessionHeader) != ""
	switch {
	case r.Method == http.MethodPost:
		e.post(w, r)
	case r.Method == http.MethodGet && hasSession:
		e.withSession(w, r, func(s *session) { s.serveStream(w, r) })
	case r.Method == http.MethodDelete && hasSession:
		e.withSession(w, r, func(s *session) {
			e.sessions.remove(s)
			w.WriteHeader(http.StatusNoContent)
		})
	default:
		w.Header().Set("Allow", http.MethodPost)
		reject(w, http.StatusMethodNotAllowed, "this is an MCP endpoint: send it a POST")
	}
}

func isSameOrigin(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	parsed, err := url.Parse(origin)
	return origin == "" || err == nil && strings.EqualFold(parsed.Host, r.Host)
}

func cameToLoopback(r *http.Request) bool {
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return local != nil && local.IP.IsLoopback()
}

func hasToken(r *http.Request, token string) bool {
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, want := sha256.Sum256([]byte(strings.TrimSpace(given))), sha256.Sum256([]byte(token))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}

func (e *endpoint) post(w http.ResponseWriter, r *http.Request) {
	body, ok := readBody(w, r)
	if !ok {
		return
	}
	m, refusal := readMessage(body, &e.g.metadata)
	version := r.Header.Get(versionHeader)
	switch {
	case refusal != nil:
		writeJSON(w, http.StatusBadRequest, encodeResponse(m.ID, nil, refusal))
	case m.modern || version == modernVersion:
		e.postModern(w, r, m)
	case m.Method == "initialize" && m.isRequest():
		e.open(w, r, m)
	case version != "" && !isLegacyVersion(version):
		writeJSON(w, http.StatusBadRequest, encodeResponse(m.ID, nil, unsupportedVersion(version)))
	default:
		e.withSession(w, r, func(s *session) { serveMessage(w, r, s.client, m) })
	}
}

func readBody(w http.ResponseWriter, r *http.Request) (_ []byte, ok bool) {
	// A web page can send any other type without asking.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		reject(w, http.StatusUnsupportedMediaType, "the Content-Type must be application/json")
		return nil, false
	}
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(bodyWait)) // a writer with no deadlines is its host's business
	const trustedLength = 4 << 20
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), trustedLength)+bytes.MinRead))
	_, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, maxMessageBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		reject(w, http.StatusRequestEntityTooLarge, "%v", errTooLarge)
		return nil, false
	}
	if err != nil {
		reject(w, http.StatusBadRequest, "the body could not be read")
		return nil, false
	}
	_ = control.SetReadDeadline(time.Time{})
	return body.Bytes(), true
}

// postModern serves a request that has no session. Closing its connection cancels it.
func (e *endpoint) postModern(w http.ResponseWriter, r *http.Request, m *message) {
	if !m.isRequest() {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	if refusal := e.checkHeaders(r.Header, m); refusal != nil {
		writeJSON(w, http.StatusBadRequest, encodeResponse(m.ID, nil, refusal))
		return
	}
	c := newClient(e.g.life, e.g, func([]byte) {})
	defer c.end()
	stop := context.AfterFunc(r.Context(), c.end)
	defer stop()
	serveMessage(w, r, c, m)
}

// open begins a legacy session.
func (e *endpoint) open(w http.ResponseWriter, r *http.Request, m *message) {
	s := e.sessions.add(e.g)
	if s == nil {
		reject(w, http.StatusServiceUnavailable, "the limit of %d sessions are in use already", maxSessions)
		return
	}
	defer e.sessions.release(s)
	w.Header().Set(sessionHeader, s.id)
	serveMessage(w, r, s.client, m)
}

func (e *endpoint) withSession(w http.ResponseWriter, r *http.Request, serve func(*session)) {
	id := r.Header.Get(sessionHeader)
	if id == "" {
		reject(w, http.StatusBadRequest, "the request has no %s header: send initialize first", sessionHeader)
		return
	}
	s := e.sessions.acquire(id)
	if s == nil {
		reject(w, http.StatusNotFound, "the session has ended: send initialize again")
		return
	}
	defer e.sessions.release(s)
	serve(s)
}

func serveMessage(w http.ResponseWriter, r *http.Request, c *client, m *message) {
	if !m.isRequest() {
		c.receive(m)
		w.WriteHeader(http.StatusAccepted)
		return
	}
	out := newResponse(w, c)
	defer close(out.gone)
	x, refusal := c.begin(m, out.send, out.offer)
	if refusal != nil {
		writeJSON(w, statusOf(m, refusal), encodeResponse(m.ID, nil, refusal))
		return
	}
	replied := make(chan reply, 1)
	if !c.g.workers.start(func() { replied <- x.run() }) {
		reject(w, http.StatusServiceUnavailable, "%v", errClosed)
		return
	}
	out.serve(r.Context(), m, replied)
}

// statusOf returns the status that a response must have. In the legacy era, that is never an error.
func statusOf(m *message, refusal *jsonrpc.Error) int {
	if refusal == nil || !m.modern {
		return http.StatusOK
	}
	switch refusal.Code {
	case jsonrpc.CodeMethodNotFound:
		return http.StatusNotFound
	case jsonrpc.CodeInvalidParams, mcp.CodeMissingRequiredClientCapabilities, mcp.CodeUnsupportedProtocolVersion:
		return http.StatusBadRequest
	}
	return http.StatusOK
}

func reject(w http.ResponseWriter, status int, format string, args ...any) {
	writeJSON(w, status, encodeResponse(nil, nil, refuse(jsonrpc.CodeInvalidRequest, format, args...)))
}
