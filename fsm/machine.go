package fsm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	looplab "github.com/looplab/fsm"
)

// ErrUnmatched is wrapped by the error for an event that no row matches and no NoOp declares.
var ErrUnmatched = errors.New("no row matches")

// Machine is one running instance of a table. It is not safe for concurrent use.
type Machine[S, E, G, F ~string] struct {
	table  *Table[S, E, G, F]
	engine *looplab.FSM // holds the only copy of the state
	// What the engine's veto reads while an alternative is on offer.
	offered G
	holds   func(G) bool
}

// Step is the result of one event.
type Step[S, G, F ~string] struct {
	From, To S
	// Row is the index in Spec.Rows of the row that fired, or -1 for a declared no-op.
	Row int
	// Guard is that row's guard, if it has one.
	Guard G
	// Effects is a copy of that row's effects.
	Effects []F
}

// Observed returns the same table, with machines that give each of their steps to observe before Fire returns.
// A test can hand it to the code that drives the table, and see what that code does. It replaces any earlier
// observer. observe runs on the goroutine that fires, and must not fire the machine itself.
func (t *Table[S, E, G, F]) Observed(observe func(*Machine[S, E, G, F], E, Step[S, G, F])) *Table[S, E, G, F] {
	observed := *t
	observed.observe = observe
	return &observed
}

// Start returns a machine in the table's initial state.
func (t *Table[S, E, G, F]) Start() *Machine[S, E, G, F] { return t.machineAt(t.spec.Initial) }

// Resume returns a machine in the given state, or an error if the table has no such state.
func (t *Table[S, E, G, F]) Resume(state S) (*Machine[S, E, G, F], error) {
	if err := checkKnown("state", t.spec.States, state); err != nil {
		return nil, fmt.Errorf("fsm: %w", err)
	}
	return t.machineAt(state), nil
}

func (t *Table[S, E, G, F]) machineAt(state S) *Machine[S, E, G, F] {
	m := &Machine[S, E, G, F]{table: t}
	m.engine = looplab.NewFSM(string(state), t.engineEvents, looplab.Callbacks{"before_event": m.veto})
	return m
}

func (m *Machine[S, E, G, F]) veto(_ context.Context, e *looplab.Event) {
	if m.offered != "" && (m.holds == nil || !m.holds(m.offered)) {
		e.Cancel()
	}
}

// State returns the current state.
func (m *Machine[S, E, G, F]) State() S { return S(m.engine.Current()) }

// Fire offers event to the rows in order, and takes the first whose guard holds. A nil holds means
// that no guard does; holds must not call the machine. After an error the state is unchanged.
func (m *Machine[S, E, G, F]) Fire(event E, holds func(G) bool) (Step[S, G, F], error) {
	step, err := m.fire(event, holds)
	if err == nil && m.table.observe != nil {
		m.table.observe(m, event, step)
	}
	return step, err
}

func (m *Machine[S, E, G, F]) fire(event E, holds func(G) bool) (Step[S, G, F], error) {
	from := m.State()
	at := pair[S, E]{from, event}
	stay := Step[S, G, F]{From: from, To: from, Row: -1}
	m.holds = holds
	defer func() { m.holds = nil }()
	for _, alt := range m.table.alternatives[at] {
		row := m.table.spec.Rows[alt.row]
		m.offered = row.Guard
		// A cancelled context would wedge looplab for good, so it never gets the caller's.
		err := m.engine.Event(context.Background(), alt.engineEvent)
		if _, vetoed := errors.AsType[looplab.CanceledError](err); vetoed {
			continue
		}
		if _, stayed := errors.AsType[looplab.NoTransitionError](err); err != nil && !stayed {
			return stay, fmt.Errorf("fsm: %s in %s: %w", event, from, err)
		}
		effects := slices.Clone(row.Do)
		return Step[S, G, F]{From: from, To: m.State(), Row: alt.row, Guard: row.Guard, Effects: effects}, nil
	}
	if m.table.noOps[at] {
		return stay, nil
	}
	return stay, fmt.Errorf("fsm: %s in %s: %w", event, from, ErrUnmatched)
}
