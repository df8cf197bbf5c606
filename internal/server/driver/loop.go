package driver

import (
	"context"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/machines/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
)

// An epoch lasts from one dial or drop to the next. Work and timers belong to the epoch that
// started them, and what they report later is stale.
type epoch struct {
	ctx    context.Context
	cancel context.CancelFunc
	link   *link // once its dial has succeeded
	timers map[states.Event]*time.Timer
	// stopWatching ends the wait for a login.
	stopWatching context.CancelFunc
}

func newEpoch() *epoch {
	e := &epoch{timers: map[states.Event]*time.Timer{}}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	return e
}

func (s *Server) nextEpoch() {
	s.epoch.cancel()
	for _, timer := range s.epoch.timers {
		timer.Stop()
	}
	s.epoch, s.next.NextAttempt = newEpoch(), time.Time{}
}

// arm sets the epoch's one timer of that name. When it fires, prepare runs off the loop, and what
// it returns runs on the loop, unless the timer has been replaced or cancelled by then.
func (s *Server) arm(name states.Event, wait time.Duration, prepare func() func()) {
	e := s.epoch
	if previous := e.timers[name]; previous != nil {
		previous.Stop()
	}
	var timer *time.Timer
	timer = time.AfterFunc(wait, func() {
		fire := prepare()
		s.mailbox.Push(func() {
			if e == s.epoch && e.timers[name] == timer {
				delete(e.timers, name)
				fire()
			}
		})
	})
	e.timers[name] = timer
}

func (s *Server) after(name states.Event, wait time.Duration, fire func()) {
	s.arm(name, wait, func() func() { return fire })
}

type event struct {
	name states.Event
	// epoch is nil for an event that cannot be stale.
	epoch   *epoch
	facts   []states.Guard
	cause   string
	failure *fault.Error // already explained
}

func fact(guard states.Guard, holds bool) []states.Guard {
	if holds {
		return []states.Guard{guard}
	}
	return nil
}

// failed is the event of a failure whose class is a verdict on the connection.
func failed(e *epoch, failure *fault.Error) event {
	name := states.Lost
	switch failure.Class {
	case fault.AuthFailed:
		name = states.AuthFailed
	case fault.Fatal:
		name = states.Fatal
	case fault.Lost, fault.Request:
	}
	return event{name: name, epoch: e, failure: failure}
}

func (s *Server) raise(ev event) { s.mailbox.Push(func() { s.step(ev) }) }

// step feeds an event to the table, and then budget_exhausted if that is due. Callers see one
// snapshot for both.
func (s *Server) step(ev event) {
	if ev.failure != nil {
		ev.cause = ev.failure.Cause
	}
	if s.decide(ev) {
		s.decide(event{name: states.BudgetExhausted, cause: ev.cause, failure: ev.failure})
	}
	s.publishSnapshot()
}

func (s *Server) decide(ev event) (exhausted bool) {
	now := time.Now()
	// Whole milliseconds, so that a trace replays to the same delays.
	elapsed := now.Sub(s.lastAt).Truncate(time.Millisecond)
	s.lastAt = s.lastAt.Add(elapsed)
	in := lifecycle.Input{
		Elapsed: elapsed, Event: ev.name, Facts: ev.facts, Cause: ev.cause,
		Stale: ev.epoch != nil && ev.epoch != s.epoch, RetryAfter: s.heldFor().Round(time.Millisecond),
	}
	before := s.core.Checkpoint()
	decision, err := s.core.Step(in)
	if err != nil {
		s.cfg.Logger.Error("an event that the lifecycle table does not expect was dropped; please report this", "error", err)
	}
	for _, effect := range decision.Effects {
		s.carryOut(effect, decision, ev)
	}
	record := Record{At: now, Before: before, Input: in, Outcome: decision.Outcome, Failure: ev.failure}
	if !decision.Ignored {
		s.describe(ev, decision.State, now)
	}
	record.NextAttempt = s.next.NextAttempt
	s.history.add(record)
	if !decision.Ignored {
		s.log.note(record)
		s.untold = append(s.untold, record)
	}
	return decision.Exhausted
}

// describe keeps the status's since and why.
func (s *Server) describe(ev event, state states.State, now time.Time) {
	next := &s.next
	if state == next.State {
		return
	}
	next.State, next.Since = state, now
	switch {
	case state.Serving():
		next.Cause, next.Failure = "", nil
	case ev.cause != "":
		next.Cause, next.Failure = ev.cause, ev.failure
	case ev.name == states.Expire:
		next.Cause = fault.Recycled
	case ev.name == states.Reconnect && next.Failure == nil:
		next.Cause = fault.Requested
	}
	if state == states.Stopped {
		go s.finish(s.reaped)
	}
}

// publishSnapshot comes before the listeners hear of a step, so that what they then ask agrees with it.
func (s *Server) publishSnapshot() {
	snapshot := s.next
	snapshot.Changed = make(chan struct{})
	previous := s.snapshot.Swap(&snapshot)
	s.listenersMu.Lock()
	for _, record := range s.untold {
		for _, l := range s.listeners {
			l.Stepped(record)
		}
	}
	s.listenersMu.Unlock()
	if s.untold = nil; previous != nil {
		close(previous.Changed)
	}
}

func (s *Server) finish(reaped <-chan struct{}) {
	if reaped != nil {
		<-reaped
	}
	s.workers.Wait()
	s.cfg.World.Close()
	s.mailbox.Push(func() { close(s.done) })
}

func (s *Server) carryOut(effect states.Effect, d lifecycle.Decision, ev event) {
	switch effect {
	case states.Dial, states.DialAttended:
		s.dial(effect == states.DialAttended)
	case states.Admit:
		s.next.link = s.epoch.link
		s.epoch.link.conn.Serve(s.epoch.link)
	case states.Drop:
		s.drop(ev)
	case states.Publish:
		s.offer(s.offered)
	case states.Withdraw:
		s.offer(nil)
	case states.List:
		s.list(s.epoch.link)
	case states.Keepalive:
		s.keepalive(s.epoch.link)
	case states.ArmTick:
		s.armTick(s.epoch.link)
	case states.ArmExpiry:
		s.armExpiry(s.epoch.link)
	case states.Charge, states.RetryNow, states.ArmRetry:
		if !d.Exhausted {
			s.next.NextAttempt = time.Now().Add(d.Wait)
			s.after(states.RetryDue, d.Wait, func() { s.step(event{name: states.RetryDue}) })
		}
	case states.ArmProbe:
		s.armProbe(d.Wait)
	case states.Refill, states.Exhaust, states.SpendGrace, states.Regrace: // the core has done these
	}
}

func (s *Server) offer(tools *listing.Listing) {
	if l := s.epoch.link; l != nil {
		l.listing.Store(tools)
	}
	s.listenersMu.Lock()
	defer s.listenersMu.Unlock()
	s.published, s.next.Listing = tools, tools
	for _, l := range s.listeners {
		l.Tools(tools)
	}
}
