package driver

import (
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/states/listings"
)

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

// raiseFailure raises the event of a failure whose class is a verdict on a dial or a connection.
func (s *Server) raiseFailure(e *epoch, failure *fault.Error) {
	name := states.Lost
	switch failure.Class {
	case fault.AuthFailed:
		name = states.AuthFailed
	case fault.Fatal:
		name = states.Fatal
	case fault.Lost, fault.Request:
	}
	s.raise(event{name: name, epoch: e, failure: s.cfg.World.Explain(failure)})
}

// raise is step, from any goroutine.
func (s *Server) raise(ev event) { s.mailbox.Push(func() { s.step(ev) }) }

// step feeds an event to the table, and then budget_exhausted if that is due. Callers see one
// snapshot for both.
func (s *Server) step(ev event) {
	if ev.failure != nil {
		ev.cause = ev.failure.Cause
	}
	decision := s.decide(ev)
	if decision.Exhausted {
		s.decide(event{name: states.BudgetExhausted, cause: ev.cause, failure: ev.failure})
	}
	s.publishSnapshot()
	if s.next.State == states.Dormant && s.cfg.World.Subscribed() {
		s.demand() // a subscriber wants a connection, as a call does
	}
}

// decide fires one event, carries out the row's effects, and records the step.
func (s *Server) decide(ev event) lifecycle.Decision {
	record := Record{At: time.Now(), Before: s.core.Checkpoint(), Failure: ev.failure}
	record.Input = s.inputOf(ev, record.At)
	decision, err := s.core.Step(record.Input)
	if err != nil {
		s.logUnexpected("lifecycle", err)
	}
	for _, effect := range decision.Effects {
		s.carryOut(effect, decision, ev)
	}
	record.Outcome, record.NextAttempt = decision.Outcome, s.next.NextAttempt
	s.history.add(record)
	if decision.Ignored {
		return decision
	}
	s.next.describe(&record)
	s.noteDistrust(ev.name, decision)
	s.journal.note(record)
	s.unannounced = append(s.unannounced, record)
	if decision.State == states.Stopped {
		go s.finish(s.lastGone)
	}
	return decision
}

func (s *Server) logUnexpected(table string, err error) {
	const message = "an event that a table does not expect was dropped; please report this"
	s.cfg.Logger.Error(message, "table", table, "error", err)
}

func (s *Server) inputOf(ev event, now time.Time) lifecycle.Input {
	// Whole milliseconds, so that a trace replays to the same delays.
	elapsed := now.Sub(s.lastStep).Truncate(time.Millisecond)
	s.lastStep = s.lastStep.Add(elapsed)
	return lifecycle.Input{
		Elapsed: elapsed, Event: ev.name, Facts: ev.facts, Cause: ev.cause,
		Stale:      ev.epoch != nil && ev.epoch != s.epoch,
		RetryAfter: s.throttledFor().Round(time.Millisecond),
	}
}

// noteDistrust keeps the fact behind the guard distrusted.
func (s *Server) noteDistrust(name states.Event, d lifecycle.Decision) {
	switch {
	case name == states.Stalled && slices.Contains(d.Effects, states.Drop):
		s.distrustedUntil = time.Now().Add(s.cfg.Waits.Distrust)
	case name == states.CallServed:
		s.distrustedUntil = time.Time{}
	}
}

func (s *Server) distrusted() bool { return time.Now().Before(s.distrustedUntil) }

func (s *Server) carryOut(effect states.Effect, d lifecycle.Decision, ev event) {
	l := s.epoch.link
	switch effect {
	case states.AwaitPredecessor:
		s.next.waitIsFree = true
		s.prepareStart()
	case states.Dial, states.DialAttended:
		s.dial(effect == states.DialAttended)
	case states.AwaitSlot:
		s.awaitSlot(s.epoch)
	case states.ResumeDial:
		s.epoch.dial.resume()
	case states.Admit:
		s.next.link = l
		s.next.Connections++
		l.conn.Serve(l)
	case states.Drop:
		s.drop(ev)
	case states.Publish:
		s.offer(s.latestTools)
	case states.Withdraw:
		s.offer(nil)
	case states.List:
		s.stepListing(l, listings.Notice)
	case states.Keepalive:
		s.keepalive(l, ev.name == states.Silence)
	case states.ArmTick:
		s.armTick(l)
	case states.ArmExpiry:
		s.armExpiry(l)
	case states.Hold:
		s.hold(l, ev.cause)
	case states.Release:
		s.release(l)
	case states.Charge, states.RetryNow, states.ArmRetry:
		if !d.Exhausted {
			s.armRetry(d.Wait)
		}
	case states.ArmProbe:
		s.armProbe(d.Wait)
	case states.Refill, states.Exhaust, states.Spend, states.SpendGrace, states.Regrace: // the core has done these
	}
}

func (s *Server) offer(tools *listing.Listing) {
	if l := s.epoch.link; l != nil {
		l.tools.Store(&fetchedTools{tools, time.Now()})
	}
	s.listenersMu.Lock()
	defer s.listenersMu.Unlock()
	s.published, s.next.Listing = tools, tools
	for _, l := range s.listeners {
		l.Tools(tools)
	}
}

// finish runs off the loop, after the last step.
func (s *Server) finish(lastGone <-chan struct{}) {
	if lastGone != nil {
		<-lastGone
	}
	s.workers.Wait()
	s.cfg.World.Close()
	s.mailbox.Push(func() { close(s.done) })
}
