package conformance_test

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
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

type condition int32

const (
	healthy condition = iota
	down
	frozen
	flapping
	flappingOnTheProbeToo
	stalling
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
	recycled  bool // the entry has a lifetime
	// unaccounted is the connections that were made, each a spawn for a real child, less those that the table knew of.
	unaccounted atomic.Int64
	// restartsDue is the edits that need a restart, less the restarts.
	restartsDue atomic.Int64

	sockets chan net.Conn
	closed  chan struct{}
	server  *http.Server
	client  *http.Client // nil for the in-memory transport
}

func newSimServer(r *rand.Rand) *simServer {
	s := &simServer{sockets: make(chan net.Conn), closed: make(chan struct{})}
	s.Handler = mcptest.NewHandler(mcptest.Script{Modern: r.IntN(2) == 0})
	s.entry = config.Server{Transport: config.Custom, Timeout: 20 * time.Second, MaxConcurrentCalls: 1 + 7*r.IntN(2)}
	s.recycled = r.IntN(4) == 0
	if s.recycled {
		s.entry.IdleTimeout, s.entry.MaxLifetime = 20*time.Second, simLifetime
	}
	s.Stream = r.IntN(2) == 0
	if r.IntN(2) == 0 {
		s.LostSession = http.StatusBadRequest
	}
	if r.IntN(2) == 0 {
		s.Intercept(s.refuse)
		s.server = &http.Server{Handler: mcptest.Elaborate(s.Handler)}
		s.client = &http.Client{Transport: &http.Transport{DialContext: s.dialSocket}}
		go func() { _ = s.server.Serve(pipeListener{s}) }()
	}
	return s
}

func (s *simServer) is(c condition) bool { return s.condition.Load() == int32(c) }

func (s *simServer) dial() (mcp.Transport, error) {
	s.unaccounted.Add(1)
	switch {
	case s.client != nil:
		return &mcp.StreamableClientTransport{Endpoint: "http://simulated.invalid/mcp", HTTPClient: s.client}, nil
	case s.is(down):
		return nil, errors.New("down")
	case s.is(unauthorized):
		return nil, &fault.Error{Class: fault.AuthFailed, Cause: "unauthorized"}
	}
	return s.ElaborateInMemory(), nil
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
	if c := condition(r.IntN(int(conditions) + 5)); c < conditions {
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
		script.On = reactions[c]
	})
}

var reactions = map[condition]map[string]mcptest.Reaction{
	frozen: {
		"server/discover": mcptest.Ignore, "initialize": mcptest.Ignore, "ping": mcptest.Ignore,
		"tools/list": mcptest.Ignore, "tools/call": mcptest.Ignore,
	},
	flapping:              {"tools/list": mcptest.Exit, "ping": mcptest.Exit},
	flappingOnTheProbeToo: {"tools/list": mcptest.Exit, "ping": mcptest.Exit, "server/discover": mcptest.Exit},
	stalling:              {"tools/call": mcptest.Ignore},
}

func (s *simServer) close() {
	close(s.closed)
	if s.server != nil {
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
