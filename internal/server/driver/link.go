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
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/states"
)

var errDropped = errors.New("the connection was dropped")

// A link is a live connection, the gate in front of it, and the evidence of life that it gathers.
type link struct {
	server  *Server
	epoch   *epoch
	conn    Conn
	born    time.Time
	reaped  chan struct{}
	breaker *retry.Breaker
	slots   chan struct{}
	listing atomic.Pointer[listing.Listing]
	// deadlines holds the timeouts of the calls.
	deadlines timing.Deadlines

	served, doubted, changed atomic.Bool
	failure                  atomic.Pointer[fault.Error]

	// dropReason is set before any call is cancelled by a drop.
	dropReason *fault.Error

	mu      sync.Mutex
	closed  bool
	flights map[*flight]struct{}
	// onQuiet runs, once each, when the last call in flight ends.
	onQuiet []func()
	// callAnswers counts answered calls. lastAnswer counts keepalives too.
	callAnswers         int
	lastAnswer, lastEnd time.Time
	abandoned           abandoned
	// vouched is closed when a keepalive that has yet to be sent is answered.
	vouched chan struct{}

	// These belong to the loop.
	keepaliveOut        bool
	unanswered          bool // the last keepalive was, and no call has been answered since
	answersAtSilence    int
	listOut             bool
	listFailures        int
	lastDoubt, lastList time.Time
}

// abandoned sums up the calls that were given up on, which the server may still be working on.
type abandoned struct {
	count               int
	firstSent, lastSent time.Time
}

// A flight is one call on one link. It is the call's context too, which saves an allocation.
type flight struct {
	context.Context
	cancel   context.CancelCauseFunc
	receipt  wire.Receipt
	deadline timing.Deadline
	sentAt   time.Time // zero while it waits for a slot
}

func (f *flight) Value(key any) any {
	if _, ok := key.(wire.ReceiptKey); ok {
		return &f.receipt
	}
	return f.Context.Value(key)
}

func (s *Server) newLink(e *epoch, conn Conn, reaped chan struct{}) *link {
	now := time.Now()
	l := &link{
		server: s, epoch: e, conn: conn, born: now, lastAnswer: now, lastEnd: now, reaped: reaped,
		slots: make(chan struct{}, s.cfg.Server.MaxConcurrentCalls), flights: map[*flight]struct{}{},
	}
	l.deadlines.Shared = conn.Pauses()
	if b := s.cfg.Server.Breaker; !b.Disabled {
		l.breaker = retry.NewBreaker(b.Failures, b.Cooldown)
	}
	return l
}

// enter fails once the gate is shut. That, expire's test for quiet, and shut all hold the same
// lock, so a call is either seen by them or turned away.
func (l *link) enter(f *flight) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || l.failure.Load() != nil {
		return false
	}
	l.flights[f] = struct{}{}
	return true
}

func (l *link) sending(f *flight) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f.sentAt = time.Now()
}

// leave records how a call ended. A call that was given up on may still be running.
func (l *link) leave(f *flight, answered, givenUp bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.flights, f)
	l.lastEnd = time.Now()
	switch a := &l.abandoned; {
	case answered:
		l.callAnswers++
		l.answered(f.sentAt, l.lastEnd)
	case givenUp:
		if a.count++; a.count == 1 || f.sentAt.Before(a.firstSent) {
			a.firstSent = f.sentAt
		}
		a.lastSent = later(a.lastSent, f.sentAt)
	}
	if len(l.flights) == 0 {
		for _, notify := range l.onQuiet {
			notify()
		}
		l.onQuiet = nil
	}
}

// answered forgets abandoned calls once a later request is answered: they are not what holds the
// server up, and a server that honours cancellation never answers them.
func (l *link) answered(sentAt, now time.Time) {
	if l.lastAnswer = now; sentAt.After(l.abandoned.lastSent) {
		l.abandoned = abandoned{}
	}
}

// busyUntil returns the time until which an unanswered call excuses the server's silence.
func (l *link) busyUntil() time.Time {
	var oldest time.Time
	if l.abandoned.count > 0 {
		oldest = l.abandoned.firstSent
	}
	_, asking := l.conn.Pauses().Total()
	for f := range l.flights {
		if f.sentAt.IsZero() {
			continue
		}
		paused, running := l.deadlines.Paused(&f.deadline)
		asking = asking || running
		if sent := f.sentAt.Add(paused); oldest.IsZero() || sent.Before(oldest) {
			oldest = sent
		}
	}
	switch timeout := l.server.cfg.Server.Timeout; {
	case asking:
		return time.Now().Add(timeout)
	case oldest.IsZero():
		return oldest
	default:
		return later(oldest, l.lastAnswer).Add(timeout)
	}
}

// active is the guard of that name, for a timer armed or a keepalive sent after that many answers.
func (l *link) active(answersThen int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.callAnswers > answersThen || l.server.heldFor() > 0 || time.Now().Before(l.busyUntil())
}

func (l *link) answers() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.callAnswers
}

// shut closes the gate and cancels the calls in flight; if patient, only those not yet sent.
// The channel is closed when none is left.
func (l *link) shut(patient bool) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for f := range l.flights {
		if !patient || f.sentAt.IsZero() {
			f.cancel(errDropped)
		}
	}
	quiet := make(chan struct{})
	l.whenQuiet(func() { close(quiet) })
	return quiet
}

func (l *link) isShut() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closed
}

func (l *link) whenQuiet(notify func()) {
	if len(l.flights) == 0 {
		notify()
	} else {
		l.onQuiet = append(l.onQuiet, notify)
	}
}

func (l *link) takeSlot(ctx context.Context) bool {
	select {
	case l.slots <- struct{}{}:
		return true
	default:
	}
	select {
	case l.slots <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (l *link) freeSlot() { <-l.slots }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Failed raises the connection's one failure: fifty calls that fail on it cost one charge.
func (l *link) Failed(failure *fault.Error) {
	if l.failure.CompareAndSwap(nil, failure) {
		l.server.raise(failed(l.epoch, l.server.cfg.World.Explain(failure)))
	}
}

// Throttled implements session.Events.
func (l *link) Throttled(d time.Duration) { l.server.hold(d) }

// LateAnswer implements session.Events.
func (l *link) LateAnswer() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lastAnswer = time.Now(); l.abandoned.count > 0 {
		l.abandoned.count--
		l.callAnswers++
	}
}

// ToolsChanged coalesces the notices that come before the next listing begins.
func (l *link) ToolsChanged() {
	if l.changed.CompareAndSwap(false, true) {
		l.server.raise(event{name: states.ToolsChanged, epoch: l.epoch})
	}
}

// Doubt raises doubt at most once in a while. One that comes too soon is deferred, not lost.
func (l *link) Doubt() {
	if s := l.server; l.doubted.CompareAndSwap(false, true) {
		s.mailbox.Push(func() {
			if l.epoch != s.epoch {
				return
			}
			s.after(states.Doubt, time.Until(l.lastDoubt.Add(s.cfg.Waits.Doubt)), func() {
				l.lastDoubt = time.Now()
				l.doubted.Store(false)
				s.step(event{name: states.Doubt})
			})
		})
	}
}
