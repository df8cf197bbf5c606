package conformance

import (
	"errors"

	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
)

// Reference returns mcpkeep's own table and budget as an Implementation.
func Reference() Implementation { return &reference{table: lifecycle.NewTable()} }

type reference struct {
	table *lifecycle.Table
	core  *lifecycle.Core
	last  lifecycle.Decision
}

func (r *reference) Begin(policy Policy, from *Checkpoint) (err error) {
	r.last = lifecycle.Decision{}
	if from == nil {
		r.core = lifecycle.New(r.table, lifecycle.Policy(policy))
		return nil
	}
	r.core, err = lifecycle.Resume(r.table, lifecycle.Policy(policy), lifecycle.Checkpoint(*from))
	r.last.Exhausted = from.State == states.Degraded && from.Ledger.Empty
	return err
}

func (r *reference) Step(in Input) (_ Outcome, err error) {
	switch isExhaustion := in.Event == states.BudgetExhausted && !in.Stale; {
	case r.core == nil:
		return Outcome{}, errors.New("conformance: Step before Begin")
	case r.last.Exhausted && !isExhaustion:
		return Outcome{}, errors.New("the budget is empty, so budget_exhausted comes first")
	case isExhaustion && !r.last.Exhausted && r.core.Checkpoint().State != states.Stopped:
		return Outcome{}, errors.New("no charge has found the budget empty")
	}
	r.last, err = r.core.Step(lifecycle.Input(in))
	return Outcome(r.last.Outcome), err
}
