package gateway

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"io"
	"mime"
	"net"
	"net/http"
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
// one of hosts, and an Origin header must name that same host, or be one of [Options.AllowOrigins].
// No header of a client's reaches a server.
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
	case !e.admitOrigin(w, r):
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
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(sideWait)) // as in readBody
		full := jsonrpc.Errorf(jsonrpc.CodeInternalError, "the limit of %d requests are open already", maxOpenRequests)
		writeJSON(w, http.StatusServiceUnavailable, jsonrpc.EncodeResponse(skimID(r.Body), nil, full))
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
	version, hasSession := r.Header.Get(jsonrpc.VersionHeader), r.Header.Get(jsonrpc.SessionHeader) != ""
	end, admitted := e.g.work.begin(m, refusal != nil)
	if !admitted {
		status := http.StatusServiceUnavailable
		if hasSession { // some clients end a session over any other status, and its calls under way with it
			status = http.StatusOK
		}
		writeJSON(w, status, m.refusedWith(notRun("%v", errDraining)))
		return
	}
	defer end()
	u, err := e.g.startForHTTP()
	switch {
	case err != nil:
		writeJSON(w, http.StatusServiceUnavailable, m.refusedWith(notRun("%v", err)))
	case refusal != nil && hasSession:
		e.withSession(w, r, func(s *session) { serveBatchOrRefuse(w, r, s.client, body, m.refusedWith(refusal)) })
	case refusal != nil:
		writeJSON(w, http.StatusBadRequest, m.refusedWith(refusal))
	case m.modern || version == jsonrpc.ModernVersion && !hasSession: // a session's own version counts over a slip in the header
		e.postModern(w, r, u, m)
	case m.Method == jsonrpc.Initialize && m.isRequest():
		e.open(w, r, u, m)
	case version != "" && version != jsonrpc.ModernVersion && !jsonrpc.IsLegacy(version):
		writeJSON(w, http.StatusBadRequest, m.refusedWith(unsupportedVersion(version)))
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
	if _, err := body.ReadFrom(io.LimitReader(r.Body, maxMessageBytes+1)); err != nil {
		reject(w, http.StatusBadRequest, "the body could not be read")
		return nil, false
	}
	if body.Len() > maxMessageBytes {
		m, refusal := readOverlong(skimID(io.MultiReader(body, r.Body)), false)
		writeJSON(w, http.StatusRequestEntityTooLarge, m.refusedWith(refusal))
		return nil, false
	}
	_ = control.SetReadDeadline(time.Time{})
	return body.Bytes(), true
}

// skimID returns the id of a request that will not be read, if its edges show one. It keeps nothing else.
func skimID(body io.Reader) json.RawMessage {
	const edgeBytes, mostBytes = 512, 4 * maxMessageBytes
	body = io.LimitReader(body, mostBytes)
	var head, tail []byte
	chunk := make([]byte, 32<<10)
	for err := error(nil); err == nil; {
		var n int
		if n, err = io.ReadFull(body, chunk); head == nil {
			head = bytes.Clone(chunk[:min(n, edgeBytes)])
		}
		tail = append(tail, chunk[max(n-edgeBytes, 0):n]...)
		tail = tail[max(len(tail)-edgeBytes, 0):]
	}
	if id, isResponse := jsonrpc.IDAtEdges(head, tail); !isResponse {
		return id
	}
	return nil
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
		writeJSON(w, http.StatusBadRequest, m.refusedWith(refusal))
		return
	}
	talk := u.anonymous
	c := newClient(e.g, func(*client, introduction) (*conversation, error) { return talk, nil }, func([]byte) {})
	defer c.close()
	if name == "" {
		c.stranger, c.socket = talk.strangerOf(m), r.RemoteAddr
		c.allowance = &c.stranger.allowance
	} else {
		s := e.openSession(w, u, m, sessionKey{name: name})
		if s == nil {
			return
		}
		defer e.sessions.release(s)
		talk, c.allowance = s.conversationFor(u, m), s.client.allowance
	}
	var schema json.RawMessage
	if m.Method == jsonrpc.CallTool {
		schema = talk.summarizeTools().mirrored[m.params.Text("name")]
	}
	if refusal := jsonrpc.CheckRouting(r.Header, m.Method, m.Params, schema); refusal != nil {
		writeJSON(w, http.StatusBadRequest, m.refusedWith(refusal))
		return
	}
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
	s := e.openSession(w, u, m, sessionKey{id: rand.Text()})
	if s == nil {
		return
	}
	defer e.sessions.release(s)
	w.Header().Set(jsonrpc.SessionHeader, s.key.id)
	serveMessage(w, r, s.client, m)
}

// openSession returns nil if it has had to refuse the request.
func (e *endpoint) openSession(w http.ResponseWriter, u *upstream, m *message, key sessionKey) *session {
	s := e.sessions.open(u, key)
	if s == nil {
		writeJSON(w, http.StatusServiceUnavailable, m.refusedWith(notRun("the limit of %d sessions are in use already", maxSessions)))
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
		writeJSON(w, statusOf(m, refusal), m.refusedWith(refusal))
		return
	}
	out.serve(r.Context(), m, x.run)
}

// serveBatchOrRefuse takes a body that is not one message.
func serveBatchOrRefuse(w http.ResponseWriter, r *http.Request, c *client, body, refusal []byte) {
	if !c.takesBatch(body) {
		writeJSON(w, http.StatusBadRequest, refusal)
		return
	}
	out := newResponse(w, c)
	defer close(out.gone)
	if run := c.beginBatch(body, out.send); run != nil {
		out.serve(r.Context(), &message{}, run)
	} else {
		w.WriteHeader(http.StatusAccepted)
	}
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
