// Package driver runs the lifecycle of one server: it turns what happens into events, and carries
// out the effects that the table returns. It makes no lifecycle decision of its own.
//
// One loop owns the machine, the budget and the timers. It does no I/O and runs no host code, and
// its goroutine exists only while there are events. Calls run on their callers' goroutines, against
// a snapshot, and never step the machine.
package driver

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/machines/lifecycle"
	"github.com/mcpkeep/mcpkeep/internal/protocol/session"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/states"
)

// World is all the I/O that a server's lifecycle needs. The driver calls it only off the loop.
type World interface {
	// Dial returns a connection and its first tool list. It leaves nothing behind if it fails.
	// A person may be prompted only if attended, and while pauses is stopping the clock.
	Dial(ctx context.Context, attended bool, pauses *timing.Pauses) (Conn, *listing.Listing, *fault.Error)
	// Cached returns the stored tool list of a lazy server, or nil.
	Cached(ctx context.Context) *listing.Listing
	// Enabled reports whether the config's source still wants the server.
	Enabled() bool
	// AwaitLogin reports true when a new login appears, and false if none can or ctx ends.
	AwaitLogin(ctx context.Context) bool
	// Explain returns a failure as it may be shown: redacted, and with what would help.
	Explain(*fault.Error) *fault.Error
	// Close follows the last connection's.
	Close()
}

// Conn is a live connection. *session.Session documents the methods.
type Conn interface {
	Serve(session.Events)
	Do(context.Context, session.Request) (*mcp.CallToolResult, error)
	Judge(wire.Fate, error) *fault.Error
	Keepalive(context.Context) *fault.Error
	List(context.Context) (*listing.Listing, *fault.Error)
	Pauses() *timing.Pauses
	Close() error
}

// Listener hears from the loop, and must not block.
type Listener interface {
	// Tools is given the list to offer, or nil when it is withdrawn.
	Tools(*listing.Listing)
	Stepped(Record)
}

// Config describes one server.
type Config struct {
	// Server has its defaults filled in.
	Server config.Server
	Table  *lifecycle.Table
	Waits  *timing.Waits
	World  World
	// Logger must not block.
	Logger *slog.Logger
}

// Snapshot is a server's state after one step. It is immutable.
type Snapshot struct {
	State states.State
	Since time.Time
	// Cause and Failure say why the server is not serving. Failure is nil if nothing failed.
	Cause   string
	Failure *fault.Error
	// NextAttempt is when the next dial is due, if one is.
	NextAttempt time.Time
	// Listing is nil while no tools are published.
	Listing *listing.Listing
	Dials   int
	// Changed is closed when there is a newer snapshot.
	Changed chan struct{}

	link *link
	// succeeding is set while start waits for the server that this one replaces, which is bounded.
	succeeding bool
}

// Server is one supervised server.
type Server struct {
	cfg      Config
	policy   lifecycle.Policy
	mailbox  *pump.Pump[func()]
	snapshot atomic.Pointer[Snapshot]
	history  history
	// heldUntil is the end of the server's Retry-After.
	heldUntil atomic.Pointer[time.Time]
	demanded  atomic.Bool
	workers   sync.WaitGroup
	done      chan struct{}
	stuck     atomic.Pointer[error]

	// listenersMu orders a new listener against the loop's publications.
	listenersMu sync.Mutex
	listeners   []Listener
	published   *listing.Listing

	// The rest belongs to the loop.
	core    *lifecycle.Core
	next    Snapshot
	started bool
	early   []states.Event // requests that came before start
	lastAt  time.Time
	epoch   *epoch
	reaped  <-chan struct{}  // closed once the latest connection is wholly gone
	offered *listing.Listing // what publish will publish
	// draining is the last link to be dropped, whose calls stop must not wait for.
	draining *link
	untold   []Record // steps that the listeners have not heard of
	log      journal
}

// New returns a dormant server. It does nothing until Start.
func New(cfg Config) *Server {
	r := cfg.Server.Retry
	s := &Server{cfg: cfg, done: make(chan struct{}), lastAt: time.Now(), log: journal{logger: cfg.Logger}}
	s.policy = lifecycle.Policy{MinRedial: cfg.Waits.MinRedial, AuthGrace: cfg.Waits.AuthGrace, Policy: retry.Policy{
		FirstRetries: *r.FirstRetries, Retries: *r.Retries, Delay: r.Delay, MaxDelay: r.MaxDelay,
		ProbeDelay: r.ProbeDelay, MaxProbeDelay: r.MaxProbeDelay, Jitter: *r.Jitter,
	}}
	s.core = lifecycle.New(cfg.Table, s.policy)
	s.mailbox = pump.New(0, func(work func(), _ int) { work() })
	s.epoch = newEpoch()
	s.next = Snapshot{State: states.Dormant, Since: s.lastAt}
	s.publishSnapshot()
	return s
}

// Start raises start, once the server that this one replaces, if any, is wholly gone.
func (s *Server) Start(predecessor <-chan struct{}) {
	s.mailbox.Push(func() {
		e := s.epoch
		if s.reaped = predecessor; predecessor != nil {
			s.next.succeeding, s.next.Cause = true, fault.Reconfigured
			s.publishSnapshot()
		}
		s.workers.Go(func() {
			if predecessor != nil {
				select {
				case <-predecessor:
				case <-e.ctx.Done():
				}
			}
			cached := s.cfg.World.Cached(e.ctx)
			s.mailbox.Push(func() { s.begin(cached) })
		})
	})
}

func (s *Server) begin(cached *listing.Listing) {
	s.started, s.offered, s.next.succeeding = true, cached, false
	s.step(event{name: states.Start, facts: fact(states.Cached, cached != nil)})
	for _, name := range s.early {
		s.request(name)
	}
	s.early = nil
}

func (s *Server) request(name states.Event) {
	if !s.started {
		if !slices.Contains(s.early, name) {
			s.early = append(s.early, name)
		}
		return
	}
	if name == states.Demand {
		s.demanded.Store(false)
	}
	s.step(event{name: name})
}

// demand is raised once for any number of calls that find the server dormant.
func (s *Server) demand() {
	if s.demanded.CompareAndSwap(false, true) {
		s.mailbox.Push(func() { s.request(states.Demand) })
	}
}

// Reconnect raises reconnect. When it returns, the snapshot shows it.
func (s *Server) Reconnect() {
	stepped := make(chan struct{})
	s.mailbox.Push(func() {
		s.request(states.Reconnect)
		close(stepped)
	})
	<-stepped
}

// Stop raises stop, with a cause code. It must follow Start.
func (s *Server) Stop(cause string) {
	s.mailbox.Push(func() { s.step(event{name: states.Stop, cause: cause}) })
}

// Done is closed once the server has stopped and left nothing behind.
func (s *Server) Done() <-chan struct{} { return s.done }

// Err names what would not stop, if anything.
func (s *Server) Err() error {
	if err := s.stuck.Load(); err != nil {
		return *err
	}
	return nil
}

// Snapshot returns the latest state.
func (s *Server) Snapshot() *Snapshot { return s.snapshot.Load() }

// Attach adds a listener, and tells it of tools that are published or withdrawn.
func (s *Server) Attach(l Listener) (detach func()) {
	s.listenersMu.Lock()
	defer s.listenersMu.Unlock()
	if s.listeners = append(s.listeners, l); s.published != nil || s.Snapshot().Refusing() {
		l.Tools(s.published)
	}
	return func() {
		s.listenersMu.Lock()
		defer s.listenersMu.Unlock()
		s.listeners = slices.DeleteFunc(s.listeners, func(other Listener) bool { return other == l })
	}
}

// HeldUntil returns the end of a running Retry-After, or the zero time.
func (s *Server) HeldUntil() time.Time {
	if until := s.heldUntil.Load(); until != nil && time.Now().Before(*until) {
		return *until
	}
	return time.Time{}
}

func (s *Server) hold(d time.Duration) {
	until := time.Now().Add(min(d, timing.MaxRetryAfter))
	for current := s.heldUntil.Load(); d > 0 && (current == nil || until.After(*current)); current = s.heldUntil.Load() {
		if s.heldUntil.CompareAndSwap(current, &until) {
			return
		}
	}
}

func (s *Server) heldFor() time.Duration {
	if until := s.HeldUntil(); !until.IsZero() {
		return time.Until(until)
	}
	return 0
}

// BreakerOpenUntil returns when an open breaker allows its trial call, or the zero time.
func (s *Server) BreakerOpenUntil() time.Time {
	if l := s.Snapshot().link; l != nil {
		return l.breaker.OpenUntil()
	}
	return time.Time{}
}
