package conformance

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/transport"
)

type condition int32

const (
	healthy condition = iota
	down
	frozen
	flapping
	unauthorized
	overloaded
	throttling
	conditions
)

// A simServer is reached in memory, or by real HTTP over in-memory pipes.
type simServer struct {
	*mcptest.Handler
	entry     config.Server
	condition atomic.Int32
	// allowed is the connections that the table's dials account for, less those made.
	allowed atomic.Int64

	sockets chan net.Conn
	closed  chan struct{}
	server  *http.Server
	client  *http.Client // nil for the in-memory transport
}

func newSimServer(r *rand.Rand) *simServer {
	s := &simServer{Handler: mcptest.NewHandler(mcptest.Script{Modern: r.IntN(2) == 0}), sockets: make(chan net.Conn), closed: make(chan struct{})}
	s.entry = config.Server{Transport: config.Custom, Timeout: 20 * time.Second, MaxConcurrentCalls: 1 + 7*r.IntN(2)}
	if r.IntN(4) == 0 {
		s.entry.IdleTimeout, s.entry.MaxLifetime = 20*time.Second, 90*time.Second
	}
	if s.Stream = r.IntN(2) == 0; r.IntN(2) == 0 {
		s.LostSession = http.StatusBadRequest
	}
	if r.IntN(2) == 0 {
		s.Intercept(s.refuse)
		s.server = &http.Server{Handler: s.Handler}
		s.client = &http.Client{Transport: &http.Transport{DialContext: s.dialSocket}}
		go func() { _ = s.server.Serve(pipeListener{s}) }()
	}
	return s
}

func (s *simServer) is(c condition) bool { return s.condition.Load() == int32(c) }

func (s *simServer) dial() (mcp.Transport, error) {
	switch s.allowed.Add(-1); {
	case s.client != nil:
		return &mcp.StreamableClientTransport{Endpoint: "http://simulated.invalid/mcp", HTTPClient: s.client}, nil
	case s.is(down):
		return nil, errors.New("down")
	case s.is(unauthorized):
		return nil, &transport.Error{Class: transport.ClassAuthFailed, Cause: "unauthorized"}
	}
	return s.InMemory(), nil
}

func (s *simServer) dialSocket(ctx context.Context, _, _ string) (net.Conn, error) {
	if s.is(down) {
		return nil, syscall.ECONNREFUSED
	}
	client, server := net.Pipe()
	select {
	case s.sockets <- server:
		return client, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-s.closed:
		return nil, syscall.ECONNREFUSED
	}
}

func (s *simServer) refuse(w http.ResponseWriter, _ *http.Request, _ string) bool {
	switch {
	case s.is(down):
		panic(http.ErrAbortHandler)
	case s.is(unauthorized):
		w.WriteHeader(http.StatusUnauthorized)
	case s.is(overloaded):
		w.WriteHeader(http.StatusServiceUnavailable)
	case s.is(throttling):
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(http.StatusTooManyRequests)
	default:
		return false
	}
	return true
}

func (s *simServer) misbehave(r *rand.Rand) {
	if c := condition(r.IntN(int(conditions) + 4)); c < conditions {
		s.set(c)
	} else {
		s.set(healthy)
	}
	if s.is(down) || r.IntN(3) == 0 {
		s.ForgetSessions()
		s.Kill()
	}
}

func (s *simServer) set(c condition) {
	s.condition.Store(int32(c))
	s.Edit(func(script *mcptest.Script) {
		script.On = map[string]mcptest.Reaction{}
		for _, method := range []string{"server/discover", "initialize", "ping", "tools/list", "tools/call"} {
			if c == frozen {
				script.On[method] = mcptest.Ignore
			} else if c == flapping && (method == "tools/list" || method == "ping") {
				script.On[method] = mcptest.Exit
			}
		}
	})
}

func (s *simServer) close() {
	if close(s.closed); s.server != nil {
		_ = s.server.Close()
		s.client.CloseIdleConnections()
	}
}

type pipeListener struct{ *simServer }

func (l pipeListener) Accept() (net.Conn, error) {
	select {
	case socket := <-l.sockets:
		return socket, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (pipeListener) Close() error   { return nil }
func (pipeListener) Addr() net.Addr { return &net.UnixAddr{} }
