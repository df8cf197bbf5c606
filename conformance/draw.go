package conformance

import (
	"fmt"
	"slices"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/machines/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
)

type (
	tableTrace = check.Trace[states.State, states.Event, states.Guard, states.Effect]
	tableStep  = check.Step[states.State, states.Event, states.Guard, states.Effect]
)

// DOT draws, for Graphviz, the lifecycle with the path that a trace takes: each transition with the
// numbers of the steps that took it, and the last state filled in.
func DOT(t *Trace) string {
	view := fsm.View[states.State]{HideLoops: true, LegendFrom: 5}
	dot, err := check.DOT(lifecycle.NewTable(), view, seenByTable(t))
	if err != nil { // a Trace that Parse did not make may hold any name
		return fmt.Sprintf("digraph { label=%q }\n", err)
	}
	return dot
}

// seenByTable returns a trace without what the table does not see: times, the budget and causes.
// The grace, which the core remembers, becomes a fact.
func seenByTable(t *Trace) *tableTrace {
	seen := &tableTrace{}
	if t.From != nil {
		seen.From = t.From.State
	}
	for _, step := range t.Steps {
		in, out := step.Input, step.Outcome
		facts := slices.Clone(in.Facts)
		if out.Guard == states.Grace {
			facts = append(facts, states.Grace)
		}
		seen.Steps = append(seen.Steps, tableStep{
			Line: step.Line, Event: in.Event, Facts: facts,
			Ignored: out.Ignored, To: out.State, Guard: out.Guard, Effects: out.Effects,
		})
	}
	return seen
}
