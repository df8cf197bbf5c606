// Package fsm runs a guarded transition table on looplab/fsm, and draws it.
//
// A table is an ordered list of rows, and the first row that matches wins. Guards and effects are
// names: the caller says which guards hold when it fires an event, and carries out the effects that
// come back. A machine therefore does no I/O, and a table can be drawn and explored as data:
// package fsm/check does the exploring.
//
// The type parameters are, in order, the types of states, events, guards and effects.
package fsm

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	looplab "github.com/looplab/fsm"
)

// Row declares a transition for each pair of a state in From and an event in On.
type Row[S, E, G, F ~string] struct {
	From []S
	On   []E
	// Guard must hold for the row to match. A row with an empty guard always matches.
	Guard G
	// To is the destination. Empty means that the machine stays where it is.
	To S
	// Do lists the effects, in the order in which they are to be carried out.
	Do []F
}

// NoOp declares that each event in On is meant to do nothing in each state in From.
type NoOp[S, E ~string] struct {
	From []S
	On   []E
}

// Spec declares a machine. Rows and NoOps may use only the names that it lists.
type Spec[S, E, G, F ~string] struct {
	Initial S
	States  []S
	Events  []E
	Guards  []G
	Effects []F
	Rows    []Row[S, E, G, F]
	NoOps   []NoOp[S, E]
}

// Table is a checked Spec. It is immutable and safe for concurrent use.
type Table[S, E, G, F ~string] struct {
	spec         Spec[S, E, G, F]
	alternatives map[pair[S, E]][]alternative
	noOps        map[pair[S, E]]bool
	engineEvents looplab.Events
	observe      func(*Machine[S, E, G, F], E, Step[S, G, F])
}

type pair[S, E ~string] struct {
	state S
	event E
}

// An alternative is one row's offer for a pair. looplab allows one destination per state and event,
// so each alternative is a looplab event of its own, such as "auth_failed/grace".
type alternative struct {
	row         int
	engineEvent string
}

// Build checks spec and returns its table. It reports every unknown or repeated name, every
// duplicate row and every row that an earlier one shadows. The table keeps a copy of spec.
func Build[S, E, G, F ~string](spec Spec[S, E, G, F]) (*Table[S, E, G, F], error) {
	t := &Table[S, E, G, F]{
		spec:         spec.clone(),
		alternatives: map[pair[S, E]][]alternative{},
		noOps:        map[pair[S, E]]bool{},
	}
	errs := []error{
		checkDeclared("state", spec.States), checkDeclared("event", spec.Events),
		checkDeclared("guard", spec.Guards), checkDeclared("effect", spec.Effects),
		checkKnown("initial state", spec.States, spec.Initial),
	}
	for i := range spec.Rows {
		if err := t.addRow(i); err != nil {
			errs = append(errs, fmt.Errorf("row %d: %w", i+1, err))
		}
	}
	for i, noOp := range spec.NoOps {
		if err := t.addNoOp(noOp); err != nil {
			errs = append(errs, fmt.Errorf("no-op %d: %w", i+1, err))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("fsm: %w", err)
	}
	return t, nil
}

// Spec returns a copy of the table's declaration.
func (t *Table[S, E, G, F]) Spec() Spec[S, E, G, F] { return t.spec.clone() }

func (t *Table[S, E, G, F]) addRow(index int) error {
	row := t.spec.Rows[index]
	if len(row.From) == 0 || len(row.On) == 0 {
		return errors.New("needs at least one state and one event")
	}
	errs := []error{
		checkKnown("state", t.spec.States, row.From...),
		checkKnown("event", t.spec.Events, row.On...),
		checkKnown("effect", t.spec.Effects, row.Do...),
	}
	if row.Guard != "" {
		errs = append(errs, checkKnown("guard", t.spec.Guards, row.Guard))
	}
	if row.To != "" {
		errs = append(errs, checkKnown("state", t.spec.States, row.To))
	}
	for _, state := range row.From {
		for _, event := range row.On {
			errs = append(errs, t.addAlternative(pair[S, E]{state, event}, index))
		}
	}
	return errors.Join(errs...)
}

func (t *Table[S, E, G, F]) addAlternative(at pair[S, E], index int) error {
	row := t.spec.Rows[index]
	for _, earlier := range t.alternatives[at] {
		switch t.spec.Rows[earlier.row].Guard {
		case row.Guard:
			return fmt.Errorf("%s in %s duplicates row %d", at.event, at.state, earlier.row+1)
		case "":
			return fmt.Errorf("%s in %s is shadowed by unguarded row %d", at.event, at.state, earlier.row+1)
		}
	}
	name := string(at.event)
	if row.Guard != "" {
		name += "/" + string(row.Guard)
	}
	t.alternatives[at] = append(t.alternatives[at], alternative{index, name})
	t.engineEvents = append(t.engineEvents,
		looplab.EventDesc{Name: name, Src: []string{string(at.state)}, Dst: string(row.destination(at.state))})
	return nil
}

func (t *Table[S, E, G, F]) addNoOp(noOp NoOp[S, E]) error {
	errs := []error{checkKnown("state", t.spec.States, noOp.From...), checkKnown("event", t.spec.Events, noOp.On...)}
	for _, state := range noOp.From {
		for _, event := range noOp.On {
			at := pair[S, E]{state, event}
			for _, alt := range t.alternatives[at] {
				if t.spec.Rows[alt.row].Guard == "" {
					errs = append(errs, fmt.Errorf("%s in %s is shadowed by unguarded row %d", event, state, alt.row+1))
				}
			}
			t.noOps[at] = true
		}
	}
	return errors.Join(errs...)
}

func (r Row[S, E, G, F]) destination(from S) S {
	if r.To == "" {
		return from
	}
	return r.To
}

func (s Spec[S, E, G, F]) clone() Spec[S, E, G, F] {
	s.States, s.Events = slices.Clone(s.States), slices.Clone(s.Events)
	s.Guards, s.Effects = slices.Clone(s.Guards), slices.Clone(s.Effects)
	s.Rows, s.NoOps = slices.Clone(s.Rows), slices.Clone(s.NoOps)
	for i, r := range s.Rows {
		s.Rows[i].From, s.Rows[i].On, s.Rows[i].Do = slices.Clone(r.From), slices.Clone(r.On), slices.Clone(r.Do)
	}
	for i, n := range s.NoOps {
		s.NoOps[i] = NoOp[S, E]{slices.Clone(n.From), slices.Clone(n.On)}
	}
	return s
}

func checkDeclared[N ~string](kind string, names []N) error {
	var errs []error
	for i, name := range names {
		switch {
		case name == "" || strings.Contains(string(name), "/"):
			errs = append(errs, fmt.Errorf("%s %q: a name must not be empty or contain a slash", kind, name))
		case slices.Contains(names[:i], name):
			errs = append(errs, fmt.Errorf("%s %q is declared twice", kind, name))
		}
	}
	return errors.Join(errs...)
}

func checkKnown[N ~string](kind string, declared []N, used ...N) error {
	var errs []error
	for _, name := range used {
		if !slices.Contains(declared, name) {
			errs = append(errs, fmt.Errorf("unknown %s %q", kind, name))
		}
	}
	return errors.Join(errs...)
}
