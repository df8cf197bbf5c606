package conformance_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/mcpkeep/mcpkeep/conformance"
	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/internal/tracetest"
	"github.com/mcpkeep/mcpkeep/states"
)

type (
	tableInput = check.Input[states.Event, states.Guard]
	report     = check.Report[states.State, states.Event, states.Guard, states.Effect]
)

// invariants is how many the explorer checks. A failure begins with its number:
//
//  1. Each event that can occur fires exactly one row or is a declared no-op, and no row is dead.
//  2. A dial never begins while a connection is held, and calls get through only in connected and proven.
//  3. Those two states always have tools listed; parked and stopped never do.
//  4. A server that is neither dormant nor stopped is always waiting on a timer or a bounded operation.
//  5. Nothing but proof refills the budget. With no proof, probe, review or request from the host, there are at most 6
//     dials and second children. A server that has stalled is distrusted.
//  6. A probe or a login that leads to no proof is a single dial.
//  7. reconnect dials afresh unless the server is stopped, and no timer starts a dial that may prompt a person.
//  8. stop takes one step, leaves nothing, and is final.
//  9. From anywhere but stopped, proven can be reached with no help from the host.
//  10. Events of an earlier connection have no effect.
//  11. Calls are held back only while the server is serving, and only for as long as a drain may take.
//  12. A change to watched files leads to a fresh dial, but ends no call, and starts no server that is not wanted.
const invariants = 12

const maxUnaidedDials = 6

func TestInvariants(t *testing.T) {
	found, err := explore(subject{table: lifecycle.NewTable()})
	if err != nil {
		t.Fatal(err)
	}
	tracetest.Keep(t, "testdata/generated", found)
	t.Logf("configurations explored: %d; all %d invariants hold", found.Configurations, invariants)
}

func explore(s subject) (report, error) {
	if s.results == nil {
		s.results = map[question]result{}
	}
	found, err := check.Explore(s.table, model{subject: &s, core: lifecycle.Checkpoint{State: states.Dormant}},
		check.Always("2: the gate is open exactly while serving", func(state states.State, m model) bool {
			return m.gate == state.Serving()
		}),
		check.Always("3: tools are published while serving", func(state states.State, m model) bool {
			return m.published || !state.Serving()
		}),
		check.Always("3: no tools are published while parked or stopped", func(state states.State, m model) bool {
			return !m.published || state != states.Parked && state != states.Stopped
		}),
		check.Always("4: something is outstanding", func(state states.State, m model) bool {
			return m.outstanding() || state == states.Dormant || state == states.Stopped
		}),
		check.Always("5: dials without proof are bounded", func(_ states.State, m model) bool {
			return m.unaidedDials <= maxUnaidedDials
		}),
		check.Always("5: a server that has stalled is distrusted", func(_ states.State, m model) bool {
			return m.distrusted || !m.stalled
		}),
		check.Always("6: a probe costs one dial", func(_ states.State, m model) bool {
			return !m.probing || m.unaidedDials <= 1
		}),
		check.CanReach("9: proven can be reached unaided", func(state states.State, _ model) bool {
			return state == states.Proven || state == states.Stopped
		}),
		check.Always("10: stale events are ignored", func(_ states.State, m model) bool {
			return m.subject.ignoresStale(m.core)
		}),
		check.Always("11: calls are held only for a bounded drain", func(state states.State, m model) bool {
			return !m.held || state.Serving() && m.drainTimer
		}),
	)
	switch {
	case errors.Is(err, fsm.ErrUnmatched):
		err = fmt.Errorf("1: %w", err)
	case len(found.UnusedRows) > 0:
		err = fmt.Errorf("1: row %d never fires", found.UnusedRows[0]+1)
	}
	return found, err
}

// A model is the real core's memory, and what the effects so far have left outstanding.
// Time is abstracted away: any armed timer may fire next, and any fact may hold.
type model struct {
	subject            *subject
	core               lifecycle.Checkpoint
	preceded, started  bool
	dialled, published bool
	stalled            bool // it was restarted for that, and has given no proof since
	distrusted         bool // as the effects have left it
	// unaidedDials counts dials, and second children, since the last proof, probe, review or request of the host's.
	unaidedDials int
	probing      bool // that last thing was a self-probe or a login
	work
}

// work is all that a drop ends.
type work struct {
	awaitsPredecessor, awaitsSlot          bool
	dialling, paused, mayRespawn           bool // a dial is either going on or paused
	connected, gate, held                  bool
	keepaliveOut, listingOut               bool
	tick, retry, probe, expiry, drainTimer bool // timers
	unused, review                         bool // a lazy server's
	awaitsQuiet                            bool
	exhausted                              bool
}

// outstanding leaves out expiry: with no recycling limit, that timer is never really armed.
func (w work) outstanding() bool {
	timerArmed := w.tick || w.retry || w.probe
	return timerArmed || w.dialling || w.awaitsSlot || w.keepaliveOut || w.exhausted
}

// fromAPerson lists the events that recovery must not depend on.
var fromAPerson = []states.Event{states.Stop, states.Reconnect, states.Drain, states.Login, states.FilesChanged}

func (m model) Next(states.State) (all []tableInput) {
	if m.exhausted {
		return []tableInput{{Event: states.BudgetExhausted}}
	}
	add := func(possible bool, event states.Event, guards ...states.Guard) {
		if !possible {
			return
		}
		for _, in := range check.Inputs(event, guards...) {
			in.Outside = slices.Contains(fromAPerson, event)
			if event == states.AuthFailed && !m.core.GraceSpent {
				in.Facts = append(in.Facts, states.Grace)
			}
			all = append(all, in)
		}
	}
	isNew := !m.started && !m.preceded
	enabled := []states.Guard{states.Enabled}
	if m.subject.neverEnabled {
		enabled = nil
	}
	add(isNew, states.Preceded)
	add(isNew || m.awaitsPredecessor, states.Start, states.Cached, states.Wanted)
	add(true, states.Stop)
	add(true, states.Drain)
	add(m.started, states.Reconnect)
	add(m.started, states.Demand)
	add(m.gate, states.FilesChanged, states.Quiet)
	add(!m.gate, states.FilesChanged, enabled...)

	add(m.dialling, states.Crowded)
	add(m.awaitsSlot, states.SlotFree)
	add(m.dialling && m.mayRespawn, states.Respawned)
	add(m.dialling, states.DialOK)
	for _, event := range []states.Event{states.Lost, states.AuthFailed, states.Fatal, states.ToolsChanged} {
		add(m.dialling || m.connected, event)
	}

	// The listing fetches of its own accord too, so its results need no list before them.
	for _, event := range []states.Event{
		states.CallServed, states.Doubt, states.Silence, states.ToolsListed, states.ListFailed,
	} {
		add(m.gate, event)
	}
	add(m.gate, states.Stalled, states.Active)
	add(m.keepaliveOut && !m.distrusted, states.KeepaliveOK)
	add(m.keepaliveOut && m.distrusted, states.KeepaliveOK, states.Distrusted) // the distrust may have lapsed
	add(m.keepaliveOut, states.KeepaliveFailed, states.Active, states.Unheard)

	add(m.tick, states.Tick, states.Pingless, states.Active)
	add(m.retry, states.RetryDue)
	add(m.probe, states.SelfProbe, enabled...)
	add(m.probe, states.Login, enabled...)
	add(m.expiry, states.Expire, states.Quiet)
	add(m.unused, states.Unused, states.Wanted, states.Quiet)
	add(m.review, states.Reviewed, states.Outdated)
	add(m.drainTimer, states.DrainExpired)
	return all
}

// After holds the invariants that are about a step.
func (m model) After(step conformance.KitStep) (model, error) {
	decided := m.subject.decide(m.core, step)
	if decided.after.State != step.To {
		return m, fmt.Errorf("1: the core goes to %s instead", decided.after.State)
	}
	m.consume(step)
	m.core = decided.after
	for _, effect := range step.Effects {
		if err := m.apply(effect, step, decided.exhausted); err != nil {
			return m, err
		}
	}
	wasStopped := step.From == states.Stopped
	cleanlyStopped := step.To == states.Stopped && m.work == work{} && !m.published
	switch {
	case (step.Event == states.Stop || wasStopped) && !cleanlyStopped:
		return m, errors.New("8: stop is not final, or leaves something behind")
	case step.To == states.Stopped && !wasStopped && step.Event != states.Stop:
		return m, errors.New("9: it stops without being asked to")
	case step.Event == states.Reconnect && !wasStopped && !slices.Contains(step.Effects, states.DialAttended):
		return m, errors.New("7: reconnect starts no fresh dial")
	case step.Event == states.FilesChanged:
		return m, m.checkFilesChanged(step)
	}
	return m, nil
}

func (m model) checkFilesChanged(step conformance.KitStep) error {
	restarts := slices.Contains(step.Effects, states.Dial)
	isLeftAlone := step.From == states.Dormant || step.From == states.Stopped ||
		step.From == states.Parked && !slices.Contains(step.Facts, states.Enabled)
	mustWait := step.From.Serving() && !slices.Contains(step.Facts, states.Quiet)
	switch {
	case restarts && (isLeftAlone || mustWait):
		return errors.New("12: changed files end a call, or start a server that is not wanted")
	case !restarts && !isLeftAlone && (!mustWait || !m.awaitsQuiet):
		return errors.New("12: changed files lead to no fresh dial")
	}
	return nil
}

func isProof(step conformance.KitStep) bool {
	stayedUp := step.Event == states.Tick && slices.Contains(step.Facts, states.Pingless)
	answered := step.Event == states.KeepaliveOK && !slices.Contains(step.Facts, states.Distrusted)
	return step.Event == states.CallServed || answered || stayedUp
}

// consume removes what the event reports the end of.
func (m *model) consume(step conformance.KitStep) {
	m.exhausted = false
	switch step.Event {
	case states.Preceded:
		m.preceded = true
	case states.Start, states.Stop:
		m.started, m.preceded, m.awaitsPredecessor = true, false, false
	case states.Crowded:
		m.dialling, m.paused = false, true
	case states.SlotFree:
		m.awaitsSlot = false
	case states.Respawned:
		m.mayRespawn = false
		m.unaidedDials++
	case states.DialOK:
		m.dialling, m.mayRespawn, m.connected = false, false, true
	case states.Stalled:
		m.stalled = m.stalled || !step.To.Serving()
	case states.DrainExpired:
		m.drainTimer = false
	case states.KeepaliveOK, states.KeepaliveFailed:
		m.keepaliveOut = false
	case states.ToolsListed:
		m.listingOut = false
	case states.Tick:
		m.tick = false
	case states.RetryDue:
		m.retry = false
	case states.SelfProbe, states.Login: // a login takes the place of the timer
		m.probe, m.probing, m.unaidedDials = false, true, 0
	case states.Expire:
		m.expiry = false
	case states.Unused:
		m.unused = false
	case states.Reviewed:
		m.review = false
	case states.FilesChanged: // a save earns one dial, as a probe does
		m.awaitsQuiet = false
		if step.To == states.Connecting {
			m.probing, m.unaidedDials = m.probing || step.From == states.Parked, 0
		}
		if step.From == states.Parked && step.To != states.Parked {
			m.probe = false
		}
	case states.Lost, states.AuthFailed, states.Fatal:
		m.connected, m.dialling = true, false // what is left of it is held until it is dropped
	default:
	}
	if isProof(step) { // with no call's result, only once the distrust has lapsed
		m.stalled, m.distrusted = false, m.distrusted && step.Event == states.CallServed
	}
	hostAsked := step.Event == states.Reconnect || step.Event == states.Demand && step.From == states.Dormant
	if isProof(step) || hostAsked || step.Event == states.Reviewed { // a review has its own slow pace
		m.probing, m.unaidedDials = false, 0
	}
}

func (m *model) apply(effect states.Effect, step conformance.KitStep, exhausted bool) error {
	switch effect {
	case states.Dial, states.DialAttended:
		if m.dialling || m.paused || m.connected {
			return errors.New("2: a dial starts while a connection is held")
		}
		if effect == states.DialAttended && step.Event != states.Start && step.Event != states.Reconnect {
			return errors.New("7: an attended dial that the host did not ask for")
		}
		m.mayRespawn = !m.dialled
		m.dialling, m.dialled, m.review = true, true, false // a dial ends the timers too
		m.unaidedDials++
	case states.AwaitPredecessor:
		m.awaitsPredecessor = true
	case states.AwaitSlot:
		m.awaitsSlot = true
	case states.ResumeDial:
		m.dialling, m.paused = true, false
	case states.Hold:
		m.held, m.drainTimer = true, true
	case states.AwaitQuiet:
		m.awaitsQuiet = true
	case states.Release:
		m.held = false
	case states.Drop:
		m.work = work{}
	case states.Admit:
		m.gate = true
	case states.Publish, states.Withdraw:
		m.published = effect == states.Publish
	case states.List:
		m.listingOut = true
	case states.Keepalive:
		m.keepaliveOut = true
	case states.ArmTick:
		m.tick = true
	case states.ArmExpiry:
		m.expiry, m.unused = true, true
	case states.ArmReview:
		m.review = true
	case states.ArmProbe:
		m.probe = true
	case states.Charge, states.RetryNow, states.ArmRetry:
		m.retry, m.exhausted = !exhausted, exhausted
	case states.Refill:
		if !isProof(step) {
			return errors.New("5: the budget is refilled without proof")
		}
	case states.Distrust, states.Regrace:
		m.distrusted = effect == states.Distrust
	case states.Spend, states.Exhaust, states.SpendGrace: // the core's work
	}
	return nil
}

// A subject is the real core around a table, perhaps with a fault that no table can have.
type subject struct {
	table                       *lifecycle.Table
	ignoresEpochs, neverEnabled bool
	// results saves building a core for a question that it has been asked before.
	results map[question]result
}

// A question with no event asks about every stale one.
type question struct {
	at    lifecycle.Checkpoint
	event states.Event
	guard states.Guard
	// What the table answered, so that the mutants of one table can share results.
	to      states.State
	effects string
}

type result struct {
	after            lifecycle.Checkpoint
	exhausted, acted bool
}

// decide takes the table's step with the core, for what it does to the budget and the grace.
func (s *subject) decide(at lifecycle.Checkpoint, step conformance.KitStep) result {
	q := question{at: at, event: step.Event, guard: step.Guard, to: step.To}
	for _, effect := range step.Effects {
		q.effects += string(effect) + " "
	}
	return s.ask(q, func() []lifecycle.Input {
		return []lifecycle.Input{{Event: step.Event, Facts: step.Facts}}
	})
}

func (s *subject) ignoresStale(at lifecycle.Checkpoint) bool {
	r := s.ask(question{at: at}, func() (stale []lifecycle.Input) {
		for _, event := range states.Spec().Events {
			stale = append(stale, lifecycle.Input{Event: event, Stale: !s.ignoresEpochs})
		}
		return stale
	})
	return !r.acted && r.after == at
}

func (s *subject) ask(q question, inputs func() []lifecycle.Input) result {
	r, known := s.results[q]
	if known {
		return r
	}
	core, _ := lifecycle.Resume(s.table, lifecycle.DefaultPolicy(), q.at)
	for _, in := range inputs() {
		decision, _ := core.Step(in) // Explore has reported any error
		r.exhausted = decision.Exhausted
		r.acted = r.acted || !decision.Ignored
	}
	r.after = core.Checkpoint()
	r.after.RedialIn = 0
	s.results[q] = r
	return r
}
