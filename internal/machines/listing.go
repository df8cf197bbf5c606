package machines

import "github.com/mcpkeep/mcpkeep/fsm"

// ListingSpec declares when a connection fetches its server's tools, after the dial's own fetch.
//
// Every fetch is followed by a pause, in which notices merge into one, so no server can make it spin.
// Some servers announce a change before they make it, so a fetch that follows a notice is checked by
// one more, after that pause.
func ListingSpec() fsm.Spec[ListingState, ListingEvent, ListingGuard, ListingEffect] {
	type (
		in = []ListingState
		on = []ListingEvent
		do = []ListingEffect
	)
	row := row[ListingState, ListingEvent, ListingGuard, ListingEffect]
	out := in{Fetching, Rechecking, Outdated}

	spec := listingVocabulary()
	spec.Initial = Current
	spec.Rows = []fsm.Row[ListingState, ListingEvent, ListingGuard, ListingEffect]{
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
	spec.NoOps = []fsm.NoOp[ListingState, ListingEvent]{
		{From: in{Outdated, Due}, On: on{Notice}},
		{From: in{Fetching, Settling, Rechecking, Resting, Outdated, Due}, On: on{Expired}},
	}
	return spec
}

type (
	// ListingState is how far a listing has got.
	ListingState string
	// ListingEvent is something that happened to it.
	ListingEvent string
	// ListingGuard is unused: the table needs none.
	ListingGuard string
	// ListingEffect is work that a row asks for.
	ListingEffect string
)

// The listing's states.
const (
	Current    ListingState = "current"
	Fetching   ListingState = "fetching"   // a fetch is out, after a notice
	Settling   ListingState = "settling"   // a pause, before the fetch that checks it
	Rechecking ListingState = "rechecking" // that fetch is out
	Resting    ListingState = "resting"    // a pause, with nothing to follow
	Outdated   ListingState = "outdated"   // a fetch is out, and a notice has come since it left
	Due        ListingState = "due"        // a pause, with a fetch to follow
)

// The listing's events.
const (
	Notice      ListingEvent = "notice"  // the lifecycle's effect list
	Expired     ListingEvent = "expired" // the list was used after its ttlMs
	Fetched     ListingEvent = "fetched"
	FetchFailed ListingEvent = "fetch_failed"
	PauseOver   ListingEvent = "pause_over"
)

// The listing's effects.
const (
	Fetch   ListingEffect = "fetch"
	Pause   ListingEffect = "pause"    // aim PauseOver 1.5 s ahead
	BackOff ListingEffect = "back_off" // aim it 5 s ahead, doubled for each failure in a row, up to 320 s
)

func listingVocabulary() fsm.Spec[ListingState, ListingEvent, ListingGuard, ListingEffect] {
	return fsm.Spec[ListingState, ListingEvent, ListingGuard, ListingEffect]{
		States:  []ListingState{Current, Fetching, Settling, Rechecking, Resting, Outdated, Due},
		Events:  []ListingEvent{Notice, Expired, Fetched, FetchFailed, PauseOver},
		Effects: []ListingEffect{Fetch, Pause, BackOff},
	}
}
