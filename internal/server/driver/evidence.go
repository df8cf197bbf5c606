package driver

import (
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/states"
)

// An answer that comes this soon after a call was given up only acknowledges its cancellation.
const acknowledgementTime = time.Second

// evidence is what a link's calls have shown of the server. The guards are read off it. link.mu guards it.
type evidence struct {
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
func (e *evidence) noteAnswer(sentAt time.Time) {
	e.lastAnswer = time.Now()
	if sentAt.After(e.abandoned.lastSent) {
		e.abandoned = abandoned{}
	}
}

func (e *evidence) noteAbandoned(v *visit) {
	e.lastAbandoned = time.Now()
	a := &e.abandoned
	a.count++
	if a.count == 1 || v.sentAt.Before(a.firstSent) {
		a.firstSent = v.sentAt
	}
	a.lastSent = later(a.lastSent, v.sentAt)
	a.allowed = max(a.allowed, v.allowed())
}

// LateAnswer implements session.Events. A server that does finish its calls is slow, and not stalled.
func (l *link) LateAnswer() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastAnswer = time.Now()
	if l.abandoned.count > 0 {
		l.abandoned.count--
		l.callAnswers++
	}
	if time.Since(l.lastAbandoned) > acknowledgementTime {
		l.timeouts = streak{}
	}
}

// noteTimeout raises stalled once the breaker's trial has timed out too. Calls that were in flight
// together count as one.
func (l *link) noteTimeout(v *visit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := &l.timeouts
	t.uncountedSince = time.Now()
	if t.count > 0 && v.sentAt.Before(t.lastEnd) {
		return
	}
	if t.count == 0 {
		t.firstSent = v.sentAt
	}
	t.count++
	t.lastEnd = time.Now()
	s := l.server
	if t.count <= s.cfg.Server.Breaker.Failures {
		return
	}
	hasOlderCall := false
	for other := range l.visits {
		hasOlderCall = hasOlderCall || other != v && !other.sentAt.IsZero() && other.sentAt.Before(t.firstSent)
	}
	failure := fault.New(fault.Lost, fault.Stalled, "%d calls in a row got no answer within their timeout", t.count)
	facts := fact(states.Active, hasOlderCall)
	s.raise(event{name: states.Stalled, epoch: l.epoch, facts: facts, failure: s.cfg.World.Explain(failure)})
}

// addsUpToATimeout is asked of a call that timed out after a wait for its slot, and so had only part of its
// time. In a steady queue every call does, so the parts count as one timeout when together they have lasted
// as long. The breaker then empties the queue, and its trials, which have all their time, decide.
func (l *link) addsUpToATimeout(v *visit) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := &l.timeouts
	if t.uncountedSince.IsZero() {
		t.uncountedSince = v.sentAt
	}
	if time.Since(t.uncountedSince) < v.timeout {
		return false
	}
	t.uncountedSince = time.Now()
	return true
}

// isNewBreak reports whether a broken request is news: those that broke with one socket, ours or a
// proxy's, count once.
func (l *link) isNewBreak(v *visit) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if v.sentAt.Before(l.lastBreak) {
		return false
	}
	l.lastBreak = time.Now()
	return true
}

// busyUntil returns the time until which an unanswered call excuses the server's silence.
// The caller holds mu.
func (l *link) busyUntil() time.Time {
	var oldest time.Time
	var allowed time.Duration
	if l.abandoned.count > 0 {
		oldest, allowed = l.abandoned.firstSent, l.abandoned.allowed
	}
	_, askingAPerson := l.conn.Pauses().Total()
	for v := range l.visits {
		if v.sentAt.IsZero() {
			continue
		}
		paused, isPaused := l.deadlines.Paused(&v.deadline)
		askingAPerson = askingAPerson || isPaused
		allowed = max(allowed, v.allowed())
		if sent := v.sentAt.Add(paused); oldest.IsZero() || sent.Before(oldest) {
			oldest = sent
		}
	}
	switch {
	case askingAPerson:
		return time.Now().Add(l.server.cfg.Server.Timeout)
	case oldest.IsZero():
		return oldest
	}
	return later(oldest, l.lastAnswer).Add(allowed)
}

// active is the guard of that name, for a timer armed or a keepalive sent after that many answers.
func (l *link) active(answersThen int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.callAnswers > answersThen || l.server.throttledFor() > 0 || time.Now().Before(l.busyUntil())
}

func (l *link) answers() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.callAnswers
}

// silentFor returns how long calls have waited with no word at all from the server, and whether any
// call waits. One that waits for a person is not silent. The caller holds mu.
func (l *link) silentFor() (silence time.Duration, anyWaits bool) {
	for v := range l.visits {
		if v.sentAt.IsZero() {
			continue
		}
		anyWaits = true
		if _, isPaused := l.deadlines.Paused(&v.deadline); isPaused {
			return 0, true
		}
		silence = max(silence, time.Since(later(v.sentAt, l.lastAnswer)))
	}
	return silence, anyWaits
}

// watchSilence sets the one timer that all calls share, unless it is set. The caller holds mu.
func (l *link) watchSilence(wait time.Duration) {
	if l.watchingSilence || l.gate == shut {
		return
	}
	l.watchingSilence = true
	if l.silenceTimer == nil {
		l.silenceTimer = time.AfterFunc(wait, l.checkSilence)
	} else {
		l.silenceTimer.Reset(wait)
	}
}

func (l *link) checkSilence() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.watchingSilence = false
	silence, anyWaits := l.silentFor()
	limit := l.server.cfg.Waits.Silence
	switch {
	case !anyWaits:
	case silence < limit:
		l.watchSilence(limit - silence)
	default:
		l.onLoop(func() {
			if !l.keepalives.out {
				l.server.step(event{name: states.Silence})
			}
		})
		l.watchSilence(limit + l.server.cfg.Waits.Keepalive)
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
