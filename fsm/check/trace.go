package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/mcpkeep/mcpkeep/fsm"
)

// Step is an event, and what a table made of it.
type Step[S, E, G, F ~string] struct {
	// Line is where [Parse] found the step, or zero.
	Line  int
	Event E
	// Facts lists the guards that held.
	Facts []G
	// Ignored is set if no row fired. To is then the same as From.
	Ignored  bool
	From, To S
	// Guard and Effects are those of the row that fired.
	Guard   G
	Effects []F
}

// Trace is a run of a machine. The zero Trace is ready to record.
type Trace[S, E, G, F ~string] struct {
	// From is the state before the first step. Empty means the table's initial state.
	From  S
	Steps []Step[S, E, G, F]
}

// Record fires an event as [fsm.Machine.Fire] does, and adds the step to the trace. An event that
// ends in an error changes nothing, and is not recorded.
func (t *Trace[S, E, G, F]) Record(
	machine *fsm.Machine[S, E, G, F], event E, holds func(G) bool,
) (fsm.Step[S, G, F], error) {
	fired, err := machine.Fire(event, holds)
	if err != nil {
		return fired, err
	}
	if len(t.Steps) == 0 {
		t.From = fired.From
	}
	// The first guard that holds wins, so it is the only one that is known to.
	var facts []G
	if fired.Guard != "" {
		facts = []G{fired.Guard}
	}
	t.Steps = append(t.Steps, newStep(event, facts, fired))
	return fired, nil
}

func newStep[S, E, G, F ~string](event E, facts []G, fired fsm.Step[S, G, F]) Step[S, E, G, F] {
	return Step[S, E, G, F]{
		Event: event, Facts: slices.Clone(facts), Ignored: fired.Row < 0,
		From: fired.From, To: fired.To, Guard: fired.Guard, Effects: slices.Clone(fired.Effects),
	}
}

func fire[S, E, G, F ~string](machine *fsm.Machine[S, E, G, F], event E, facts []G) (Step[S, E, G, F], int, error) {
	fired, err := machine.Fire(event, func(guard G) bool { return slices.Contains(facts, guard) })
	return newStep(event, facts, fired), fired.Row, err
}

// Mismatch is the first step on which a machine departed from a trace.
type Mismatch struct {
	Line int
	// These are in the trace's own notation. Actual is the error's text, if there was one.
	Input, Expected, Actual string
}

func (m *Mismatch) Error() string {
	return fmt.Sprintf("line %d: %s\n  expected: %s\n  actual:   %s", m.Line, m.Input, m.Expected, m.Actual)
}

// Replay feeds a trace to a table, and returns a [*Mismatch] for the first step that differs.
// For a trace that was not parsed, the line is that of the trace's String.
func Replay[S, E, G, F ~string](table *fsm.Table[S, E, G, F], trace *Trace[S, E, G, F]) error {
	return replay(table, trace, func(int, Step[S, E, G, F]) {})
}

// replay calls agreed with each step that matches, and the index of its row.
func replay[S, E, G, F ~string](
	table *fsm.Table[S, E, G, F], trace *Trace[S, E, G, F], agreed func(row int, step Step[S, E, G, F]),
) error {
	machine, err := table.Resume(cmp.Or(trace.From, table.Spec().Initial))
	if err != nil {
		return err
	}
	for i, want := range trace.Steps {
		got, row, err := fire(machine, want.Event, want.Facts)
		actual := got.outcome()
		if err != nil {
			actual = err.Error()
		}
		if actual != want.outcome() {
			line := cmp.Or(want.Line, headerLines+i+1)
			return &Mismatch{Line: line, Input: want.input(), Expected: want.outcome(), Actual: actual}
		}
		agreed(row, got)
	}
	return nil
}
