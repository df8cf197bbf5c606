package server

import (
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
func (in *Instance) raiseFailure(e *epoch, failure *fault.Error) {
	name := states.Lost
	switch failure.Class {
	case fault.AuthFailed:
		name = states.AuthFailed
	case fault.Fatal:
		name = states.Fatal
	case fault.Lost, fault.Request:
	}
	in.raise(event{name: name, epoch: e, failure: in.cfg.World.Explain(failure)})
}

// raise is step, from any goroutine.
func (in *Instance) raise(ev event) { in.mailbox.Push(func() { in.step(ev) }) }

// step feeds an event to the table, and then budget_exhausted if that is due. Callers see one
// snapshot for both.
func (in *Instance) step(ev event) {
	if ev.failure != nil {
		ev.cause = ev.failure.Cause
	}
	decision := in.decide(ev)
	if decision.Exhausted {
		in.decide(event{name: states.BudgetExhausted, cause: ev.cause, failure: ev.failure})
	}
	in.publishSnapshot()
	if in.next.State == states.Dormant && in.cfg.World.Subscribed() {
		in.demand() // a subscriber wants a connection, as a call does
	}
}

// decide fires one event, carries out the row's effects, and records the step.
func (in *Instance) decide(ev event) lifecycle.Decision {
	record := Record{At: time.Now(), Before: in.core.Checkpoint(), Failure: ev.failure}
	record.Input = in.inputOf(ev, record.At)
	decision, err := in.core.Step(record.Input)
	if err != nil {
		in.logUnexpected("lifecycle", err)
	}
	for _, effect := range decision.Effects {
		in.carryOut(effect, decision, ev)
	}
	record.Outcome, record.NextAttempt = decision.Outcome, in.next.NextAttempt
	in.history.add(record)
	if decision.Ignored {
		return decision
	}
	in.next.describe(&record)
	in.outages.note(&record)
	in.journal.note(record)
	in.unannounced = append(in.unannounced, record)
	if decision.State == states.Stopped {
		in.files.stop()
		go in.finish(in.lastGone)
	}
	return decision
}

func (in *Instance) logUnexpected(table string, err error) {
	const message = "an event that a table does not expect was dropped; please report this"
	in.cfg.Logger.Error(message, "table", table, "error", err)
}

func (in *Instance) inputOf(ev event, now time.Time) lifecycle.Input {
	// Whole milliseconds, so that a trace replays to the same delays.
	elapsed := now.Sub(in.lastStep).Truncate(time.Millisecond)
	in.lastStep = in.lastStep.Add(elapsed)
	return lifecycle.Input{
		Elapsed: elapsed, Event: ev.name, Facts: ev.facts, Cause: ev.cause,
		Stale:      ev.epoch != nil && ev.epoch != in.epoch,
		RetryAfter: in.throttledFor().Round(time.Millisecond),
	}
}

func (in *Instance) distrusted() bool { return time.Now().Before(in.distrustedUntil) }

func (in *Instance) carryOut(effect states.Effect, d lifecycle.Decision, ev event) {
	conn := in.epoch.connection
	switch effect {
	case states.AwaitPredecessor:
		in.next.waitIsFree = true
		in.prepareStart()
	case states.Dial, states.DialAttended:
		in.dial(effect == states.DialAttended)
	case states.AwaitSlot:
		in.awaitSlot(in.epoch)
	case states.ResumeDial:
		in.epoch.dial.resume()
	case states.Admit:
		in.next.connection = conn
		in.next.Connections++
		conn.live.Serve(conn)
	case states.Drop:
		in.drop(ev)
	case states.Publish:
		in.publishTools(in.latestTools, ev.name != states.ToolsListed) // the server has announced that itself
	case states.Withdraw:
		in.publishTools(nil, false)
	case states.List:
		in.stepListing(conn, listings.Notice)
	case states.Keepalive:
		in.keepalive(conn, ev.name == states.Silence)
	case states.ArmTick:
		in.armTick(conn)
	case states.ArmExpiry:
		in.armExpiry(conn)
		in.armUnused(conn)
	case states.ArmReview:
		in.armReview(ev)
	case states.Hold:
		in.hold(conn, ev.cause)
	case states.AwaitQuiet:
		in.awaitQuiet(conn)
	case states.Release:
		in.release(conn)
	case states.Charge, states.RetryNow, states.ArmRetry:
		if !d.Exhausted {
			in.armRetry(d.Wait)
		}
	case states.ArmProbe:
		in.armProbe(d.Wait)
	case states.Distrust:
		in.distrustedUntil = time.Now().Add(in.cfg.Waits.Distrust)
	case states.Regrace: // the core has restored the grace
		in.distrustedUntil = time.Time{}
	case states.Refill, states.Exhaust, states.Spend, states.SpendGrace: // the core has done these
	}
}

func (in *Instance) publishTools(tools *listing.Listing, announce bool) {
	if conn := in.epoch.connection; conn != nil {
		conn.tools.Store(&fetchedTools{tools, time.Now()})
	}
	in.listenersMu.Lock()
	defer in.listenersMu.Unlock()
	if announce {
		in.unannouncedLists = changedLists(in.published, tools)
	}
	in.published, in.next.Listing, in.next.Withdrawn = tools, tools, tools == nil
	for _, l := range in.listeners {
		l.setTools(tools)
	}
}

// finish runs off the loop, after the last step.
func (in *Instance) finish(lastGone <-chan struct{}) {
	if lastGone != nil {
		<-lastGone
	}
	in.workers.Wait()
	in.cfg.World.Close()
	in.mailbox.Push(func() { close(in.done) })
}
