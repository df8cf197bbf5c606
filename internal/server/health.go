package server

import (
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/states"
)

// An answer that comes this soon after a call was given up only acknowledges its cancellation.
const acknowledgementTime = time.Second

// health is what a connection's calls have shown of the server. The guards are read off it. connection.mu guards it.
type health struct {
	// callAnswers counts answered calls. lastAnswer counts keepalives too.
	callAnswers         int
	lastAnswer, lastEnd time.Time
	abandoned           abandoned
	lastAbandoned       time.Time
	timeouts            streak
	// lastBreak is when a broken request last counted against the breaker.
	lastBreak time.Time
	// sessionChecked is closed when a keepalive that has yet to be sent is answered.
	sessionChecked chan struct{}

	// silenceTimer looks for a silent call. It runs only while watchingSilence is set.
	silenceTimer    *time.Timer
	watchingSilence bool
}

// abandoned sums up the calls that were given up on, which the server may still be working on.
type abandoned struct {
	count               int
	firstSent, lastSent time.Time
	allowed             time.Duration // the longest of their timeouts
}

// A streak counts the calls that timed out one after another, with none answered in between.
type streak struct {
	count              int
	firstSent, lastEnd time.Time
	// uncountedSince is when the silence began that the breaker has yet to hear of.
	uncountedSince time.Time
}

// noteAnswer forgets abandoned calls once a later request is answered: they are not what holds the
// server up, and a server that honours cancellation never answers them.
func (h *health) noteAnswer(sentAt time.Time) {
	h.lastAnswer = time.Now()
	if sentAt.After(h.abandoned.lastSent) {
		h.abandoned = abandoned{}
	}
}

func (h *health) noteAbandoned(a *attempt) {
	h.lastAbandoned = time.Now()
	sum := &h.abandoned
	sum.count++
	if sum.count == 1 || a.sentAt.Before(sum.firstSent) {
		sum.firstSent = a.sentAt
	}
	sum.lastSent = later(sum.lastSent, a.sentAt)
	sum.allowed = max(sum.allowed, a.allowed())
}

// LateAnswer implements client.Events. A server that does finish its calls is slow, and not stalled.
func (conn *connection) LateAnswer() {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	conn.lastAnswer = time.Now()
	if conn.abandoned.count > 0 {
		conn.abandoned.count--
		conn.callAnswers++
	}
	if time.Since(conn.lastAbandoned) > acknowledgementTime {
		conn.timeouts = streak{}
	}
}

// noteTimeout raises stalled once the breaker's trial has timed out too. Calls that were in flight
// together count as one.
func (conn *connection) noteTimeout(a *attempt) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	t := &conn.timeouts
	t.uncountedSince = time.Now()
	if t.count > 0 && a.sentAt.Before(t.lastEnd) {
		return
	}
	if t.count == 0 {
		t.firstSent = a.sentAt
	}
	t.count++
	t.lastEnd = time.Now()
	in := conn.instance
	if t.count <= in.cfg.Server.Breaker.Failures {
		return
	}
	hasOlderCall := false
	for other := range conn.attempts {
		hasOlderCall = hasOlderCall || other != a && !other.sentAt.IsZero() && other.sentAt.Before(t.firstSent)
	}
	failure := fault.New(fault.Lost, fault.Stalled, "%d calls in a row got no answer within their timeout", t.count)
	facts := fact(states.Active, hasOlderCall)
	in.raise(event{name: states.Stalled, epoch: conn.epoch, facts: facts, failure: in.cfg.World.Explain(failure)})
}

// addsUpToATimeout is asked of a call that timed out after a wait for its slot, and so had only part of its
// time. In a steady queue every call does, so the parts count as one timeout when together they have lasted
// as long. The breaker then empties the queue, and its trials, which have all their time, decide.
func (conn *connection) addsUpToATimeout(a *attempt) bool {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	t := &conn.timeouts
	if t.uncountedSince.IsZero() {
		t.uncountedSince = a.sentAt
	}
	if time.Since(t.uncountedSince) < a.timeout {
		return false
	}
	t.uncountedSince = time.Now()
	return true
}

// isNewBreak reports whether a broken request is news: those that broke with one socket, ours or a
// proxy's, count once.
func (conn *connection) isNewBreak(a *attempt) bool {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if a.sentAt.Before(conn.lastBreak) {
		return false
	}
	conn.lastBreak = time.Now()
	return true
}

// busyUntil returns the time until which an unanswered call excuses the server's silence.
// The caller holds mu.
func (conn *connection) busyUntil() time.Time {
	var oldest time.Time
	var allowed time.Duration
	if conn.abandoned.count > 0 {
		oldest, allowed = conn.abandoned.firstSent, conn.abandoned.allowed
	}
	_, askingAPerson := conn.live.Pauses().Total()
	for a := range conn.attempts {
		if a.sentAt.IsZero() {
			continue
		}
		paused, isPaused := conn.deadlines.Paused(&a.deadline)
		askingAPerson = askingAPerson || isPaused
		allowed = max(allowed, a.allowed())
		if sent := a.sentAt.Add(paused); oldest.IsZero() || sent.Before(oldest) {
			oldest = sent
		}
	}
	switch {
	case askingAPerson:
		return time.Now().Add(conn.instance.cfg.Server.Timeout)
	case oldest.IsZero():
		return oldest
	}
	return later(oldest, conn.lastAnswer).Add(allowed)
}

// active is the guard of that name, for a timer armed or a keepalive sent after that many answers.
func (conn *connection) active(answersThen int) bool {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	return conn.callAnswers > answersThen || conn.instance.throttledFor() > 0 || time.Now().Before(conn.busyUntil())
}

func (conn *connection) answers() int {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	return conn.callAnswers
}

// silentFor returns how long calls have waited with no word at all from the server, and whether any
// call waits. One that waits for a person is not silent. The caller holds mu.
func (conn *connection) silentFor() (silence time.Duration, anyWaits bool) {
	for a := range conn.attempts {
		if a.sentAt.IsZero() {
			continue
		}
		anyWaits = true
		if _, isPaused := conn.deadlines.Paused(&a.deadline); isPaused {
			return 0, true
		}
		silence = max(silence, time.Since(later(a.sentAt, conn.lastAnswer)))
	}
	return silence, anyWaits
}

// watchSilence sets the one timer that all calls share, unless it is set. The caller holds mu.
func (conn *connection) watchSilence(wait time.Duration) {
	if conn.watchingSilence || conn.gate == shut {
		return
	}
	conn.watchingSilence = true
	if conn.silenceTimer == nil {
		conn.silenceTimer = time.AfterFunc(wait, conn.checkSilence)
	} else {
		conn.silenceTimer.Reset(wait)
	}
}

func (conn *connection) checkSilence() {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	conn.watchingSilence = false
	silence, anyWaits := conn.silentFor()
	limit := conn.instance.cfg.Waits.Silence
	switch {
	case !anyWaits:
	case silence < limit:
		conn.watchSilence(limit - silence)
	default:
		conn.onLoop(func() {
			if !conn.keepalives.out {
				conn.instance.step(event{name: states.Silence})
			}
		})
		conn.watchSilence(limit + conn.instance.cfg.Waits.Keepalive)
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
