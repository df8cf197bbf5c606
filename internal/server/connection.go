package server

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/states"
)

// slowestAnswers is how many whole elicitation timeouts a call's clock can be stopped for, so that a server
// cannot keep a call alive for ever by asking.
const slowestAnswers = 10

var errDropped = errors.New("the connection was dropped")

// lastConnectionID numbers the connections of all servers, so that a later one always has a higher id.
var lastConnectionID atomic.Uint64

// A connection is a live connection, and the gate in front of it.
//
// Calls come in on their own goroutines. The connection reports on its own, through the methods of
// client.Events. Both hand anything that needs a decision to the loop, as an event.
// mu guards the gate and the health, and is taken before the lock of deadlines, never after it.
type connection struct {
	instance *Instance
	epoch    *epoch
	live     Live
	client   *client.Client
	id       uint64
	born     time.Time
	gone     chan struct{} // closed once live has been closed
	tools    atomic.Pointer[fetchedTools]

	breaker   *retry.Breaker
	slots     chan struct{}
	deadlines timing.Deadlines // the timeouts of the calls

	// Each of these is set while its event has been raised, so that many causes lead to one.
	served, doubted, changed, expiring atomic.Bool
	failure                            atomic.Pointer[fault.Error]
	// dropReason is set before any call is cancelled by a drop.
	dropReason *fault.Error

	mu       sync.Mutex
	gate     gate
	attempts map[*attempt]struct{}
	// onQuiet runs, once each, when the last attempt ends.
	onQuiet []func()
	// drainAt is when a new call will find the connection past its lifetime, or is zero.
	drainAt time.Time
	// longCalls counts the attempts that have outlasted a drain. Another is of no use while there is one.
	longCalls int
	health

	// These belong to the loop.
	keepalives keepalives
	listing    listingState
}

type fetchedTools struct {
	*listing.Listing
	at time.Time
}

// A gate says whether a new call may begin.
type gate int

const (
	open gate = iota
	held      // for a drain: the calls in flight go on
	shut      // for good
)

func (in *Instance) newConnection(e *epoch, live Live, gone chan struct{}) *connection {
	cfg, now := &in.cfg.Server, time.Now()
	conn := &connection{
		instance: in, epoch: e, live: live, client: live.Unwrap(), id: lastConnectionID.Add(1), born: now, gone: gone,
		slots: make(chan struct{}, cfg.MaxConcurrentCalls), attempts: map[*attempt]struct{}{},
		health: health{lastAnswer: now, lastEnd: now},
	}
	conn.deadlines.Shared, conn.deadlines.LongestPause = live.Pauses(), slowestAnswers*cfg.Elicitation.Timeout
	if !cfg.Breaker.Disabled {
		conn.breaker = retry.NewBreaker(cfg.Breaker.Failures, cfg.Breaker.Cooldown)
	}
	if cfg.MaxLifetime > 0 {
		conn.drainAt = now.Add(cfg.MaxLifetime)
	}
	return conn
}

// enter lets an attempt in, unless the gate is not open; a newer snapshot will then follow. This, the test
// for quiet and the shutting of the gate all hold mu, so a call is either seen by them or turned away.
func (conn *connection) enter(a *attempt) bool {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	hasBeenUsed := len(conn.attempts) > 0 || conn.lastEnd.After(conn.born)
	isOverdue := !conn.drainAt.IsZero() && hasBeenUsed && !time.Now().Before(conn.drainAt)
	if conn.gate == open && isOverdue && conn.longCalls == 0 {
		conn.gate = held // so that no call slips in between this fact and the table's answer
		conn.instance.raise(event{name: states.Drain, epoch: conn.epoch, cause: fault.Recycled})
	}
	if conn.gate != open || conn.failure.Load() != nil {
		return false
	}
	conn.attempts[a] = struct{}{}
	return true
}

func (conn *connection) leave(a *attempt) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	delete(conn.attempts, a)
	if a.outlasted {
		conn.longCalls--
	}
	conn.lastEnd = time.Now()
	if len(conn.attempts) > 0 {
		return
	}
	for _, notify := range conn.onQuiet {
		notify()
	}
	conn.onQuiet = nil
}

// shutIfQuiet reports whether no call is in flight, and then closes the gate, so that none begins between that fact
// and the drop. The caller holds mu.
func (conn *connection) shutIfQuiet() (quiet bool) {
	if len(conn.attempts) > 0 {
		return false
	}
	conn.gate = shut
	return true
}

// shut closes the gate and cancels the attempts; if patient, only those with no request on the wire.
// The channel is closed when none is left.
func (conn *connection) shut(patient bool) <-chan struct{} {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	conn.gate = shut
	if conn.silenceTimer != nil {
		conn.silenceTimer.Stop()
	}
	for a := range conn.attempts {
		if !patient || !a.onWire {
			a.cancel(errDropped)
		}
	}
	quiet := make(chan struct{})
	conn.whenQuiet(func() { close(quiet) })
	return quiet
}

// usable reports whether an attempt that is inside can go on.
func (conn *connection) usable() bool {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	return conn.gate != shut && conn.failure.Load() == nil
}

// whenQuiet runs notify once there is no attempt. The caller holds mu, and notify runs under it.
func (conn *connection) whenQuiet(notify func()) {
	if len(conn.attempts) == 0 {
		notify()
	} else {
		conn.onQuiet = append(conn.onQuiet, notify)
	}
}

// takeSlot reports whether it got one before ctx ended, and whether it had to wait.
func (conn *connection) takeSlot(ctx context.Context) (taken, waited bool) {
	select {
	case conn.slots <- struct{}{}:
		return true, false
	default:
	}
	select {
	case conn.slots <- struct{}{}:
		return true, true
	case <-ctx.Done():
		return false, true
	}
}

func (conn *connection) freeSlot() { <-conn.slots }

// Failed raises the connection's one failure: fifty calls that fail on it cost one charge.
func (conn *connection) Failed(failure *fault.Error) {
	if conn.failure.CompareAndSwap(nil, failure) {
		conn.instance.raiseFailure(conn.epoch, failure)
	}
}

// Throttled implements client.Events.
func (conn *connection) Throttled(wait time.Duration) { conn.instance.throttle(wait) }

// ToolsChanged merges the notices that come before the next fetch begins.
func (conn *connection) ToolsChanged() {
	conn.instance.announcedAt.Store(new(time.Now()))
	if conn.changed.CompareAndSwap(false, true) {
		conn.instance.raise(event{name: states.ToolsChanged, epoch: conn.epoch})
	}
}

// Doubt raises doubt at most once in a while. One that comes too soon is deferred, not lost.
func (conn *connection) Doubt() {
	if !conn.doubted.CompareAndSwap(false, true) {
		return
	}
	in := conn.instance
	conn.onLoop(func() {
		wait := time.Until(conn.keepalives.lastDoubt.Add(in.cfg.Waits.Doubt))
		in.after(states.Doubt, wait, func() {
			conn.keepalives.lastDoubt = time.Now()
			conn.doubted.Store(false)
			in.step(event{name: states.Doubt})
		})
	})
}
