package server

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
	attended bool

	instance *Instance
	epoch    *epoch
	deadline timing.Deadline
	// over is set by whichever comes first, the dial's end or its timeout. Only that one is raised.
	over atomic.Bool
	// turn is set before crowded is raised, and resumed is closed by the effect resume_dial.
	turn    <-chan struct{}
	resumed chan struct{}
}

// Attended reports whether a person may be prompted.
func (d *Dial) Attended() bool { return d.attended }

// Called reports whether the server has been sent anything that leaves a trace, or is about to be, since it was last recycled.
func (d *Dial) Called() bool { return d.instance.called.Load() }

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
	d.instance.raise(event{name: states.Crowded, epoch: d.epoch, cause: fault.Queued})
	select {
	case <-d.resumed:
		return true
	case <-ctx.Done():
		return false
	}
}

// Respawned says that the dial is about to start a second child.
func (d *Dial) Respawned() { d.instance.raise(event{name: states.Respawned, epoch: d.epoch}) }

func (in *Instance) awaitSlot(e *epoch) {
	in.workers.Go(func() {
		select {
		case <-e.dial.turn:
			in.raise(event{name: states.SlotFree, epoch: e})
		case <-e.ctx.Done():
		}
	})
}

func (d *Dial) resume() { close(d.resumed) }

// dial waits for the previous connection to be wholly gone, so that two children never overlap.
func (in *Instance) dial(attended bool) {
	in.nextEpoch()
	in.next.Dials++
	d := &Dial{attended: attended, instance: in, epoch: in.epoch, resumed: make(chan struct{})}
	in.epoch.dial = d
	previousGone, gone := in.lastGone, make(chan struct{})
	in.lastGone = gone
	go func() {
		if previousGone != nil {
			<-previousGone
		}
		d.run(gone)
	}()
}

// run closes gone when the dial has left nothing behind, or else hands that duty to the connection.
func (d *Dial) run(gone chan struct{}) {
	in, e := d.instance, d.epoch
	if e.ctx.Err() != nil {
		close(gone)
		return
	}
	live, tools, failure := d.runInTime()
	inTime := d.over.CompareAndSwap(false, true)
	switch {
	case failure != nil:
		wasAbandoned := e.ctx.Err() != nil && errors.Is(failure, context.Canceled)
		if inTime && !wasAbandoned {
			in.throttle(failure.RetryAfter)
			in.raiseFailure(e, failure)
		}
		close(gone)
	case !inTime:
		in.closeLive(live, gone)
	default:
		in.mailbox.Push(func() {
			if e == in.epoch {
				in.expectRecordedTools(tools)
				e.connection, in.latestTools = in.newConnection(e, live, gone), tools
			} else {
				go in.closeLive(live, gone)
			}
			in.step(event{name: states.DialOK, epoch: e})
		})
	}
}

// runInTime reports the timeout when it falls, and not when the dial has finished cleaning up.
func (d *Dial) runInTime() (Live, *listing.Listing, *fault.Error) {
	in := d.instance
	ctx, cancel := context.WithCancelCause(d.epoch.ctx)
	defer cancel(nil)
	limit := in.cfg.Server.ConnectTimeout
	timeOut := func(cause error) {
		if d.over.CompareAndSwap(false, true) {
			failure := fault.New(fault.Lost, fault.ConnectTimeout, "not connected within %s (connect_timeout)", limit)
			in.raiseFailure(d.epoch, failure)
			cancel(cause)
		}
	}
	var deadlines timing.Deadlines
	defer deadlines.Close()
	deadlines.Start(&d.deadline, limit, timeOut, errConnectTimeout)
	defer deadlines.Stop(&d.deadline)
	return in.cfg.World.Dial(ctx, d)
}

func (in *Instance) closeLive(live Live, gone chan<- struct{}) {
	defer close(gone)
	if err := live.Close(); err != nil {
		in.stuck.Store(&err)
		in.cfg.Logger.Warn("a connection did not close cleanly", "error", err)
	}
}

func (in *Instance) drop(ev event) {
	stopping := ev.name == states.Stop
	if conn := in.epoch.connection; conn != nil {
		// An HTTP call's own request may outlive the session, and say whether it ran.
		patient := in.cfg.Server.URL != "" && !stopping
		in.dropConnection(conn, dropReason(ev), patient)
	} else if stopping && in.lastDropped != nil {
		in.lastDropped.shut(false)
	}
	in.next.connection, in.next.waitIsFree = nil, false
	in.nextEpoch()
}

func (in *Instance) dropConnection(conn *connection, reason *fault.Error, patient bool) {
	conn.dropReason, in.lastDropped = reason, conn
	quiet := conn.shut(patient)
	conn.deadlines.Close()
	go func() {
		if patient && !timing.Await(quiet, in.cfg.Waits.LearnFate) {
			conn.shut(false)
		}
		in.closeLive(conn.live, conn.gone)
	}()
}

// dropReason is what the calls in flight are told of a drop.
func dropReason(ev event) *fault.Error {
	switch {
	case ev.failure == nil:
		cause := cmp.Or(ev.cause, fault.Requested)
		return fault.New(fault.Lost, cause, "the connection was dropped (%s)", cause)
	case ev.failure.Class == fault.Request:
		return fault.Reclass(ev.failure, fault.Lost)
	}
	return ev.failure
}

func (in *Instance) armRetry(wait time.Duration) {
	in.next.NextAttempt = time.Now().Add(wait)
	in.after(states.RetryDue, wait, func() { in.step(event{name: states.RetryDue}) })
}

// armProbe also watches for a login, from this process or another.
func (in *Instance) armProbe(wait time.Duration) {
	e := in.epoch
	in.next.NextAttempt = time.Now().Add(wait)
	in.afterPreparing(states.SelfProbe, wait, func() func() {
		facts := fact(states.Enabled, in.cfg.World.Enabled())
		return func() { in.step(event{name: states.SelfProbe, facts: facts}) }
	})
	if e.stopWatching != nil {
		e.stopWatching()
	}
	var watch context.Context
	watch, e.stopWatching = context.WithCancel(e.ctx)
	in.workers.Go(func() {
		if !in.cfg.World.AwaitLogin(watch) {
			return
		}
		facts := fact(states.Enabled, in.cfg.World.Enabled())
		in.mailbox.Push(func() {
			if e == in.epoch {
				in.step(event{name: states.Login, facts: facts})
			}
		})
	})
}
