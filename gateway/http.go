package gateway

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"mime"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/debugpage"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const (
	// conversationHeader, or the last part of a path after conversationPath, names a modern client's conversation.
	conversationHeader = "Mcpkeep-Conversation"
	conversationPath   = "/conversation/"

	// maxOpenRequests bounds the HTTP requests, streams included, that are being served at once.
	maxOpenRequests = 4096
	// bodyWait bounds the reading of a request's body.
	bodyWait = 2 * time.Minute
)

// Handler serves Streamable HTTP, at whatever path it is given, and starts the servers.
//
// Unless a server's entry says `instance: shared`, each legacy client's session gets an instance of its own.
// So does each name that modern clients give, in the header Mcpkeep-Conversation or in a path that ends in
// /conversation/NAME. The modern clients that give none share one.
//
// Each request must have token as its bearer token. With an empty token, only requests that come to a
// loopback address are served. The Host header must be loopback, the address that the request came to, or
// one of hosts, and an Origin header must name that same host. No header of a client's reaches a server.
func (g *Gateway) Handler(token string, hosts ...string) http.Handler {
	_, _ = g.startForHTTP() // the first request tries again, and is told of the error
	return debugpage.OnlyHosts(&endpoint{g: g, token: token, slots: make(chan struct{}, maxOpenRequests)}, hosts...)
}

type endpoint struct {
	g        *Gateway
	token    string
	slots    chan struct{}
	sessions sessionTable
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
	hasSession := r.Header.Get(jsonrpc.SessionHeader) != ""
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
	m, refusal := readMessage(body)
	u, err := e.g.startForHTTP()
	version := r.Header.Get(jsonrpc.VersionHeader)
	switch {
	case err != nil:
		writeJSON(w, http.StatusServiceUnavailable, jsonrpc.EncodeResponse(m.ID, nil, notRun("%v", err)))
	case refusal != nil:
		writeJSON(w, http.StatusBadRequest, jsonrpc.EncodeResponse(m.ID, nil, refusal))
	case m.modern || version == jsonrpc.ModernVersion:
		e.postModern(w, r, u, m)
	case m.Method == jsonrpc.Initialize && m.isRequest():
		e.open(w, r, u, m)
	case version != "" && !jsonrpc.IsLegacy(version):
		writeJSON(w, http.StatusBadRequest, jsonrpc.EncodeResponse(m.ID, nil, unsupportedVersion(version)))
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
func (e *endpoint) postModern(w http.ResponseWriter, r *http.Request, u *upstream, m *message) {
	if !m.isRequest() {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	name, refusal := conversationName(r)
	if version := m.version(); version != "" && r.Header.Get(jsonrpc.VersionHeader) != version {
		refusal = jsonrpc.HeaderMismatch(jsonrpc.VersionHeader)
	}
	if refusal = cmp.Or(refusal, checkModern(m)); refusal != nil {
		writeJSON(w, http.StatusBadRequest, jsonrpc.EncodeResponse(m.ID, nil, refusal))
		return
	}
	talk := u.anonymous
	if name != "" {
		s := e.openSession(w, u, sessionKey{name: name})
		if s == nil {
			return
		}
		defer e.sessions.release(s)
		talk = s.conversationFor(u, m)
	}
	var schema json.RawMessage
	if m.Method == jsonrpc.CallTool {
		schema = talk.summarizeTools().mirrored[m.params.Text("name")]
	}
	if refusal := jsonrpc.CheckRouting(r.Header, m.Method, m.Params, schema); refusal != nil {
		writeJSON(w, http.StatusBadRequest, jsonrpc.EncodeResponse(m.ID, nil, refusal))
		return
	}
	c := newClient(e.g, func(*client, introduction) (*conversation, error) { return talk, nil }, func([]byte) {})
	defer c.close()
	stop := context.AfterFunc(r.Context(), c.close)
	defer stop()
	serveMessage(w, r, c, m)
}

// conversationName returns the name that a request gives, or "".
func conversationName(r *http.Request) (string, *jsonrpc.Error) {
	_, inPath, _ := strings.Cut(r.URL.Path, conversationPath)
	inPath, inHeader := strings.TrimSuffix(inPath, "/"), r.Header.Get(conversationHeader)
	name := cmp.Or(inPath, inHeader)
	switch {
	case inHeader != "" && inHeader != name:
		return "", jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "the path and the header %s name different conversations", conversationHeader)
	case len(name) > longestName:
		return "", jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, "a conversation's name can have at most %d bytes", longestName)
	}
	return name, nil
}

// open begins a legacy session.
func (e *endpoint) open(w http.ResponseWriter, r *http.Request, u *upstream, m *message) {
	s := e.openSession(w, u, sessionKey{id: rand.Text()})
	if s == nil {
		return
	}
	defer e.sessions.release(s)
	w.Header().Set(jsonrpc.SessionHeader, s.key.id)
	serveMessage(w, r, s.client, m)
}

// openSession returns nil if it has had to refuse the request.
func (e *endpoint) openSession(w http.ResponseWriter, u *upstream, key sessionKey) *session {
	s := e.sessions.open(u, key)
	if s == nil {
		reject(w, http.StatusServiceUnavailable, "the limit of %d sessions are in use already", maxSessions)
	}
	return s
}

func (e *endpoint) withSession(w http.ResponseWriter, r *http.Request, serve func(*session)) {
	id := r.Header.Get(jsonrpc.SessionHeader)
	if id == "" {
		reject(w, http.StatusBadRequest, "the request has no %s header: send initialize first", jsonrpc.SessionHeader)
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
		writeJSON(w, statusOf(m, refusal), jsonrpc.EncodeResponse(m.ID, nil, refusal))
		return
	}
	replied := make(chan reply, 1)
	if !c.g.jobs.start(func() { replied <- x.run() }) {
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
	writeJSON(w, status, jsonrpc.EncodeResponse(nil, nil, jsonrpc.Errorf(jsonrpc.CodeInvalidRequest, format, args...)))
}
