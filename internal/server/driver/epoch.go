package driver

import (
	"context"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/states"
)

// An epoch lasts from one dial or drop to the next. Work and timers belong to the epoch that
// started them, and what they report later is stale. The loop owns all but ctx.
type epoch struct {
	ctx    context.Context
	cancel context.CancelFunc
	dial   *Dial
	link   *link // once its dial has succeeded
	// timers are named by the event that they lead to.
	timers map[states.Event]*timer
	// stopWatching ends the wait for a login.
	stopWatching context.CancelFunc
}

// A timer's address tells it from one that has replaced it.
type timer struct{ stop func() bool }

func newEpoch() *epoch {
	e := &epoch{timers: map[states.Event]*timer{}}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	return e
}

func (s *Server) nextEpoch() {
	s.epoch.cancel()
	for _, armed := range s.epoch.timers {
		armed.stop()
	}
	s.epoch = newEpoch()
	s.next.NextAttempt = time.Time{}
}

// after sets the epoch's one timer of that name. fire runs on the loop, unless the timer has been
// replaced or cancelled by then.
func (s *Server) after(name states.Event, wait time.Duration, fire func()) {
	s.afterPreparing(name, wait, func() func() { return fire })
}

// afterPreparing is after for an event whose facts need I/O: prepare runs off the loop, and returns fire.
func (s *Server) afterPreparing(name states.Event, wait time.Duration, prepare func() (fire func())) {
	e := s.epoch
	e.disarm(name)
	armed := &timer{}
	armed.stop = timing.AfterFunc(wait, func() {
		fire := prepare()
		s.mailbox.Push(func() {
			if e == s.epoch && e.timers[name] == armed {
				delete(e.timers, name)
				fire()
			}
		})
	})
	e.timers[name] = armed
}

func (e *epoch) disarm(name states.Event) {
	if armed := e.timers[name]; armed != nil {
		armed.stop()
		delete(e.timers, name)
	}
}

// onLoop runs work on the loop, unless the link has been dropped by then.
func (l *link) onLoop(work func()) {
	l.server.mailbox.Push(func() {
		if l.epoch == l.server.epoch {
			work()
		}
	})
}
