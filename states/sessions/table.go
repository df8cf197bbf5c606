// Package sessions declares how the gateway treats one client, from its first message to its end.
package sessions

import (
	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/states/internal/table"
)

// Table is immutable, so that all clients share it.
var Table = table.MustBuild(Spec())

// Spec declares which of a client's requests are served, and when its instances begin and end.
//
// A legacy client begins with initialize, and may be asked questions once it has said initialized. A modern
// client needs neither. One that has only probed with a modern request may still go on in the legacy era.
func Spec() fsm.Spec[State, Event, Guard, Effect] {
	type (
		in = []State
		on = []Event
		do = []Effect
	)
	const always, stay = table.Always, table.Stay
	row := table.Row[State, Event, Guard, Effect]
	live := in{Fresh, Stateless, Initializing, Ready}

	spec := vocabulary()
	spec.Initial = Fresh
	spec.Rows = []fsm.Row[State, Event, Guard, Effect]{
		// The first request says who the client is.
		row(in{Fresh, Stateless}, on{Initialize}, always, Initializing, do{JoinLegacy, Serve}),
		row(in{Fresh}, on{ModernRequest}, always, Stateless, do{JoinModern, Serve}),
		row(in{Fresh, Stateless}, on{LegacyRequest}, always, stay, do{DemandInitialize}),
		row(in{Initializing}, on{Initialized}, always, Ready, do{Open}),

		// A second initialize is answered as before, and changes nothing.
		row(in{Initializing, Ready}, on{Initialize, LegacyRequest}, always, stay, do{Serve}),
		row(in{Stateless, Initializing, Ready}, on{ModernRequest}, always, stay, do{Serve}),
		row(live, on{Ping}, always, stay, do{Serve}),

		// A session that has a request or a stream open is never taken away, since an editor may be idle for days.
		row(live, on{Evict, Expire}, Unused, Ended, do{End}),
		row(live, on{Evict, Expire}, always, stay, nil),
		row(live, on{Close}, always, Ended, do{End}),
		row(in{Ended}, on{Initialize, LegacyRequest, ModernRequest, Ping}, always, stay, do{Refuse}),
	}
	spec.NoOps = []fsm.NoOp[State, Event]{
		{From: in{Fresh, Stateless, Ready, Ended}, On: on{Initialized}},
		{From: in{Ended}, On: on{Evict, Expire, Close}},
	}
	return spec
}

type (
	// State is how far a client has got.
	State string
	// Event is something that it did, or that happened to it.
	Event string
	// Guard is a condition on a row.
	Guard string
	// Effect is work that a row asks for.
	Effect string
)

// The states. The last is final.
const (
	Fresh        State = "fresh"
	Stateless    State = "stateless"    // it has made only modern requests
	Initializing State = "initializing" // it has sent initialize, and cannot be asked anything yet
	Ready        State = "ready"
	Ended        State = "ended"
)

// The events.
const (
	Initialize    Event = "initialize"
	Initialized   Event = "initialized"
	Ping          Event = "ping"
	LegacyRequest Event = "legacy_request" // any other request of that era
	ModernRequest Event = "modern_request"
	Evict         Event = "evict"  // a new session needs room, and this one has been unused the longest
	Expire        Event = "expire" // a day has passed since its last request ended
	Close         Event = "close"  // the client has deleted its session, or its input or its one request has ended
)

// The guards.
const (
	Unused Guard = "unused" // the client has no request or stream open
)

// The effects.
const (
	JoinLegacy       Effect = "join_legacy"       // begin a conversation, whose instances are told who the client is
	JoinModern       Effect = "join_modern"       // the same, or join the conversation that the request belongs to
	Serve            Effect = "serve"             // run the request
	DemandInitialize Effect = "demand_initialize" // refuse it, and say what must come first
	Refuse           Effect = "refuse"            // refuse it as not sent
	Open             Effect = "open"              // let questions and notifications reach the client
	End              Effect = "end"               // cancel its requests, and stop its own instances
)

func vocabulary() fsm.Spec[State, Event, Guard, Effect] {
	return fsm.Spec[State, Event, Guard, Effect]{
		States:  []State{Fresh, Stateless, Initializing, Ready, Ended},
		Events:  []Event{Initialize, Initialized, Ping, LegacyRequest, ModernRequest, Evict, Expire, Close},
		Guards:  []Guard{Unused},
		Effects: []Effect{JoinLegacy, JoinModern, Serve, DemandInitialize, Refuse, Open, End},
	}
}
