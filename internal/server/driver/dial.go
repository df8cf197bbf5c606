package driver

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/states"
)

var errConnectTimeout = errors.New("connect_timeout")

// dial waits for the previous connection to be wholly gone, so that two children never overlap.
func (s *Server) dial(attended bool) {
	s.nextEpoch()
	s.next.Dials++
	e, previous, reaped := s.epoch, s.reaped, make(chan struct{})
	s.reaped = reaped
	go func() {
		if previous != nil {
			<-previous
		}
		if e.ctx.Err() != nil {
			close(reaped)
			return
		}
		s.runDial(e, attended, reaped)
	}()
}

func (s *Server) runDial(e *epoch, attended bool, reaped chan struct{}) {
	ctx, cancel := context.WithCancelCause(e.ctx)
	defer cancel(nil)
	// The timeout is reported when it falls, not when the dial has finished cleaning up.
	var settled atomic.Bool
	var deadlines timing.Deadlines
	var deadline timing.Deadline
	defer deadlines.Close()
	limit := s.cfg.Server.ConnectTimeout
	deadlines.Start(&deadline, limit, func(cause error) {
		if settled.CompareAndSwap(false, true) {
			s.raise(failed(e, s.cfg.World.Explain(fault.New(fault.Lost, fault.ConnectTimeout, "not connected within %s (connect_timeout)", limit))))
			cancel(cause)
		}
	}, errConnectTimeout)
	conn, tools, failure := s.cfg.World.Dial(ctx, attended, &deadline.Own)
	deadlines.Stop(&deadline)
	switch inTime := settled.CompareAndSwap(false, true); {
	case failure != nil:
		if abandoned := e.ctx.Err() != nil && errors.Is(failure, context.Canceled); inTime && !abandoned {
			s.hold(failure.RetryAfter)
			s.raise(failed(e, s.cfg.World.Explain(failure)))
		}
		close(reaped)
	case !inTime:
		s.reap(conn, reaped)
	default:
		s.mailbox.Push(func() {
			if e == s.epoch {
				e.link, s.offered = s.newLink(e, conn, reaped), tools
			} else {
				go s.reap(conn, reaped)
			}
			s.step(event{name: states.DialOK, epoch: e})
		})
	}
}

func (s *Server) reap(conn Conn, reaped chan<- struct{}) {
	defer close(reaped)
	if err := conn.Close(); err != nil {
		s.stuck.Store(&err)
		s.cfg.Logger.Warn("a connection did not close cleanly", "error", err)
	}
}

func (s *Server) drop(ev event) {
	l, stopping := s.epoch.link, ev.name == states.Stop
	if l != nil {
		if l.dropReason = ev.failure; ev.failure == nil {
			cause := cmp.Or(ev.cause, fault.Requested)
			l.dropReason = fault.New(fault.Lost, cause, "the connection was dropped (%s)", cause)
		} else if ev.failure.Class == fault.Request {
			l.dropReason = fault.Reclass(ev.failure, fault.Lost)
		}
		// An HTTP call's own request may outlive the session, and say whether it ran.
		patient := s.cfg.Server.URL != "" && !stopping
		quiet := l.shut(patient)
		s.draining = l
		l.deadlines.Close()
		go func() {
			if patient && !timing.Await(quiet, s.cfg.Waits.LearnFate) {
				l.shut(false)
			}
			s.reap(l.conn, l.reaped)
		}()
	} else if stopping && s.draining != nil {
		s.draining.shut(false)
	}
	s.next.link = nil
	s.nextEpoch()
}

// armProbe also watches for a login, from this process or another, which brings the probe forward.
func (s *Server) armProbe(wait time.Duration) {
	e := s.epoch
	probe := func() func() {
		facts := fact(states.Enabled, s.cfg.World.Enabled())
		return func() { s.step(event{name: states.SelfProbe, facts: facts}) }
	}
	s.next.NextAttempt = time.Now().Add(wait)
	s.arm(states.SelfProbe, wait, probe)
	if e.stopWatching != nil {
		e.stopWatching()
	}
	var ctx context.Context
	ctx, e.stopWatching = context.WithCancel(e.ctx)
	s.workers.Go(func() {
		if s.cfg.World.AwaitLogin(ctx) {
			s.mailbox.Push(func() {
				if ctx.Err() == nil {
					s.arm(states.SelfProbe, 0, probe)
				}
			})
		}
	})
}
