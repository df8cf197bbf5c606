package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/states"
)

var errConnectTimeout = fmt.Errorf("connect_timeout: %w", context.DeadlineExceeded)

// Dial is one dial, as the world sees it. It runs on a goroutine of its own.
type Dial struct {
	// Attended is set if a person may be prompted.
	Attended bool

	server   *Server
	epoch    *epoch
	deadline timing.Deadline
	// over is set by whichever comes first, the dial's end or its timeout. Only that one is raised.
	over atomic.Bool
	// turn is set before crowded is raised, and resumed is closed by the effect resume_dial.
	turn    <-chan struct{}
	resumed chan struct{}
}

// Pauses stops the dial's clock, for a wait that is not the server's doing.
func (d *Dial) Pauses() *timing.Pauses { return &d.deadline.Own }

// AwaitTurn returns once turn is closed and the table lets the dial go on, or false if ctx ends first.
// It may be called once.
func (d *Dial) AwaitTurn(ctx context.Context, turn <-chan struct{}) bool {
	if timing.IsClosed(turn) {
		return true
	}
	resumeClock := d.Pauses().Begin()
	defer resumeClock()
	d.turn = turn
	d.server.raise(event{name: states.Crowded, epoch: d.epoch, cause: fault.Queued})
	select {
	case <-d.resumed:
		return true
	case <-ctx.Done():
		return false
	}
}

// Respawned says that the dial is about to start a second child.
func (d *Dial) Respawned() { d.server.raise(event{name: states.Respawned, epoch: d.epoch}) }

func (s *Server) awaitSlot(e *epoch) {
	s.workers.Go(func() {
		select {
		case <-e.dial.turn:
			s.raise(event{name: states.SlotFree, epoch: e})
		case <-e.ctx.Done():
		}
	})
}

func (d *Dial) resume() { close(d.resumed) }

// dial waits for the previous connection to be wholly gone, so that two children never overlap.
func (s *Server) dial(attended bool) {
	s.nextEpoch()
	s.next.Dials++
	d := &Dial{Attended: attended, server: s, epoch: s.epoch, resumed: make(chan struct{})}
	s.epoch.dial = d
	previousGone, gone := s.lastGone, make(chan struct{})
	s.lastGone = gone
	go func() {
		if previousGone != nil {
			<-previousGone
		}
		d.run(gone)
	}()
}

// run closes gone when the dial has left nothing behind, or else hands that duty to the link.
func (d *Dial) run(gone chan struct{}) {
	s, e := d.server, d.epoch
	if e.ctx.Err() != nil {
		close(gone)
		return
	}
	conn, tools, failure := d.runInTime()
	inTime := d.over.CompareAndSwap(false, true)
	switch {
	case failure != nil:
		wasAbandoned := e.ctx.Err() != nil && errors.Is(failure, context.Canceled)
		if inTime && !wasAbandoned {
			s.throttle(failure.RetryAfter)
			s.raiseFailure(e, failure)
		}
		close(gone)
	case !inTime:
		s.closeConn(conn, gone)
	default:
		s.mailbox.Push(func() {
			if e == s.epoch {
				e.link, s.latestTools = s.newLink(e, conn, gone), tools
			} else {
				go s.closeConn(conn, gone)
			}
			s.step(event{name: states.DialOK, epoch: e})
		})
	}
}

// runInTime reports the timeout when it falls, and not when the dial has finished cleaning up.
func (d *Dial) runInTime() (Conn, *listing.Listing, *fault.Error) {
	s := d.server
	ctx, cancel := context.WithCancelCause(d.epoch.ctx)
	defer cancel(nil)
	limit := s.cfg.Server.ConnectTimeout
	timeOut := func(cause error) {
		if d.over.CompareAndSwap(false, true) {
			failure := fault.New(fault.Lost, fault.ConnectTimeout, "not connected within %s (connect_timeout)", limit)
			s.raiseFailure(d.epoch, failure)
			cancel(cause)
		}
	}
	var deadlines timing.Deadlines
	defer deadlines.Close()
	deadlines.Start(&d.deadline, limit, timeOut, errConnectTimeout)
	defer deadlines.Stop(&d.deadline)
	return s.cfg.World.Dial(ctx, d)
}

func (s *Server) closeConn(conn Conn, gone chan<- struct{}) {
	defer close(gone)
	if err := conn.Close(); err != nil {
		s.stuck.Store(&err)
		s.cfg.Logger.Warn("a connection did not close cleanly", "error", err)
	}
}

func (s *Server) drop(ev event) {
	stopping := ev.name == states.Stop
	if l := s.epoch.link; l != nil {
		// An HTTP call's own request may outlive the session, and say whether it ran.
		patient := s.cfg.Server.URL != "" && !stopping
		s.dropLink(l, reasonOf(ev), patient)
	} else if stopping && s.lastDropped != nil {
		s.lastDropped.shut(false)
	}
	s.next.link, s.next.waitIsFree = nil, false
	s.nextEpoch()
}

func (s *Server) dropLink(l *link, reason *fault.Error, patient bool) {
	l.dropReason, s.lastDropped = reason, l
	quiet := l.shut(patient)
	l.deadlines.Close()
	go func() {
		if patient && !timing.Await(quiet, s.cfg.Waits.LearnFate) {
			l.shut(false)
		}
		s.closeConn(l.conn, l.gone)
	}()
}

// reasonOf is what the calls in flight are told of a drop.
func reasonOf(ev event) *fault.Error {
	switch {
	case ev.failure == nil:
		cause := cmp.Or(ev.cause, fault.Requested)
		return fault.New(fault.Lost, cause, "the connection was dropped (%s)", cause)
	case ev.failure.Class == fault.Request:
		return fault.Reclass(ev.failure, fault.Lost)
	}
	return ev.failure
}

func (s *Server) armRetry(wait time.Duration) {
	s.next.NextAttempt = time.Now().Add(wait)
	s.after(states.RetryDue, wait, func() { s.step(event{name: states.RetryDue}) })
}

// armProbe also watches for a login, from this process or another.
func (s *Server) armProbe(wait time.Duration) {
	e := s.epoch
	s.next.NextAttempt = time.Now().Add(wait)
	s.afterPreparing(states.SelfProbe, wait, func() func() {
		facts := fact(states.Enabled, s.cfg.World.Enabled())
		return func() { s.step(event{name: states.SelfProbe, facts: facts}) }
	})
	if e.stopWatching != nil {
		e.stopWatching()
	}
	var watch context.Context
	watch, e.stopWatching = context.WithCancel(e.ctx)
	s.workers.Go(func() {
		if !s.cfg.World.AwaitLogin(watch) {
			return
		}
		facts := fact(states.Enabled, s.cfg.World.Enabled())
		s.mailbox.Push(func() {
			if e == s.epoch {
				s.step(event{name: states.Login, facts: facts})
			}
		})
	})
}
