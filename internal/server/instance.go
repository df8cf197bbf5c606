package server

import (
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
	"github.com/mcpkeep/mcpkeep/internal/dial"
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/states"
)

// InstanceConfig describes one instance.
type InstanceConfig struct {
	// Server has its defaults filled in.
	Server config.Server
	Table  *lifecycle.Table
	Waits  *timing.Waits
	World  World
	// Records is nil unless the server is lazy.
	Records Records
	// DialsAtOnce is set if a cached list is no reason to wait for a call.
	DialsAtOnce bool
	// Logger must not block.
	Logger *slog.Logger
}

// Instance is one running copy of a server.
//
// One loop owns the machine, the budget and the timers. It does no I/O and runs no host code. Everyone
// else reaches it by pushing a function into its mailbox, whose goroutine exists only while there is one.
// After each step it publishes a snapshot. Calls run on their callers' goroutines, against that snapshot,
// and never step the machine themselves.
type Instance struct {
	cfg InstanceConfig
	// connector is what cfg.World dials through. It is nil if the world is a test's.
	connector *dial.Connector
	pooling
	policy   lifecycle.Policy
	mailbox  *pump.Pump[func()]
	snapshot atomic.Pointer[Snapshot]
	history  history
	outages  outageCounter
	tasks    taskClaims
	audience audience
	// throttledUntil is the end of the server's Retry-After.
	throttledUntil atomic.Pointer[time.Time]
	// announcedAt is when the server last said that its tools have changed.
	announcedAt atomic.Pointer[time.Time]
	// demanded is set while a demand is in the mailbox.
	demanded atomic.Bool
	// called is set by a request that leaves a trace in the server. Recycling a lazy server clears it.
	called atomic.Bool
	// reviewedAt is when a dormant server's record was last looked at. It is nil during a review.
	reviewedAt atomic.Pointer[time.Time]
	// revision counts the changes of its callers' policies.
	revision atomic.Uint64
	workers  sync.WaitGroup
	done     chan struct{}
	stuck    atomic.Pointer[error]

	// listenersMu orders a new listener against the loop's publications.
	listenersMu sync.Mutex
	listeners   []*Lease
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
	// lastDropped is the latest connection to be dropped, whose calls a stop must not wait for.
	lastDropped      *connection
	latestTools      *listing.Listing // what the effect publish will publish
	distrustedUntil  time.Time
	unannounced      []Record // steps that the listeners have not heard of
	unannouncedLists []string // notifications, for the lists that have changed in those steps
	journal          journal
	files            watchedFiles
}

// NewInstance returns a dormant instance. It does nothing until Start.
func NewInstance(cfg InstanceConfig) *Instance {
	r := cfg.Server.Retry
	in := &Instance{cfg: cfg, done: make(chan struct{}), lastStep: time.Now(), journal: journal{logger: cfg.Logger}}
	in.policy = lifecycle.Policy{MinRedial: cfg.Waits.MinRedial, AuthGrace: cfg.Waits.AuthGrace, Policy: retry.Policy{
		FirstRetries: *r.FirstRetries, Retries: *r.Retries, Delay: r.Delay, MaxDelay: r.MaxDelay,
		ProbeDelay: r.ProbeDelay, MaxProbeDelay: r.MaxProbeDelay, Jitter: *r.Jitter,
	}}
	in.core = lifecycle.New(cfg.Table, in.policy)
	in.mailbox = pump.New(0, func(work func(), _ int) { work() })
	in.epoch = newEpoch()
	in.next = Snapshot{State: states.Dormant, Since: in.lastStep}
	in.publishSnapshot()
	return in
}

// Start raises start, or else preceded if the server replaces one whose end closes predecessor.
func (in *Instance) Start(predecessor <-chan struct{}) {
	in.mailbox.Push(func() {
		in.lastGone = predecessor
		in.watchFiles()
		if predecessor == nil {
			if in.cfg.Records != nil { // another process may be making the record
				in.next.waitIsFree = true
				in.publishSnapshot()
			}
			in.prepareStart()
		} else {
			in.step(event{name: states.Preceded, cause: fault.Reconfigured})
		}
	})
}

// prepareStart raises start once the predecessor, if any, is gone and the record has been read.
func (in *Instance) prepareStart() {
	ctx, predecessor := in.epoch.ctx, in.lastGone
	in.workers.Go(func() {
		if predecessor != nil {
			select {
			case <-predecessor:
			case <-ctx.Done():
			}
		}
		cached, failedBefore, release := in.openRecord(ctx)
		in.stepInTurn(func() { in.start(cached, failedBefore) }, release)
	})
}

func (in *Instance) start(cached *listing.Listing, failedBefore bool) {
	in.started, in.latestTools = true, cached
	in.next.waitIsFree, in.next.FailedBefore = false, failedBefore
	wanted := cached != nil && (in.cfg.DialsAtOnce || in.cfg.Records != nil && in.cfg.Records.Speaks())
	in.step(event{name: states.Start, facts: slices.Concat(fact(states.Cached, cached != nil), fact(states.Wanted, wanted))})
	for _, name := range in.early {
		in.request(name)
	}
	in.early = nil
}

// request raises one of the host's events, but never before start.
func (in *Instance) request(name states.Event) {
	if !in.started {
		if !slices.Contains(in.early, name) {
			in.early = append(in.early, name)
		}
		return
	}
	if name == states.Demand {
		in.demanded.Store(false)
	}
	in.step(event{name: name})
}

// demand is raised once for any number of calls that find the server dormant.
func (in *Instance) demand() {
	if in.demanded.CompareAndSwap(false, true) {
		in.mailbox.Push(func() { in.request(states.Demand) })
	}
}

// Reconnect raises reconnect. When it returns, the snapshot shows it.
func (in *Instance) Reconnect() {
	stepped := make(chan struct{})
	in.mailbox.Push(func() {
		in.request(states.Reconnect)
		close(stepped)
	})
	<-stepped
}

// policyChanged has the calls that are authorized, but not yet sent, authorized again.
func (in *Instance) policyChanged() { in.revision.Add(1) }

// drain raises drain, with a cause code, for a server that is about to be stopped.
func (in *Instance) drain(cause string) {
	in.mailbox.Push(func() {
		in.files.stop()
		in.step(event{name: states.Drain, cause: cause})
	})
}

// Stop raises stop, with a cause code. It must follow Start.
func (in *Instance) Stop(cause string) { in.raise(event{name: states.Stop, cause: cause}) }

// Done is closed once the server has stopped and left nothing behind.
func (in *Instance) Done() <-chan struct{} { return in.done }

// err names what would not stop, if anything.
func (in *Instance) err() error {
	if err := in.stuck.Load(); err != nil {
		return *err
	}
	return nil
}

// Snapshot returns the latest state.
func (in *Instance) Snapshot() *Snapshot { return in.snapshot.Load() }

// attach has a lease hear of each step, and tells it of tools that are published or withdrawn already.
func (in *Instance) attach(l *Lease) {
	in.listenersMu.Lock()
	defer in.listenersMu.Unlock()
	in.listeners = append(in.listeners, l)
	if in.published != nil || in.Snapshot().Refusing() {
		l.setTools(in.published)
	}
}

func (in *Instance) detach(l *Lease) {
	in.listenersMu.Lock()
	defer in.listenersMu.Unlock()
	in.listeners = slices.DeleteFunc(in.listeners, func(other *Lease) bool { return other == l })
}

// ThrottledUntil returns the end of a running Retry-After, or the zero time.
func (in *Instance) ThrottledUntil() time.Time {
	if until := in.throttledUntil.Load(); until != nil && time.Now().Before(*until) {
		return *until
	}
	return time.Time{}
}

func (in *Instance) throttledFor() time.Duration {
	if until := in.ThrottledUntil(); !until.IsZero() {
		return time.Until(until)
	}
	return 0
}

// throttle obeys a Retry-After, unless a longer one is running.
func (in *Instance) throttle(wait time.Duration) {
	if wait <= 0 {
		return
	}
	until := time.Now().Add(min(wait, timing.MaxRetryAfter))
	for {
		current := in.throttledUntil.Load()
		isLonger := current == nil || until.After(*current)
		if !isLonger || in.throttledUntil.CompareAndSwap(current, &until) {
			return
		}
	}
}

// BreakerOpenUntil returns when an open breaker allows its trial call, or the zero time.
func (in *Instance) BreakerOpenUntil() time.Time {
	if conn := in.Snapshot().connection; conn != nil {
		return conn.breaker.OpenUntil()
	}
	return time.Time{}
}
