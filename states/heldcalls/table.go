// Package heldcalls declares how the gateway keeps a call open while a modern client answers a question.
package heldcalls

import (
	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/states/internal/table"
)

// Table is immutable, so that all calls share it.
var Table = table.MustBuild(Spec())

// Spec declares what becomes of one call.
//
// A modern client takes no requests. It is asked by a result, and then makes its request again with the
// answer. A legacy server, and the trust policy, ask in the middle of a call. So the call is held between
// the client's requests, and is never made a second time.
func Spec() fsm.Spec[State, Event, Guard, Effect] {
	type (
		in = []State
		on = []Event
		do = []Effect
	)
	const always, stay = table.Always, table.Stay
	row := table.Row[State, Event, Guard, Effect]

	spec := vocabulary()
	spec.Initial = Running
	spec.Rows = []fsm.Row[State, Event, Guard, Effect]{
		// A request of the client's waits for the call.
		row(in{Running}, on{Outcome}, always, Delivered, do{Deliver}),
		row(in{Running}, on{Question}, Room, Asking, do{AskClient}),
		row(in{Running}, on{Question}, always, Abandoned, do{Cancel, RefuseFull}),
		row(in{Running}, on{Leave}, always, Abandoned, do{Cancel}),

		// None does, and the call waits for the client. One that comes back with no answer is asked again.
		row(in{Asking}, on{Answer}, always, Running, do{PassAnswer}),
		row(in{Asking}, on{Return}, always, stay, do{AskClient}),
		row(in{Asking}, on{Expire}, always, Abandoned, do{Cancel}),

		// The server has gone on without the answer. The outcome is kept for the client.
		row(in{Asking}, on{Outcome}, always, Finished, nil),
		row(in{Finished}, on{Answer, Return}, always, Delivered, do{Deliver}),
		row(in{Finished}, on{Expire}, always, Abandoned, nil),
	}
	return spec
}

type (
	// State is how far a call has got.
	State string
	// Event is something that happened to it.
	Event string
	// Guard is a condition on a row.
	Guard string
	// Effect is work that a row asks for.
	Effect string
)

// The states. The last two are final.
const (
	Running   State = "running"  // a request of the client's waits for it
	Asking    State = "asking"   // the client has been asked, and has yet to come back
	Finished  State = "finished" // it has ended meanwhile
	Delivered State = "delivered"
	Abandoned State = "abandoned"
)

// Final reports whether the call is over.
func (s State) Final() bool { return s == Delivered || s == Abandoned }

// The events.
const (
	Outcome  Event = "outcome"  // the call has a result, or has failed
	Question Event = "question" // the server, or the trust policy, asks something
	Leave    Event = "leave"    // the client has cancelled the request that waits
	Answer   Event = "answer"   // it has come back with the token and an answer
	Return   Event = "return"   // it has come back with the token alone
	Expire   Event = "expire"   // it has not come back within 10 minutes
)

// The guards.
const (
	Room Guard = "room" // fewer than 256 of the client's calls wait for it
)

// The effects.
const (
	AskClient  Effect = "ask_client"  // respond with the question and a new token, which works once
	PassAnswer Effect = "pass_answer" // give the answer to whoever asked
	Deliver    Effect = "deliver"     // respond with the outcome
	Cancel     Effect = "cancel"      // tell the server that nobody waits
	RefuseFull Effect = "refuse_full" // respond that there is no room, and that the call may have run
)

func vocabulary() fsm.Spec[State, Event, Guard, Effect] {
	return fsm.Spec[State, Event, Guard, Effect]{
		States:  []State{Running, Asking, Finished, Delivered, Abandoned},
		Events:  []Event{Outcome, Question, Leave, Answer, Return, Expire},
		Guards:  []Guard{Room},
		Effects: []Effect{AskClient, PassAnswer, Deliver, Cancel, RefuseFull},
	}
}
