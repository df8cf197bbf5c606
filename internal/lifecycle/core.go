// Package lifecycle joins the table to the retry budget and the grace after an auth error. An instance's
// loop, the replayer and the explorer all step this one type, so they cannot disagree about a decision.
package lifecycle

import (
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/states"
)

type (
	// Spec is the lifecycle's instance of fsm.Spec.
	Spec = fsm.Spec[states.State, states.Event, states.Guard, states.Effect]
	// Table is the lifecycle's instance of fsm.Table.
	Table = fsm.Table[states.State, states.Event, states.Guard, states.Effect]
)

// NewTable builds the lifecycle's table.
func NewTable() *Table {
	table, err := fsm.Build(states.Spec())
	if err != nil {
		panic(err) // the spec is a constant of the program
	}
	return table
}

// These four convert to package conformance's types of the same names, which explain each field. Those are written
// out again so that the public documentation shows them, and the compiler holds the two sets to one shape.
type (
	// Policy holds every number that a decision depends on.
	Policy struct {
		retry.Policy
		MinRedial, AuthGrace time.Duration
	}
	// Input is an event and what comes with it.
	Input struct {
		Elapsed    time.Duration
		Event      states.Event
		Facts      []states.Guard
		Stale      bool
		RetryAfter time.Duration
		Cause      string
	}
	// Outcome is the decision on an input.
	Outcome struct {
		Ignored bool
		State   states.State
		Guard   states.Guard
		Effects []states.Effect
		Delay   *time.Duration
	}
	// Checkpoint is all that a Core remembers.
	Checkpoint struct {
		State      states.State
		GraceSpent bool
		Ledger     retry.Ledger
		RedialIn   time.Duration
	}
)

// DefaultPolicy returns the documented defaults.
func DefaultPolicy() Policy {
	waits := timing.Default()
	return Policy{Policy: retry.DefaultPolicy(), MinRedial: waits.MinRedial, AuthGrace: waits.AuthGrace}
}

// Decision is an Outcome with what only an instance's loop or a checker needs.
type Decision struct {
	Outcome
	// Row is the index of the row that fired, or -1.
	Row int
	// Wait is Delay with jitter.
	Wait time.Duration
	// Exhausted means that budget_exhausted must be the next input.
	Exhausted bool
}

// Core decides. It has no clock and does no I/O, and it is not safe for concurrent use.
type Core struct {
	machine    *fsm.Machine[states.State, states.Event, states.Guard, states.Effect]
	policy     Policy
	budget     *retry.Budget
	graceSpent bool
	redialIn   time.Duration
}

// New returns the core of a server that has not started.
func New(table *Table, policy Policy) *Core {
	return &Core{machine: table.Start(), policy: policy, budget: retry.NewBudget(policy.Policy, retry.Ledger{})}
}

// Resume returns a core that carries on from a checkpoint.
func Resume(table *Table, policy Policy, at Checkpoint) (*Core, error) {
	machine, err := table.Resume(at.State)
	if err != nil {
		return nil, err
	}
	return &Core{machine, policy, retry.NewBudget(policy.Policy, at.Ledger), at.GraceSpent, at.RedialIn}, nil
}

// Checkpoint returns what the core remembers now.
func (c *Core) Checkpoint() Checkpoint {
	return Checkpoint{c.machine.State(), c.graceSpent, c.budget.Ledger(), c.redialIn}
}

// Step fires one input, and carries out the effects that concern the budget and the grace.
// An error means that the table has no answer; the decision is then to ignore the input.
func (c *Core) Step(in Input) (Decision, error) {
	c.redialIn = max(c.redialIn-in.Elapsed, 0)
	ignored := Decision{Outcome: Outcome{Ignored: true}, Row: -1}
	if in.Stale {
		return ignored, nil
	}
	step, err := c.machine.Fire(in.Event, func(g states.Guard) bool {
		if g == states.Grace {
			return !c.graceSpent
		}
		return slices.Contains(in.Facts, g)
	})
	if step.Row < 0 {
		return ignored, err
	}
	d := Decision{Outcome: Outcome{State: step.To, Guard: step.Guard, Effects: step.Effects}, Row: step.Row}
	for _, effect := range step.Effects {
		if delay, armed := c.apply(effect); armed {
			asked := min(in.RetryAfter, timing.MaxRetryAfter)
			d.Delay, d.Wait = new(max(delay.Nominal, asked)), max(delay.Jittered, asked)
		} else if effect == states.Charge {
			d.Exhausted = true
		}
	}
	return d, nil
}

func (c *Core) apply(effect states.Effect) (delay retry.Delay, armed bool) {
	switch effect {
	case states.Charge:
		return c.budget.Charge()
	case states.ArmProbe:
		return c.budget.NextProbe(), true
	case states.RetryNow:
		return retry.Delay{Nominal: c.redialIn, Jittered: c.redialIn}, true
	case states.ArmRetry:
		return retry.Delay{Nominal: c.policy.AuthGrace, Jittered: c.policy.AuthGrace}, true
	case states.Dial, states.DialAttended:
		c.redialIn = c.policy.MinRedial
	case states.Admit:
		c.budget.MarkConnected()
	case states.Spend:
		c.budget.Charge()
	case states.Refill:
		c.budget.Refill()
	case states.Exhaust:
		c.budget.Exhaust()
	case states.SpendGrace:
		c.graceSpent = true
	case states.Regrace:
		c.graceSpent = false
	default: // the loop's work
	}
	return retry.Delay{}, false
}
