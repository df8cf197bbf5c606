// Package driver runs the lifecycle of one server: it turns what happens into events, and carries
// out the effects that the table returns. It makes no lifecycle decision of its own.
//
// loop.go steps the table, and link.go is one live connection. call.go and visit.go are a call's way
// through its gates. The other files each carry out one family of effects.
package driver

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/internal/protocol/course"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/states"
)

// World is all the I/O that a server's lifecycle needs. The driver calls it only off the loop, apart
// from Subscribed.
type World interface {
	// Dial returns a connection and its first tool list. It leaves nothing behind if it fails.
	Dial(ctx context.Context, dial *Dial) (Conn, *listing.Listing, *fault.Error)
	// Cached returns the stored tool list of a lazy server, or nil.
	Cached(ctx context.Context) *listing.Listing
	// Enabled reports whether the config's source still wants the server.
	Enabled() bool
	// Subscribed reports whether the host waits for updates, which only a connection can bring.
	Subscribed() bool
	// AwaitLogin reports true when a new login appears, and false if none can or ctx ends.
	AwaitLogin(ctx context.Context) bool
	// Explain returns a failure as it may be shown: redacted, and with what would help.
	Explain(*fault.Error) *fault.Error
	// Close follows the last connection's.
	Close()
}

// Conn is a live connection. *client.Client documents the methods.
type Conn interface {
	course.Conn
	Serve(client.Events)
	Keepalive(context.Context) *fault.Error
	Frozen() bool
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

// Server is one supervised server.
//
// One loop owns the machine, the budget and the timers. It does no I/O and runs no host code. Everyone
// else reaches it by pushing a function into its mailbox, whose goroutine exists only while there is one.
// After each step it publishes a snapshot. Calls run on their callers' goroutines, against that snapshot,
// and never step the machine themselves.
type Server struct {
	cfg      Config
	policy   lifecycle.Policy
	mailbox  *pump.Pump[func()]
	snapshot atomic.Pointer[Snapshot]
	history  history
	// throttledUntil is the end of the server's Retry-After.
	throttledUntil atomic.Pointer[time.Time]
	// demanded is set while a demand is in the mailbox.
	demanded atomic.Bool
	// revision counts the changes of its callers' policies.
	revision atomic.Uint64
	workers  sync.WaitGroup
	done     chan struct{}
	stuck    atomic.Pointer[error]

	// listenersMu orders a new listener against the loop's publications.
	listenersMu sync.Mutex
	listeners   []Listener
	published   *listing.Listing

	// The rest belongs to the loop.
	core     *lifecycle.Core
	next     Snapshot // the one being prepared
	lastStep time.Time
	epoch    *epoch
	started  bool
	early    []states.Event // the host's requests that came before start
	// lastGone is closed once the latest connection, or the server that this one replaces, is wholly gone.
	lastGone <-chan struct{}
	// lastDropped is the latest link to be dropped, whose calls a stop must not wait for.
	lastDropped     *link
	latestTools     *listing.Listing // what the effect publish will publish
	distrustedUntil time.Time
	unannounced     []Record // steps that the listeners have not heard of
	journal         journal
}

// New returns a dormant server. It does nothing until Start.
func New(cfg Config) *Server {
	r := cfg.Server.Retry
	s := &Server{cfg: cfg, done: make(chan struct{}), lastStep: time.Now(), journal: journal{logger: cfg.Logger}}
	s.policy = lifecycle.Policy{MinRedial: cfg.Waits.MinRedial, AuthGrace: cfg.Waits.AuthGrace, Policy: retry.Policy{
		FirstRetries: *r.FirstRetries, Retries: *r.Retries, Delay: r.Delay, MaxDelay: r.MaxDelay,
		ProbeDelay: r.ProbeDelay, MaxProbeDelay: r.MaxProbeDelay, Jitter: *r.Jitter,
	}}
	s.core = lifecycle.New(cfg.Table, s.policy)
	s.mailbox = pump.New(0, func(work func(), _ int) { work() })
	s.epoch = newEpoch()
	s.next = Snapshot{State: states.Dormant, Since: s.lastStep}
	s.publishSnapshot()
	return s
}

// Start raises start, or else preceded if the server replaces one whose end closes predecessor.
func (s *Server) Start(predecessor <-chan struct{}) {
	s.mailbox.Push(func() {
		s.lastGone = predecessor
		if predecessor == nil {
			s.prepareStart()
		} else {
			s.step(event{name: states.Preceded, cause: fault.Reconfigured})
		}
	})
}

// prepareStart raises start once the predecessor, if any, is gone and the cache has been read.
func (s *Server) prepareStart() {
	ctx, predecessor := s.epoch.ctx, s.lastGone
	s.workers.Go(func() {
		if predecessor != nil {
			select {
			case <-predecessor:
			case <-ctx.Done():
			}
		}
		cached := s.cfg.World.Cached(ctx)
		s.mailbox.Push(func() { s.start(cached) })
	})
}

func (s *Server) start(cached *listing.Listing) {
	s.started, s.latestTools = true, cached
	s.next.waitIsFree = false
	s.step(event{name: states.Start, facts: fact(states.Cached, cached != nil)})
	for _, name := range s.early {
		s.request(name)
	}
	s.early = nil
}

// request raises one of the host's events, but never before start.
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

// PolicyChanged has the calls that are prepared, but not yet sent, prepared again.
func (s *Server) PolicyChanged() { s.revision.Add(1) }

// Drain raises drain, with a cause code, for a server that is about to be stopped.
func (s *Server) Drain(cause string) { s.raise(event{name: states.Drain, cause: cause}) }

// Stop raises stop, with a cause code. It must follow Start.
func (s *Server) Stop(cause string) { s.raise(event{name: states.Stop, cause: cause}) }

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
	s.listeners = append(s.listeners, l)
	if s.published != nil || s.Snapshot().Refusing() {
		l.Tools(s.published)
	}
	return func() {
		s.listenersMu.Lock()
		defer s.listenersMu.Unlock()
		s.listeners = slices.DeleteFunc(s.listeners, func(other Listener) bool { return other == l })
	}
}

// ThrottledUntil returns the end of a running Retry-After, or the zero time.
func (s *Server) ThrottledUntil() time.Time {
	if until := s.throttledUntil.Load(); until != nil && time.Now().Before(*until) {
		return *until
	}
	return time.Time{}
}

func (s *Server) throttledFor() time.Duration {
	if until := s.ThrottledUntil(); !until.IsZero() {
		return time.Until(until)
	}
	return 0
}

// throttle obeys a Retry-After, unless a longer one is running.
func (s *Server) throttle(wait time.Duration) {
	if wait <= 0 {
		return
	}
	until := time.Now().Add(min(wait, timing.MaxRetryAfter))
	for {
		current := s.throttledUntil.Load()
		isLonger := current == nil || until.After(*current)
		if !isLonger || s.throttledUntil.CompareAndSwap(current, &until) {
			return
		}
	}
}

// BreakerOpenUntil returns when an open breaker allows its trial call, or the zero time.
func (s *Server) BreakerOpenUntil() time.Time {
	if l := s.Snapshot().link; l != nil {
		return l.breaker.OpenUntil()
	}
	return time.Time{}
}
