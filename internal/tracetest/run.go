package tracetest

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
)

// Run is one trace being played through the code that drives a table. Its methods are safe for concurrent use.
type Run[S, E, G, F ~string] struct {
	// AnyMachine is for code that resumes a new machine for each step. Otherwise only the first to step counts.
	AnyMachine bool
	// AfterStep, if not nil, is called on the code's own goroutine, before the step's effects are carried out.
	AfterStep func()

	trace   *check.Trace[S, E, G, F]
	mu      sync.Mutex
	machine *fsm.Machine[S, E, G, F]
	seen    []check.Step[S, E, G, F]
}

// Watch replaces the table in a variable with one that reports to the run, until the test ends.
// The test must not be a parallel one.
func Watch[S, E, G, F ~string](t *testing.T, table **fsm.Table[S, E, G, F], trace *check.Trace[S, E, G, F]) *Run[S, E, G, F] {
	r, plain := &Run[S, E, G, F]{trace: trace}, *table
	*table = plain.Observed(func(machine *fsm.Machine[S, E, G, F], event E, step fsm.Step[S, G, F]) {
		if r.note(machine, event, step) && r.AfterStep != nil {
			r.AfterStep()
		}
	})
	t.Cleanup(func() { *table = plain })
	return r
}

func (r *Run[S, E, G, F]) note(machine *fsm.Machine[S, E, G, F], event E, step fsm.Step[S, G, F]) (counts bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.machine != nil && r.machine != machine && !r.AnyMachine {
		return false
	}
	r.machine = machine
	r.seen = append(r.seen, check.Step[S, E, G, F]{
		Event: event, Ignored: step.Row < 0, From: step.From, To: step.To, Guard: step.Guard, Effects: step.Effects,
	})
	return true
}

// Taken returns how many steps the code has taken.
func (r *Run[S, E, G, F]) Taken() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.seen)
}

// Ahead returns a step of the trace: at 0 the one that is due, and at -1 the one just taken.
// Outside the trace, it returns the zero Step.
func (r *Run[S, E, G, F]) Ahead(offset int) (step check.Step[S, E, G, F]) {
	if i := r.Taken() + offset; i >= 0 && i < len(r.trace.Steps) {
		return r.trace.Steps[i]
	}
	return step
}

// Check fails the test unless the code has taken the trace's steps. It may have gone on past the last.
func (r *Run[S, E, G, F]) Check(t *testing.T) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	err := check.ReplayOn(r.trace, func(i int) (got check.Step[S, E, G, F], _ error) {
		if i >= len(r.seen) {
			return got, errors.New("the code did not raise it")
		}
		got, want := r.seen[i], r.trace.Steps[i]
		if got.Event != want.Event || got.From != want.From {
			return got, fmt.Errorf("in %s, %s", got.From, got)
		}
		return got, nil
	})
	if err != nil {
		t.Fatalf("%v\n%s", err, r.trace)
	}
}
