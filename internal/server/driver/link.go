package driver

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/states"
)

// slowestAnswers is how many whole elicitation timeouts a call's clock can be stopped for, so that a server
// cannot keep a call alive for ever by asking.
const slowestAnswers = 10

var errDropped = errors.New("the connection was dropped")

// lastLinkID numbers the links of all servers, so that a later one always has a higher id.
var lastLinkID atomic.Uint64

// A link is a live connection, and the gate in front of it.
//
// Calls come in on their own goroutines. The connection reports on its own, through the methods of
// session.Events. Both hand anything that needs a decision to the loop, as an event.
// mu guards the gate and the evidence, and is taken before the lock of deadlines, never after it.
type link struct {
	server *Server
	epoch  *epoch
	conn   Conn
	id     uint64
	born   time.Time
	gone   chan struct{} // closed once conn is
	tools  atomic.Pointer[fetchedTools]

	breaker   *retry.Breaker
	slots     chan struct{}
	deadlines timing.Deadlines // the timeouts of the calls

	// Each of these is set while its event has been raised, so that many causes lead to one.
	served, doubted, changed, expiring atomic.Bool
	failure                            atomic.Pointer[fault.Error]
	// dropReason is set before any call is cancelled by a drop.
	dropReason *fault.Error

	mu     sync.Mutex
	gate   gate
	visits map[*visit]struct{}
	// onQuiet runs, once each, when the last visit ends.
	onQuiet []func()
	// drainAt is when a new call will find the connection past its lifetime, or is zero.
	drainAt time.Time
	// longCalls counts the visits that have outlasted a drain. Another is of no use while there is one.
	longCalls int
	evidence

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

func (s *Server) newLink(e *epoch, conn Conn, gone chan struct{}) *link {
	cfg, now := &s.cfg.Server, time.Now()
	l := &link{
		server: s, epoch: e, conn: conn, id: lastLinkID.Add(1), born: now, gone: gone,
		slots: make(chan struct{}, cfg.MaxConcurrentCalls), visits: map[*visit]struct{}{},
		evidence: evidence{lastAnswer: now, lastEnd: now},
	}
	l.deadlines.Shared, l.deadlines.LongestPause = conn.Pauses(), slowestAnswers*cfg.Elicitation.Timeout
	if !cfg.Breaker.Disabled {
		l.breaker = retry.NewBreaker(cfg.Breaker.Failures, cfg.Breaker.Cooldown)
	}
	if cfg.MaxLifetime > 0 {
		l.drainAt = now.Add(cfg.MaxLifetime)
	}
	return l
}

// enter lets a visit in, unless the gate is not open; a newer snapshot will then follow. This, the test
// for quiet and the shutting of the gate all hold mu, so a call is either seen by them or turned away.
func (l *link) enter(v *visit) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	hasBeenUsed := len(l.visits) > 0 || l.lastEnd.After(l.born)
	isOverdue := !l.drainAt.IsZero() && hasBeenUsed && !time.Now().Before(l.drainAt)
	if l.gate == open && isOverdue && l.longCalls == 0 {
		l.gate = held // so that no call slips in between this fact and the table's answer
		l.server.raise(event{name: states.Drain, epoch: l.epoch, cause: fault.Recycled})
	}
	if l.gate != open || l.failure.Load() != nil {
		return false
	}
	l.visits[v] = struct{}{}
	return true
}

func (l *link) leave(v *visit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.visits, v)
	if v.outlasted {
		l.longCalls--
	}
	l.lastEnd = time.Now()
	if len(l.visits) > 0 {
		return
	}
	for _, notify := range l.onQuiet {
		notify()
	}
	l.onQuiet = nil
}

// shut closes the gate and cancels the visits; if patient, only those with no request on the wire.
// The channel is closed when none is left.
func (l *link) shut(patient bool) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gate = shut
	if l.silenceTimer != nil {
		l.silenceTimer.Stop()
	}
	for v := range l.visits {
		if !patient || !v.onWire {
			v.cancel(errDropped)
		}
	}
	quiet := make(chan struct{})
	l.whenQuiet(func() { close(quiet) })
	return quiet
}

// usable reports whether a visit that is inside can go on.
func (l *link) usable() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.gate != shut && l.failure.Load() == nil
}

// whenQuiet runs notify once there is no visit. The caller holds mu, and notify runs under it.
func (l *link) whenQuiet(notify func()) {
	if len(l.visits) == 0 {
		notify()
	} else {
		l.onQuiet = append(l.onQuiet, notify)
	}
}

// takeSlot reports whether it got one before ctx ended, and whether it had to wait.
func (l *link) takeSlot(ctx context.Context) (taken, waited bool) {
	select {
	case l.slots <- struct{}{}:
		return true, false
	default:
	}
	select {
	case l.slots <- struct{}{}:
		return true, true
	case <-ctx.Done():
		return false, true
	}
}

func (l *link) freeSlot() { <-l.slots }

// Failed raises the connection's one failure: fifty calls that fail on it cost one charge.
func (l *link) Failed(failure *fault.Error) {
	if l.failure.CompareAndSwap(nil, failure) {
		l.server.raiseFailure(l.epoch, failure)
	}
}

// Throttled implements session.Events.
func (l *link) Throttled(wait time.Duration) { l.server.throttle(wait) }

// ToolsChanged merges the notices that come before the next fetch begins.
func (l *link) ToolsChanged() {
	if l.changed.CompareAndSwap(false, true) {
		l.server.raise(event{name: states.ToolsChanged, epoch: l.epoch})
	}
}

// Doubt raises doubt at most once in a while. One that comes too soon is deferred, not lost.
func (l *link) Doubt() {
	if !l.doubted.CompareAndSwap(false, true) {
		return
	}
	s := l.server
	l.onLoop(func() {
		wait := time.Until(l.keepalives.lastDoubt.Add(s.cfg.Waits.Doubt))
		s.after(states.Doubt, wait, func() {
			l.keepalives.lastDoubt = time.Now()
			l.doubted.Store(false)
			s.step(event{name: states.Doubt})
		})
	})
}
