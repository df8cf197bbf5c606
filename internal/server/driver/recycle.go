package driver

import (
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/states"
)

// recycleAt returns the nearer of the idle and the lifetime limit, or the zero time. The caller holds mu.
func (l *link) recycleAt() (due time.Time) {
	cfg := &l.server.cfg.Server
	if cfg.MaxLifetime > 0 {
		due = l.born.Add(cfg.MaxLifetime)
	}
	idleAt := l.lastEnd.Add(cfg.IdleTimeout)
	if cfg.IdleTimeout > 0 && (due.IsZero() || idleAt.Before(due)) {
		due = idleAt
	}
	return due
}

func (s *Server) armExpiry(l *link) {
	l.mu.Lock()
	defer l.mu.Unlock()
	due := l.recycleAt()
	expire := func() { s.expire(l) }
	switch {
	case due.IsZero():
	case time.Now().Before(due):
		s.after(states.Expire, time.Until(due), expire)
	default:
		l.whenQuiet(func() { l.onLoop(expire) })
	}
}

func (s *Server) expire(l *link) {
	subscribed := s.cfg.World.Subscribed()
	l.mu.Lock()
	if subscribed { // which is as good as a call, to the idle limit
		l.lastEnd = time.Now()
	}
	isDue := !time.Now().Before(l.recycleAt())
	quiet := isDue && len(l.visits) == 0
	if quiet {
		l.gate = shut // so that no call begins between this fact and the drop
	}
	l.mu.Unlock()
	if isDue {
		s.step(event{name: states.Expire, facts: fact(states.Quiet, quiet)})
	} else {
		s.armExpiry(l) // a call has moved the idle limit since the timer was set
	}
}

// hold makes new calls wait. Before a stop, whoever asked for the drain bounds it.
func (s *Server) hold(l *link, cause string) {
	l.mu.Lock()
	l.gate = held
	l.mu.Unlock()
	s.next.waitIsFree = true
	if cause == fault.Recycled {
		s.after(states.DrainExpired, s.cfg.Waits.Drain, func() { s.step(event{name: states.DrainExpired}) })
	} else {
		s.epoch.disarm(states.DrainExpired)
	}
}

// release lets calls through for as long as they were held, and until those that were waited for have
// ended, before the next drain.
func (s *Server) release(l *link) {
	l.mu.Lock()
	l.gate, l.drainAt = open, time.Now().Add(s.cfg.Waits.Drain)
	for v := range l.visits {
		v.outlasted = true
	}
	l.longCalls = len(l.visits)
	l.mu.Unlock()
	s.next.waitIsFree = false
}
