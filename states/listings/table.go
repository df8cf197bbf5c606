// Package listings declares when a connection fetches its server's tools.
package listings

import (
	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/states/internal/table"
)

// Table is immutable, so that all servers share it.
var Table = table.MustBuild(Spec())

// Spec declares when a connection fetches its server's tools, after the dial's own fetch.
//
// Every fetch is followed by a pause, in which notices merge into one, so no server can make it spin.
// Some servers announce a change before they make it, so a fetch that follows a notice is checked by
// one more, after that pause.
func Spec() fsm.Spec[State, Event, Guard, Effect] {
	type (
		in = []State
		on = []Event
		do = []Effect
	)
	const always, stay = table.Always, table.Stay
	row := table.Row[State, Event, Guard, Effect]
	out := in{Fetching, Rechecking, Outdated}

	spec := vocabulary()
	spec.Initial = Current
	spec.Rows = []fsm.Row[State, Event, Guard, Effect]{
		// The usual way round.
		row(in{Current}, on{Notice}, always, Fetching, do{Fetch}),
		row(in{Fetching}, on{Fetched}, always, Settling, do{Pause}),
		row(in{Settling}, on{PauseOver}, always, Rechecking, do{Fetch}),
		row(in{Rechecking}, on{Fetched}, always, Resting, do{Pause}),
		row(in{Resting}, on{PauseOver}, always, Current, nil),

		// A list that has outlived its ttlMs is fetched when it is next used.
		row(in{Current}, on{Expired}, always, Rechecking, do{Fetch}),

		// A notice that comes meanwhile, or a failure, leads to one more fetch.
		row(in{Fetching, Rechecking}, on{Notice}, always, Outdated, nil),
		row(in{Settling, Resting}, on{Notice}, always, Due, nil),
		row(in{Outdated}, on{Fetched}, always, Due, do{Pause}),
		row(out, on{FetchFailed}, always, Due, do{BackOff}),
		row(in{Due}, on{PauseOver}, always, Fetching, do{Fetch}),
	}
	spec.NoOps = []fsm.NoOp[State, Event]{
		{From: in{Outdated, Due}, On: on{Notice}},
		{From: in{Fetching, Settling, Rechecking, Resting, Outdated, Due}, On: on{Expired}},
	}
	return spec
}

type (
	// State is how far a listing has got.
	State string
	// Event is something that happened to it.
	Event string
	// Guard is unused: the table needs none.
	Guard string
	// Effect is work that a row asks for.
	Effect string
)

// The listing's states.
const (
	Current    State = "current"
	Fetching   State = "fetching"   // a fetch is out, after a notice
	Settling   State = "settling"   // a pause, before the fetch that checks it
	Rechecking State = "rechecking" // that fetch is out
	Resting    State = "resting"    // a pause, with nothing to follow
	Outdated   State = "outdated"   // a fetch is out, and a notice has come since it left
	Due        State = "due"        // a pause, with a fetch to follow
)

// The listing's events.
const (
	Notice      Event = "notice"  // the lifecycle's effect list
	Expired     Event = "expired" // the list was used after its ttlMs
	Fetched     Event = "fetched"
	FetchFailed Event = "fetch_failed"
	PauseOver   Event = "pause_over"
)

// The listing's effects.
const (
	Fetch   Effect = "fetch"
	Pause   Effect = "pause"    // aim PauseOver 1.5 s ahead
	BackOff Effect = "back_off" // aim it 5 s ahead, doubled for each failure in a row, up to 320 s
)

func vocabulary() fsm.Spec[State, Event, Guard, Effect] {
	return fsm.Spec[State, Event, Guard, Effect]{
		States:  []State{Current, Fetching, Settling, Rechecking, Resting, Outdated, Due},
		Events:  []Event{Notice, Expired, Fetched, FetchFailed, PauseOver},
		Effects: []Effect{Fetch, Pause, BackOff},
	}
}
