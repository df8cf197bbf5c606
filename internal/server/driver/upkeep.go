package driver

import (
	"context"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/states"
)

func (s *Server) armTick(l *link) {
	configured := s.cfg.Server.KeepaliveInterval
	interval := timing.KeepaliveInterval
	if configured > 0 {
		interval = max(configured, s.cfg.Waits.KeepaliveFloor)
	}
	l.mu.Lock()
	now, due, busyUntil, answers := time.Now(), l.lastAnswer.Add(interval), l.busyUntil(), l.callAnswers
	l.mu.Unlock()
	if !due.After(now) {
		due = now.Add(interval)
	}
	if l.silent(answers) && busyUntil.After(now) && busyUntil.Before(due) {
		due = busyUntil // ask again as soon as its excuse runs out
	}
	s.after(states.Tick, max(due.Sub(now), s.heldFor()), func() {
		pingless := configured == 0 && s.cfg.Server.Transport == config.Stdio && !l.silent(l.answers())
		s.step(event{name: states.Tick, facts: append(fact(states.Pingless, pingless), fact(states.Active, l.active(answers))...)})
	})
}

// silent reports whether the last keepalive went unanswered, and no call has been answered since.
func (l *link) silent(answers int) bool { return l.unanswered && answers == l.answersAtSilence }

// ownRequest runs one of our own requests off the loop, in its turn and after any Retry-After.
func (s *Server) ownRequest(l *link, wait time.Duration, send func(context.Context)) {
	s.workers.Go(func() {
		ctx := l.epoch.ctx
		for ; wait > 0 || s.heldFor() > 0; wait = 0 {
			if !timing.Sleep(ctx, max(wait, s.heldFor())) {
				return
			}
		}
		if l.takeSlot(ctx) {
			defer l.freeSlot()
			send(ctx)
		}
	})
}

func (s *Server) keepalive(l *link) {
	if l.keepaliveOut {
		return
	}
	l.keepaliveOut = true
	s.ownRequest(l, 0, func(ctx context.Context) {
		l.mu.Lock()
		sentAt, answers, vouched := time.Now(), l.callAnswers, l.vouched
		l.vouched = nil
		l.mu.Unlock()
		failure := l.conn.Keepalive(ctx)
		if failure != nil && failure.Class != fault.Request {
			l.Failed(failure)
			return
		}
		if vouched != nil {
			close(vouched)
		}
		if failure == nil || ctx.Err() == nil {
			s.keepaliveEnded(l, sentAt, answers, failure)
		}
	})
}

func (s *Server) keepaliveEnded(l *link, sentAt time.Time, answersThen int, failure *fault.Error) {
	ev := event{name: states.KeepaliveOK, epoch: l.epoch}
	if failure != nil {
		if failure.Cause == fault.Timeout {
			failure = fault.New(fault.Lost, fault.Unresponsive, "the server did not answer a keepalive within %s", s.cfg.Waits.Keepalive)
		}
		ev.name, ev.failure = states.KeepaliveFailed, s.cfg.World.Explain(failure)
	}
	s.mailbox.Push(func() {
		l.mu.Lock()
		if failure == nil {
			l.answered(sentAt, time.Now())
		}
		l.keepaliveOut, l.unanswered, l.answersAtSilence = false, failure != nil, answersThen
		waiting := l.vouched != nil
		l.mu.Unlock()
		if failure != nil {
			// A 429 is an answer, with or without Retry-After.
			ev.facts = fact(states.Active, failure.Cause == fault.RateLimited || l.active(answersThen))
		}
		if s.step(ev); waiting {
			l.Doubt() // a call was refused after this keepalive had left, and awaits a verdict
		}
	})
}

// list fetches the tools, no sooner than a moment after the last listing. A notice that comes
// meanwhile leads to one more; a failure keeps the last good list, and is tried again later.
func (s *Server) list(l *link) {
	if l.listOut {
		return
	}
	l.listOut = true
	s.ownRequest(l, time.Until(l.lastList.Add(s.cfg.Waits.Relist)), func(epochCtx context.Context) {
		ctx, cancel := context.WithTimeout(epochCtx, s.cfg.Server.ConnectTimeout)
		defer cancel()
		l.changed.Store(false)
		tools, failure := l.conn.List(ctx)
		switch {
		case failure == nil:
			s.mailbox.Push(func() {
				if l.listOut, l.lastList, l.listFailures = false, time.Now(), 0; l.epoch == s.epoch {
					s.offered = tools
				}
				s.step(event{name: states.ToolsListed, epoch: l.epoch})
				if l.changed.Load() && l.epoch == s.epoch {
					s.step(event{name: states.ToolsChanged})
				}
			})
		case epochCtx.Err() != nil:
		case failure.Class != fault.Request:
			l.Failed(failure)
		default:
			explained := s.cfg.World.Explain(failure)
			s.mailbox.Push(func() { s.listFailed(l, explained) })
		}
	})
}

func (s *Server) listFailed(l *link, failure *fault.Error) {
	if l.listOut, l.lastList = false, time.Now(); l.epoch != s.epoch {
		return
	}
	if l.listFailures++; l.listFailures == 1 {
		s.cfg.Logger.Warn("listing tools failed; the last good list stays", "error", failure)
	}
	l.Doubt()
	const mostDoublings = 6
	s.after(states.ToolsChanged, s.cfg.Waits.Doubt<<min(l.listFailures-1, mostDoublings), func() { s.step(event{name: states.ToolsChanged}) })
}

// limit returns the nearer recycling limit, or the zero time.
func (l *link) limit() (due time.Time) {
	cfg := l.server.cfg.Server
	if cfg.URL != "" {
		return due
	}
	if cfg.MaxLifetime > 0 {
		due = l.born.Add(cfg.MaxLifetime)
	}
	if idle := l.lastEnd.Add(cfg.IdleTimeout); cfg.IdleTimeout > 0 && (due.IsZero() || idle.Before(due)) {
		due = idle
	}
	return due
}

func (s *Server) armExpiry(l *link) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch due := l.limit(); {
	case due.IsZero():
	case time.Now().Before(due):
		s.after(states.Expire, time.Until(due), func() { s.expire(l) })
	default:
		l.whenQuiet(func() { s.mailbox.Push(func() { s.expire(l) }) })
	}
}

func (s *Server) expire(l *link) {
	if l.epoch != s.epoch {
		return
	}
	l.mu.Lock()
	due := !time.Now().Before(l.limit())
	quiet := due && len(l.flights) == 0
	l.closed = quiet // so that no call begins between this fact and the drop
	l.mu.Unlock()
	if due {
		s.step(event{name: states.Expire, facts: fact(states.Quiet, quiet)})
	} else {
		s.armExpiry(l) // a call has moved the idle limit since the timer was set
	}
}
