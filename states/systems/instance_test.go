package systems

import (
	"errors"
	"slices"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/states"
)

// Two facts that no row of ours reads: an event is of an earlier epoch, or spends one of the world's faults.
const (
	stale   = "stale"
	byFault = "by_fault"
)

type (
	lifecycleSpec = fsm.Spec[states.State, states.Event, states.Guard, states.Effect]
	lifecycleRow  = fsm.Row[states.State, states.Event, states.Guard, states.Effect]
)

// withEpochs adds, as a first row, what internal/lifecycle does before it asks the table.
func withEpochs(s lifecycleSpec) lifecycleSpec {
	s.Guards = append(slices.Clone(s.Guards), stale, byFault)
	s.Rows = append([]lifecycleRow{{From: s.States, On: s.Events, Guard: stale}}, s.Rows...)
	return s
}

// An instance is the world of the lifecycle. Its budget may be found empty at any charge, and any failure
// stands for a missed keepalive too. The conformance suite's explorer has those two in full.
type instance struct {
	started, dialling     bool
	gate, failed          bool // calls are let through, unless one has found the connection broken
	retry, charged, probe bool
	// queued counts the events in the lifecycle's queue, and stale the first of them that are of earlier epochs.
	queued, stale int8
}

func (w *world) admits() bool { return !w.setup.hasLifecycle || w.instance.gate && !w.instance.failed }

func (w *world) mayFail() bool { return w.setup.faults == unlimited || w.faults < w.setup.faults }

func (w *world) offerLifecycle(o *offers) {
	in, state := &w.instance, states.State(o.Of(lifecycle))
	if !in.started {
		o.will(true, lifecycle, "start")
		o.will(true, lifecycle, "start", "cached")
		return
	}
	wanted := len(w.setup.calls) == 0 // by a subscriber, who never gives up
	isQuiet := true
	facts := fact(stale, in.stale > 0 && !w.setup.ignoresEpochs)
	for i := range w.setup.calls {
		wanted, isQuiet = wanted || o.Of(requests[i]) == "waiting", isQuiet && !w.calls[i].out
		o.sent(requests[i], lifecycle, reports, facts)
	}
	if w.setup.hasHandshake {
		o.sent(handshake, lifecycle, names{"dial_ok", "lost", "respawned"}, facts)
	}
	o.will(wanted && state == states.Dormant, lifecycle, "demand")
	o.will(in.dialling && !w.setup.hasHandshake && in.queued == 0, lifecycle, "dial_ok")
	o.will(in.retry, lifecycle, "retry_due")
	o.will(in.probe, lifecycle, "self_probe", "enabled")
	o.may(in.charged, lifecycle, "budget_exhausted")
	o.may(true, lifecycle, "demand")
	o.may(true, lifecycle, "stop")
	if w.mayFail() && state != states.Stopped {
		o.may(true, lifecycle, "reconnect", byFault)
		o.may(in.gate || in.dialling, lifecycle, "lost", byFault)
		o.may(in.gate || in.dialling, lifecycle, "fatal", byFault)
		o.may(in.gate, lifecycle, "auth_failed", "grace", byFault)
		o.may(in.gate && isQuiet, lifecycle, "expire", "quiet", byFault)
	}
}

func (w *world) afterLifecycle(s *step) error {
	in := &w.instance
	in.started = true
	if s.Sender != "" {
		in.queued, in.stale = in.queued-1, max(in.stale-1, 0)
	}
	if s.Guard == stale {
		return nil
	}
	switch states.Event(s.Event) {
	case states.RetryDue, states.BudgetExhausted:
		in.retry, in.charged = false, false
	case states.SelfProbe:
		in.probe = false
	case states.DialOK:
		in.dialling = false
	default:
	}
	for _, effect := range s.Effects {
		switch states.Effect(effect) {
		case states.Dial, states.DialAttended:
			if in.dialling || in.gate {
				return errors.New("there is one connection at a time")
			}
			in.dialling = true
		case states.Admit:
			in.gate = true
		case states.Drop:
			w.drop()
		case states.Charge:
			in.retry, in.charged = true, true
		case states.RetryNow, states.ArmRetry:
			in.retry = true
		case states.ArmProbe:
			in.probe = true
		default: // it concerns the tools, the keepalives or the budget
		}
	}
	return nil
}

func (w *world) drop() {
	w.instance = instance{started: true, queued: w.instance.queued, stale: w.instance.queued}
	w.dial.exchange = exchange{}
	for i := range w.calls {
		c := &w.calls[i]
		c.cut, c.ranHere, c.known = c.out, false, false
	}
}

var isServed = check.Eventually("an instance that is wanted is served", func(s check.States, _ world) bool {
	state := states.State(s.Of(lifecycle))
	return state.Serving() || state == states.Stopped
})
