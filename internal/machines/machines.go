// Package machines declares the decisions around the lifecycle, each as a table on package fsm:
//
//   - the handshake, which finds a server's protocol era and transport within one dial;
//   - the call, which decides whether a request is sent again, and what its caller is told;
//   - the listing, which decides when a server's tools are fetched.
//
// Like package states, it has no clock, goroutine or I/O. The code that drives a table turns what
// happens into its events, and carries out its effects. The tests prove each table's properties.
package machines

import "github.com/mcpkeep/mcpkeep/fsm"

// The tables are immutable, so that all servers share them.
var (
	Handshake = mustBuild(HandshakeSpec())
	Call      = mustBuild(CallSpec())
	Listing   = mustBuild(ListingSpec())
)

// In a row, these stand for no guard and no change of state.
const (
	always = ""
	stay   = ""
)

func row[S, E, G, F ~string](from []S, on []E, guard G, to S, do []F) fsm.Row[S, E, G, F] {
	return fsm.Row[S, E, G, F]{From: from, On: on, Guard: guard, To: to, Do: do}
}

func mustBuild[S, E, G, F ~string](spec fsm.Spec[S, E, G, F]) *fsm.Table[S, E, G, F] {
	table, err := fsm.Build(spec)
	if err != nil {
		panic(err) // the spec is a constant of the program
	}
	return table
}
