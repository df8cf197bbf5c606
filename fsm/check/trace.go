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
	Line int
	// In a [System], Machine names the machine that took the step, and Sender the one whose [Link] brought
	// the event. Sender is empty if the event came from the world.
	Machine, Sender string
	Event           E
	// Facts lists the guards that held.
	Facts []G
	// Ignored is set if no row fired. To is then the same as From.
	Ignored  bool
	From, To S
	// Guard and Effects are those of the row that fired.
	Guard   G
	Effects []F
	// Given and Then are notes on the world, each of the form key=value: what came with the event, and
	// what follows from the step. A table neither reads nor writes them, but see [ReplayOn].
	Given, Then []string
}

// Trace is a run of a machine. The zero Trace is ready to record.
type Trace[S, E, G, F ~string] struct {
	// From is the state before the first step. Empty means the table's initial state.
	From  S
	Steps []Step[S, E, G, F]
	// Cycle is how many of a counterexample's last steps can repeat for ever. Only the text of a system's
	// trace keeps it.
	Cycle int

	ofSystem bool // for a trace with no step to say so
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
	_, err := replay(table, trace)
	return err
}

// A firing is a row that fired, and for which state and event.
type firing[S, E ~string] struct {
	row   int
	state S
	event E
}

// replay also returns the firings of the steps that matched.
func replay[S, E, G, F ~string](table *fsm.Table[S, E, G, F], trace *Trace[S, E, G, F]) ([]firing[S, E], error) {
	machine, err := table.Resume(cmp.Or(trace.From, table.Spec().Initial))
	if err != nil {
		return nil, err
	}
	var fired []firing[S, E]
	err = ReplayOn(trace, func(index int) (Step[S, E, G, F], error) {
		want := trace.Steps[index]
		got, row, err := fire(machine, want.Event, want.Facts)
		got.Then = want.Then // they are the world's business
		fired = append(fired, firing[S, E]{row, got.From, want.Event})
		return got, err
	})
	if err != nil {
		return fired[:len(fired)-1], err
	}
	return fired, nil
}

// ReplayOn is [Replay] for any implementation: a table joined with its counters, say, or a whole program.
// take gives it the input of the trace's step with that index, and returns what it made of that.
// Of the notes in Then, those that the trace has must be there, and the others are ignored.
func ReplayOn[S, E, G, F ~string](trace *Trace[S, E, G, F], take func(index int) (Step[S, E, G, F], error)) error {
	for i, want := range trace.Steps {
		got, err := take(i)
		if err == nil && got.meets(want) {
			continue
		}
		actual := got.outcome()
		if err != nil {
			actual = err.Error()
		}
		line := cmp.Or(want.Line, headerLines+i+1)
		return &Mismatch{Line: line, Input: want.input(), Expected: want.outcome(), Actual: actual}
	}
	return nil
}

func (s Step[S, E, G, F]) meets(want Step[S, E, G, F]) bool {
	if s.Ignored || want.Ignored {
		return s.Ignored == want.Ignored
	}
	sameRow := s.To == want.To && s.Guard == want.Guard && slices.Equal(s.Effects, want.Effects)
	isMissing := func(note string) bool { return !slices.Contains(s.Then, note) }
	return sameRow && !slices.ContainsFunc(want.Then, isMissing)
}
