// Package challenges declares what follows a 401 or a 403 from a server that may use OAuth.
package challenges

import (
	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/states/internal/table"
)

// Table is immutable, so that all requests share it.
var Table = table.MustBuild(Spec())

// Spec declares what becomes of one HTTP request that the server turns away.
//
// A request that was turned away has not run, so it may be sent again, but only with something new: a
// token or a nonce. No row involves a person. A request that needs one is refused, and the lifecycle decides.
func Spec() fsm.Spec[State, Event, Guard, Effect] {
	type (
		in = []State
		on = []Event
		do = []Effect
	)
	const always = table.Always
	row := table.Row[State, Event, Guard, Effect]

	spec := vocabulary()
	spec.Initial = FirstTry
	spec.Rows = []fsm.Row[State, Event, Guard, Effect]{
		// A proof that lacked the server's nonce costs no token.
		row(in{FirstTry}, on{Nonce}, always, SecondTry, do{SignAgain}),
		row(in{SecondTry}, on{Nonce}, always, ThirdTry, do{SignAgain}),
		row(in{ThirdTry}, on{Nonce}, always, LastTry, do{SignAgain}),

		// Somebody may have logged in since the store was read.
		row(in{FirstTry}, on{Unauthorized, NeedsScope}, NoLogin, SecondTry, do{FindLogin}),
		row(in{SecondTry, ThirdTry}, on{Unauthorized, NeedsScope}, NoLogin, Refused, nil),

		// A refresh cannot widen what a person has agreed to.
		row(in{FirstTry}, on{NeedsScope}, Consented, SecondTry, do{WantScopes}),
		row(in{SecondTry}, on{NeedsScope}, Consented, ThirdTry, do{WantScopes}),
		row(in{ThirdTry}, on{NeedsScope}, Consented, LastTry, do{WantScopes}),

		// A token is renewed once, and again only for more scope. With DPoP, the first try may have gone on a nonce.
		row(in{FirstTry}, on{Unauthorized, NeedsScope}, always, SecondTry, do{Renew}),
		row(in{SecondTry}, on{Unauthorized, NeedsScope}, Bound, ThirdTry, do{Renew}),
		row(in{SecondTry}, on{Unauthorized, NeedsScope}, NewScope, ThirdTry, do{Renew}),
		row(in{ThirdTry}, on{Unauthorized, NeedsScope}, NewScope, LastTry, do{Renew}),

		// Otherwise the server's answer stands.
		row(in{SecondTry, ThirdTry, LastTry}, on{Unauthorized, NeedsScope, NoToken}, always, Refused, nil),
		row(in{LastTry}, on{Nonce}, always, Refused, nil),
		row(Tries, on{Forbidden}, always, Refused, nil),
		row(Tries, on{Admitted}, always, Passed, nil),
	}
	return spec
}

type (
	// State is how often the request has been sent.
	State string
	// Event is the server's answer, or the failure of an effect.
	Event string
	// Guard is a condition on a row.
	Guard string
	// Effect is work that a row asks for.
	Effect string
)

// The states. The last two are final.
const (
	FirstTry  State = "first_try"
	SecondTry State = "second_try"
	ThirdTry  State = "third_try"
	LastTry   State = "last_try"
	Passed    State = "passed"  // the server has let it in
	Refused   State = "refused" // it fails
)

// Tries holds the states that are not final, by how often the request has been sent before.
var Tries = []State{FirstTry, SecondTry, ThirdTry, LastTry}

// Final reports whether the request will not be sent again.
func (s State) Final() bool { return s == Passed || s == Refused }

// The events.
const (
	Admitted     Event = "admitted"     // any status but 401 and 403
	Nonce        Event = "nonce"        // the server wants a DPoP proof with the nonce that it gives
	Unauthorized Event = "unauthorized" // any other 401
	NeedsScope   Event = "needs_scope"  // a 403 that says insufficient_scope
	Forbidden    Event = "forbidden"    // any other 403
	NoToken      Event = "no_token"     // the effect has brought no other token
)

// The guards.
const (
	NoLogin   Guard = "no_login"  // the entry does not ask for OAuth, and has no token
	Consented Guard = "consented" // a person has agreed to the token's scopes
	Bound     Guard = "bound"     // the token is bound to a DPoP key
	NewScope  Guard = "new_scope" // the server demands a scope that was not asked for
)

// The effects.
const (
	SignAgain  Effect = "sign_again"  // make a proof with the new nonce
	FindLogin  Effect = "find_login"  // read the store, and leave the challenge there for a login
	WantScopes Effect = "want_scopes" // take a newer login if there is one, or note the scopes for the next
	Renew      Effect = "renew"       // get a new token, unless another request has
)

func vocabulary() fsm.Spec[State, Event, Guard, Effect] {
	return fsm.Spec[State, Event, Guard, Effect]{
		States:  []State{FirstTry, SecondTry, ThirdTry, LastTry, Passed, Refused},
		Events:  []Event{Admitted, Nonce, Unauthorized, NeedsScope, Forbidden, NoToken},
		Guards:  []Guard{NoLogin, Consented, Bound, NewScope},
		Effects: []Effect{SignAgain, FindLogin, WantScopes, Renew},
	}
}
