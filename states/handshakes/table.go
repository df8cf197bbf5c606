// Package handshakes declares how one dial finds a server's protocol era and transport.
package handshakes

import (
	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/states/internal/table"
)

// Table is immutable, so that all servers share it.
var Table = table.MustBuild(Spec())

// Spec declares how one dial finds out what a server speaks.
//
// A modern server (2026-07-28) answers server/discover. A legacy one wants initialize, and may refuse
// server/discover, ignore it, or die of it. Each state but the first is named for the request that is out.
// What is learnt is remembered for later dials, but only when initialize then succeeds, so that a passing
// fault teaches nothing. The last effect of each row ends in the next event.
func Spec() fsm.Spec[State, Event, Guard, Effect] {
	type (
		in = []State
		on = []Event
		do = []Effect
	)
	const always, stay = table.Always, table.Stay
	row := table.Row[State, Event, Guard, Effect]
	// server/discover stays open while initialize is out, if it has had no answer.
	discoverMayBeOut := in{Discovering, Initializing}
	underWay := in{Opening, Pinging, Discovering, Initializing}

	spec := vocabulary()
	spec.Initial = Opening
	spec.Rows = []fsm.Row[State, Event, Guard, Effect]{
		row(in{Opening}, on{Begin}, UsesSSE, stay, do{OpenSSE}),
		row(in{Opening}, on{Begin}, always, stay, do{Open}),
		row(in{Opening}, on{Opened}, LikelyLegacy, Initializing, do{Initialize}),
		row(in{Opening}, on{Opened}, UnknownHTTP, Pinging, do{Ping}),
		row(in{Opening}, on{Opened}, always, Discovering, do{Discover}),

		// An unknown method brings some legacy HTTP servers down for all their clients. Those answer a ping that
		// has no session and names the modern version, which no modern server does.
		row(in{Pinging}, on{Declined}, always, Discovering, do{Discover}),
		row(in{Pinging}, on{NotDeclined}, always, Initializing, do{Initialize}),

		// server/discover is answered, refused or ignored.
		row(discoverMayBeOut, on{Discovered}, always, Modern, do{RememberModern}),
		row(in{Discovering}, on{Declined, Died}, ModernOnly, Failed, nil),
		row(in{Discovering}, on{Declined, Silence}, always, Initializing, do{Initialize}),

		// The connection ends on it. Only the first dial may start a second child for that; a later one
		// leaves a note for the next dial, which the retry budget pays for.
		row(in{Discovering}, on{Died}, FirstReset, stay, do{Open, Discover}),
		row(discoverMayBeOut, on{Died}, KnownModern, Failed, do{DoubtModern}),
		row(discoverMayBeOut, on{Died}, Remote, Initializing, do{Open, Initialize}),
		row(discoverMayBeOut, on{Died}, FirstDial, Initializing, do{Respawn, Open, Initialize}),
		row(discoverMayBeOut, on{Died}, always, Failed, do{Suspect}),

		// initialize is accepted.
		row(in{Initializing}, on{Accepted}, OverSSE, Legacy, do{RememberSSE, Confirm}),
		row(in{Initializing}, on{Accepted}, DiscoveredLate, Legacy, do{RememberModern, Confirm}),
		row(in{Initializing}, on{Accepted}, DiscoverLost, Legacy, do{RememberLegacy, Confirm}),
		row(in{Initializing}, on{Accepted}, always, Legacy, do{Confirm}),

		// initialize is refused, and something is left to try.
		row(in{Initializing}, on{Refused}, VersionOffered, stay, do{StepDown, Initialize}),
		row(in{Initializing}, on{Refused}, TooCapable, stay, do{Simplify, Initialize}),
		row(in{Initializing}, on{Refused}, DiscoverUntried, Discovering, do{Discover}),
		row(in{Initializing}, on{Refused}, MayBeSSE, stay, do{OpenSSE, Initialize}),

		// It fails. A server that no longer acts as remembered may have been replaced by another kind.
		row(underWay, on{Interrupted}, always, Failed, nil),
		row(underWay, on{Refused}, always, Failed, do{Forget}),
	}
	return spec
}

type (
	// State is how far a handshake has got.
	State string
	// Event is something that happened to it.
	Event string
	// Guard is a condition on a row.
	Guard string
	// Effect is work that a row asks for.
	Effect string
)

// The handshake's states. The last three are final.
const (
	Opening      State = "opening"      // the transport is being opened
	Pinging      State = "pinging"      // is server/discover safe to send?
	Discovering  State = "discovering"  // server/discover is out
	Initializing State = "initializing" // initialize is out
	Modern       State = "modern"       // protocol 2026-07-28
	Legacy       State = "legacy"       // an earlier protocol
	Failed       State = "failed"
)

// Final reports whether the handshake is over.
func (s State) Final() bool { return s == Modern || s == Legacy || s == Failed }

// The handshake's events.
const (
	Begin       Event = "begin"
	Opened      Event = "opened"
	Discovered  Event = "discovered"   // the answer to server/discover names a modern version
	Declined    Event = "declined"     // server/discover got any other answer, or the ping was turned away
	NotDeclined Event = "not_declined" // the ping got a legacy result, or nothing that tells
	Silence     Event = "silence"      // the server read server/discover, and said nothing for 4 s
	Died        Event = "died"         // the connection ended after the server had read server/discover
	Accepted    Event = "accepted"     // initialize was answered, in a version that we speak
	Refused     Event = "refused"      // initialize or the opening was refused, or time ran out
	Interrupted Event = "interrupted"  // a fault that says nothing of what the server speaks
)

// The handshake's guards.
const (
	UsesSSE         Guard = "uses_sse"         // by its config, or as remembered
	LikelyLegacy    Guard = "likely_legacy"    // by its config, an earlier dial, or the host's preference
	UnknownHTTP     Guard = "unknown_http"     // it is on Streamable HTTP, and not known to be modern
	KnownModern     Guard = "known_modern"     // it has answered server/discover, and not died on three since
	ModernOnly      Guard = "modern_only"      // the config allows no other era
	Remote          Guard = "remote"           // opening it again starts no process
	FirstReset      Guard = "first_reset"      // it is Remote, and one broken request says nothing
	FirstDial       Guard = "first_dial"       // it has not been dialled before
	OverSSE         Guard = "over_sse"         // the connection is on the old SSE transport
	DiscoveredLate  Guard = "discovered_late"  // it has answered server/discover after all
	DiscoverLost    Guard = "discover_lost"    // it has ignored server/discover, or died on it
	VersionOffered  Guard = "version_offered"  // it listed one that we speak, and we have not stepped down yet
	TooCapable      Guard = "too_capable"      // it may have refused our capabilities, and plainer ones are left
	DiscoverUntried Guard = "discover_untried" // server/discover was left out only on a guess
	MayBeSSE        Guard = "may_be_sse"       // the POST itself was refused, and the entry names no transport
)

// The handshake's effects.
const (
	Open           Effect = "open"            // close the connection, if there is one, and make another
	OpenSSE        Effect = "open_sse"        // the same, over SSE
	Ping           Effect = "ping"            // send ping, as a modern request
	Discover       Effect = "discover"        // send server/discover
	Initialize     Effect = "initialize"      // send initialize
	Confirm        Effect = "confirm"         // send notifications/initialized
	StepDown       Effect = "step_down"       // take the version that the server offered
	Simplify       Effect = "simplify"        // declare plainer capabilities
	Respawn        Effect = "respawn"         // have the lifecycle charge the budget for a second child
	RememberModern Effect = "remember_modern" // make KnownModern hold for later dials
	RememberLegacy Effect = "remember_legacy" // make LikelyLegacy hold for 24 h, in other processes too
	RememberSSE    Effect = "remember_sse"    // make UsesSSE hold for later dials
	DoubtModern    Effect = "doubt_modern"    // count a death against KnownModern
	Suspect        Effect = "suspect"         // make LikelyLegacy hold for the next dial alone
	Forget         Effect = "forget"          // drop all that is remembered
)

func vocabulary() fsm.Spec[State, Event, Guard, Effect] {
	return fsm.Spec[State, Event, Guard, Effect]{
		States: []State{Opening, Pinging, Discovering, Initializing, Modern, Legacy, Failed},
		Events: []Event{Begin, Opened, Discovered, Declined, NotDeclined, Silence, Died, Accepted, Refused, Interrupted},
		Guards: []Guard{
			UsesSSE, LikelyLegacy, UnknownHTTP, KnownModern, ModernOnly, Remote, FirstReset, FirstDial,
			OverSSE, DiscoveredLate, DiscoverLost, VersionOffered, TooCapable, DiscoverUntried, MayBeSSE,
		},
		Effects: []Effect{
			Open, OpenSSE, Ping, Discover, Initialize, Confirm, StepDown, Simplify, Respawn,
			RememberModern, RememberLegacy, RememberSSE, DoubtModern, Suspect, Forget,
		},
	}
}
