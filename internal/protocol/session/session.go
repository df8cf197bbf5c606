// Package session speaks MCP over one client, in either protocol era: the handshake, keepalives, the
// tool list, subscriptions and results. It reports what happened, and decides nothing about the lifecycle.
package session

import (
	"context"
	"encoding/json"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/child/activity"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/transport"
)

// Config is what one dial needs.
type Config struct {
	// Server has its defaults filled in.
	Server    config.Server
	Client    *mcp.Implementation
	Waits     *timing.Waits
	Auth      jsonrpc.Authorizer
	Inbound   *inbound.Handler
	Tolerated *jsonrpc.Tolerated
	Memory    *Memory
	FirstDial bool
	Dialler   Dialler
}

// Dialler is the world as a handshake needs it.
type Dialler interface {
	// Route resolves the entry for one more connection.
	Route(ctx context.Context, overSSE bool) (transport.Route, *fault.Error)
	// Opened is told of each connection, with the child's process id or 0.
	Opened(pid int)
	// Discarded is told of each that is closed again, with the error of closing it.
	Discarded(error)
	// Respawned is told before a second child is started.
	Respawned()
	// Stderr takes a child's. Probing is called as the probe leaves, and what it returns when that is over.
	Stderr() io.Writer
	Probing() (over func(ProbeOutcome))
	// Noise counts output that is not JSON-RPC.
	Noise()
}

// ProbeOutcome is what a server made of the probe, as far as that explains what it printed meanwhile.
type ProbeOutcome int

// The outcomes.
const (
	ProbeOther         ProbeOutcome = iota // it answered, or died
	ProbeDeclined                          // it refused or ignored the probe
	ProbeCalledInvalid                     // it refused the probe as malformed, which servers tend to log
)

// Events are what a live session reports. None of the methods may block.
type Events interface {
	Failed(*fault.Error)
	Doubt()
	Throttled(time.Duration)
	ToolsChanged()
	LateAnswer()
}

// Session is one connection whose handshake has succeeded. It is safe for concurrent use.
//
// Its only goroutines keep subscriptions open, and end with life. Until Serve it keeps what it would
// report, under mu, so that nothing is lost between the dial and the lifecycle.
type Session struct {
	*client.Client
	cfg   Config
	hello Hello

	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup

	lateAnswers atomic.Int64
	// hasUndeclaredTools is set once some have been listed. A list that fails is then no sign of none.
	hasUndeclaredTools atomic.Bool

	mu      sync.Mutex
	events  Events // nil before Serve and after Close
	failure *fault.Error
	changed bool // a notice has come since the last listing began
	// subscriptions holds, by URI, those that are open or being opened.
	subscriptions map[string]*subscription
}

// connect makes a session that has yet to shake hands.
func connect(ctx context.Context, route transport.Route, cfg Config) (*Session, *fault.Error) {
	s := &Session{cfg: cfg}
	s.life, s.end = context.WithCancel(context.Background())
	env := transport.Env{
		Waits: cfg.Waits, MaxMessage: cfg.Server.MaxMessageBytes,
		Stderr: cfg.Dialler.Stderr(), Auth: cfg.Auth, Tolerated: cfg.Tolerated,
		// A relay passes on what its client wrote, except where children often read in a code page.
		KeepsUTF8: cfg.Inbound.Relays() && runtime.GOOS != "windows",
	}
	var failure *fault.Error
	s.Client, failure = client.Open(ctx, route, client.Config{Env: env, Inbound: cfg.Inbound, Events: reporter{s}})
	if failure != nil {
		s.end()
		return nil, failure
	}
	return s, nil
}

// Hello is what the server said of itself.
func (s *Session) Hello() *Hello { return &s.hello }

// Serve starts reporting to events, beginning with what happened since the dial last looked.
func (s *Session) Serve(events Events) {
	s.mu.Lock()
	s.events = events
	failure, changed := s.failure, s.changed
	s.mu.Unlock()
	if failure != nil {
		events.Failed(failure)
	} else if changed {
		events.ToolsChanged()
	}
}

// PID returns the child's process id, or 0.
func (s *Session) PID() int {
	if child, ok := s.Carrier().(transport.Child); ok {
		return child.PID()
	}
	return 0
}

// SessionID returns the id of an HTTP session, or "".
func (s *Session) SessionID() string {
	if web, ok := s.Carrier().(*transport.Streamable); ok {
		return web.SessionID()
	}
	return ""
}

// Frozen reports whether the server is known to have been stopped by a signal, and so is not merely busy.
func (s *Session) Frozen() bool { return s.PID() != 0 && activity.Of(s.PID()).Stopped }

func (s *Session) unread() bool {
	child, ok := s.Carrier().(transport.Child)
	return ok && child.Unread()
}

// Answer answers one of the questions in a result, as it would a request of the server's.
func (s *Session) Answer(
	ctx context.Context, peer *inbound.Peer, method string, params json.RawMessage,
) (json.RawMessage, error) {
	result, refusal := s.cfg.Inbound.Answer(ctx, inbound.Origin{Peer: peer, Exact: true}, s.Pauses(), method, params)
	if refusal != nil {
		return nil, refusal
	}
	return result, nil
}

// Close ends the session and its connection.
func (s *Session) Close() error {
	s.mu.Lock()
	s.events = nil
	s.end()
	s.mu.Unlock()
	err := s.Client.Close()
	s.background.Wait()
	return err
}

// A reporter is the session as its client sees it.
type reporter struct{ *Session }

func (s *Session) tell(report func(Events)) {
	s.mu.Lock()
	events := s.events
	s.mu.Unlock()
	if events != nil {
		report(events)
	}
}

func (r reporter) Ended(failure *fault.Error) {
	r.mu.Lock()
	if r.failure == nil {
		r.failure = failure
	}
	r.mu.Unlock()
	r.tell(func(e Events) { e.Failed(failure) })
}

func (r reporter) ToolsChanged() {
	r.mu.Lock()
	r.changed = true
	r.mu.Unlock()
	r.tell(Events.ToolsChanged)
}

func (r reporter) Reopened() {
	r.ToolsChanged()
	for _, uri := range r.subscribed() {
		r.tellMissed(uri)
	}
}

func (r reporter) LateAnswer() {
	r.lateAnswers.Add(1)
	r.tell(Events.LateAnswer)
}

func (r reporter) Noise()                    { r.cfg.Dialler.Noise() }
func (r reporter) Doubt()                    { r.tell(Events.Doubt) }
func (r reporter) Throttled(d time.Duration) { r.tell(func(e Events) { e.Throttled(d) }) }

// Blocked has the carrier try the server with a ping, with and without the stream.
func (r reporter) Blocked() {
	r.Errand(func(ctx context.Context) {
		ctx, cancel := context.WithCancel(ctx)
		answered := make(chan struct{})
		go func() {
			defer close(answered)
			r.Send(ctx, client.Request{Method: methodPing, Uncancelled: true})
		}()
		r.Carrier().(*transport.Streamable).TestStream(answered)
		cancel()
		<-answered
	})
}
