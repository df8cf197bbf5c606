package check

import (
	"fmt"
	"slices"

	"github.com/mcpkeep/mcpkeep/fsm"
)

// Uncovered names each pair of a row's state and event on which no trace fires that row, such as
// "row 3: push in open". A trace counts as far as it agrees with the table.
func Uncovered[S, E, G, F ~string](table *fsm.Table[S, E, G, F], traces ...*Trace[S, E, G, F]) []string {
	covered := map[firing[S, E]]bool{}
	for _, trace := range traces {
		fired, _ := replay(table, trace)
		for _, each := range fired {
			covered[each] = true
		}
	}
	var uncovered []string
	for i, row := range table.Spec().Rows {
		for _, state := range row.From {
			for _, event := range row.On {
				if !covered[firing[S, E]{i, state, event}] {
					uncovered = append(uncovered, fmt.Sprintf("row %d: %s in %s", i+1, event, state))
				}
			}
		}
	}
	return uncovered
}

// Mutant is a table with one deliberate mistake. A check that passes on it has a blind spot.
type Mutant[S, E, G, F ~string] struct {
	// Name says what was changed, such as "row 2: without refund".
	Name  string
	Table *fsm.Table[S, E, G, F]
}

// Survivors returns the [Mutants] of a table that no trace tells from it. A trace that does not replay
// on the table itself would seem to catch them all, so it is left out.
func Survivors[S, E, G, F ~string](table *fsm.Table[S, E, G, F], traces ...*Trace[S, E, G, F]) []Mutant[S, E, G, F] {
	survivors := Mutants(table)
	for _, trace := range traces {
		if Replay(table, trace) != nil {
			continue
		}
		survivors = slices.DeleteFunc(survivors, func(m Mutant[S, E, G, F]) bool {
			return Replay(m.Table, trace) != nil
		})
	}
	return survivors
}

// Mutants returns each table that differs from this one in one of these ways: a row is dropped, loses
// an effect, leads to another state, or fires whether or not its guard holds.
func Mutants[S, E, G, F ~string](table *fsm.Table[S, E, G, F]) []Mutant[S, E, G, F] {
	var all []Mutant[S, E, G, F]
	original := table.Spec()
	for i, row := range original.Rows {
		add := func(what string, change func(*fsm.Spec[S, E, G, F])) {
			spec := table.Spec()
			change(&spec)
			mutated, err := fsm.Build(spec)
			if err != nil {
				panic(err) // each change below keeps a valid spec valid
			}
			all = append(all, Mutant[S, E, G, F]{fmt.Sprintf("row %d: %s", i+1, what), mutated})
		}
		add("dropped", func(s *fsm.Spec[S, E, G, F]) { s.Rows = slices.Delete(s.Rows, i, i+1) })
		for j, effect := range row.Do {
			add("without "+string(effect), func(s *fsm.Spec[S, E, G, F]) {
				s.Rows[i].Do = slices.Delete(s.Rows[i].Do, j, j+1)
			})
		}
		for _, state := range original.States {
			staysThere := row.To == "" && slices.Equal(row.From, []S{state})
			if state != row.To && !staysThere {
				add("to "+string(state), func(s *fsm.Spec[S, E, G, F]) { s.Rows[i].To = state })
			}
		}
		if row.Guard != "" {
			add("ignores its guard", func(s *fsm.Spec[S, E, G, F]) { ignoreGuard(s, i) })
		}
	}
	return all
}

// ignoreGuard puts an unguarded copy below a row, and removes all that the copy would shadow. The row
// itself stays, so that only behaviour gives the mutant away, and not the guard's name in a step.
func ignoreGuard[S, E, G, F ~string](spec *fsm.Spec[S, E, G, F], index int) {
	unguarded := spec.Rows[index]
	unguarded.Guard = ""
	unshadowed := func(state S, events []E) []E {
		return slices.DeleteFunc(slices.Clone(events), func(event E) bool {
			return slices.Contains(unguarded.From, state) && slices.Contains(unguarded.On, event)
		})
	}
	rows := append(slices.Clone(spec.Rows[:index+1]), unguarded)
	for _, row := range spec.Rows[index+1:] {
		for _, state := range row.From {
			part := row
			part.From, part.On = []S{state}, unshadowed(state, row.On)
			if len(part.On) > 0 {
				rows = append(rows, part)
			}
		}
	}
	var noOps []fsm.NoOp[S, E]
	for _, noOp := range spec.NoOps {
		for _, state := range noOp.From {
			noOps = append(noOps, fsm.NoOp[S, E]{From: []S{state}, On: unshadowed(state, noOp.On)})
		}
	}
	spec.Rows, spec.NoOps = rows, noOps
}
