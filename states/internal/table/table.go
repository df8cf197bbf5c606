// Package table holds the shorthand in which the small tables are written.
package table

import "github.com/mcpkeep/mcpkeep/fsm"

// In a row, these stand for no guard and no change of state.
const (
	Always = ""
	Stay   = ""
)

// Row makes a row that fits on one line.
func Row[S, E, G, F ~string](from []S, on []E, guard G, to S, do []F) fsm.Row[S, E, G, F] {
	return fsm.Row[S, E, G, F]{From: from, On: on, Guard: guard, To: to, Do: do}
}

// MustBuild panics on a bad spec, which is a constant of the program.
func MustBuild[S, E, G, F ~string](spec fsm.Spec[S, E, G, F]) *fsm.Table[S, E, G, F] {
	table, err := fsm.Build(spec)
	if err != nil {
		panic(err)
	}
	return table
}
