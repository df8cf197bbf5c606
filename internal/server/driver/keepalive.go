package driver

import (
	"context"
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/states"
)

// keepalives is what the loop knows of one link's.
type keepalives struct {
	out bool
	// missed is set if the last one failed, and answersAtMiss counts the calls answered before it left.
	missed        bool
	answersAtMiss int
	lastDoubt     time.Time
}

// stillMissed reports whether the last keepalive failed, and no call has been answered since.
func (k *keepalives) stillMissed(answers int) bool { return k.missed && answers == k.answersAtMiss }

func (s *Server) armTick(l *link) {
	interval := timing.KeepaliveInterval
	if configured := s.cfg.Server.KeepaliveInterval; configured > 0 {
		interval = max(configured, s.cfg.Waits.KeepaliveFloor)
	}
	l.mu.Lock()
	due, busyUntil, answers := l.lastAnswer.Add(interval), l.busyUntil(), l.callAnswers
	l.mu.Unlock()
	now := time.Now()
	if !due.After(now) {
		due = now.Add(interval)
	}
	excuseEndsFirst := busyUntil.After(now) && busyUntil.Before(due)
	if l.keepalives.stillMissed(answers) && excuseEndsFirst {
		due = busyUntil
	}
	s.after(states.Tick, max(due.Sub(now), s.throttledFor()), func() {
		facts := slices.Concat(fact(states.Pingless, s.pingless(l)), fact(states.Active, l.active(answers)))
		s.step(event{name: states.Tick, facts: facts})
	})
}

// pingless is the guard of that name.
func (s *Server) pingless(l *link) bool {
	hasNoKeepalive := s.cfg.Server.Transport == config.Stdio && s.cfg.Server.KeepaliveInterval == 0
	return hasNoKeepalive && !l.keepalives.stillMissed(l.answers()) && !s.distrusted()
}

// awaitThrottle waits out any Retry-After, and reports false if the link is dropped first.
func (l *link) awaitThrottle() bool {
	for l.server.throttledFor() > 0 {
		if !timing.Sleep(l.epoch.ctx, l.server.throttledFor()) {
			return false
		}
	}
	return l.epoch.ctx.Err() == nil
}

// keepalive sends one, in its turn. A silent call may hold the last slot for minutes, so it waits for
// one no longer than it takes a call to count as silent.
func (s *Server) keepalive(l *link, callIsSilent bool) {
	if l.keepalives.out {
		return
	}
	l.keepalives.out = true
	patience := s.cfg.Waits.Silence
	if callIsSilent {
		patience = 0
	}
	s.workers.Go(func() {
		if !l.awaitThrottle() {
			return
		}
		turn, cancel := context.WithTimeout(l.epoch.ctx, patience)
		defer cancel()
		if taken, _ := l.takeSlot(turn); taken {
			defer l.freeSlot()
		}
		if l.epoch.ctx.Err() == nil {
			l.sendKeepalive()
		}
	})
}

// A check is one keepalive, and what it found.
type check struct {
	sentAt      time.Time
	answersThen int
	failure     *fault.Error
	frozen      bool
}

func (l *link) sendKeepalive() {
	l.mu.Lock()
	c := check{sentAt: time.Now(), answersThen: l.callAnswers}
	sessionChecked := l.sessionChecked
	l.sessionChecked = nil
	l.mu.Unlock()

	failure := l.conn.Keepalive(l.epoch.ctx)
	if failure != nil && failure.Class != fault.Request {
		l.Failed(failure)
		return
	}
	if sessionChecked != nil {
		close(sessionChecked)
	}
	if failure != nil && l.epoch.ctx.Err() != nil {
		return
	}
	s := l.server
	if failure != nil && failure.Cause == fault.Timeout {
		c.frozen = l.conn.Frozen()
		failure = fault.New(fault.Lost, fault.Unresponsive,
			"the server did not answer a keepalive within %s", s.cfg.Waits.Keepalive)
	}
	if failure != nil {
		c.failure = s.cfg.World.Explain(failure)
	}
	s.mailbox.Push(func() { s.keepaliveEnded(l, c) })
}

func (s *Server) keepaliveEnded(l *link, c check) {
	l.keepalives.out = false
	l.keepalives.missed, l.keepalives.answersAtMiss = c.failure != nil, c.answersThen
	l.mu.Lock()
	if c.failure == nil {
		l.noteAnswer(c.sentAt)
	}
	silence, _ := l.silentFor()
	// A call that was refused after this keepalive had left needs the verdict of another.
	anotherIsAwaited := l.sessionChecked != nil
	l.mu.Unlock()

	ev := event{name: states.KeepaliveOK, epoch: l.epoch, facts: fact(states.Distrusted, s.distrusted())}
	if c.failure != nil {
		isAnswer := c.failure.Cause == fault.RateLimited // with or without Retry-After
		active := isAnswer || !c.frozen && l.active(c.answersThen)
		unheard := active && c.failure.Cause == fault.Unresponsive && silence >= s.cfg.Waits.Silence
		if unheard {
			l.served.Store(false) // so that the next result is proof again
		}
		ev.name, ev.failure = states.KeepaliveFailed, c.failure
		ev.facts = slices.Concat(fact(states.Active, active), fact(states.Unheard, unheard))
	}
	s.step(ev)
	if anotherIsAwaited {
		l.Doubt()
	}
}

// sessionProvesLost waits for the verdict of a keepalive that is sent after this moment.
func (l *link) sessionProvesLost(ctx context.Context) bool {
	l.mu.Lock()
	if l.sessionChecked == nil {
		l.sessionChecked = make(chan struct{})
	}
	checked := l.sessionChecked
	l.mu.Unlock()
	l.Doubt()
	ctx, cancel := context.WithTimeout(ctx, l.server.cfg.Waits.Connection)
	defer cancel()
	select {
	case <-checked:
	case <-ctx.Done():
	case <-l.epoch.ctx.Done():
	}
	failure := l.failure.Load()
	return failure != nil && failure.Cause == fault.SessionLost
}
