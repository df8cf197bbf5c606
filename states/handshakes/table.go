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
// A modern server (2026-07-28) answers the probe, server/discover. A legacy one wants the greeting,
// initialize, and may refuse the probe, ignore it, or die of it. What is learnt is remembered for
// later dials, but only when the greeting then succeeds, so that a passing fault teaches nothing.
// The last effect of each row ends in the next event.
func Spec() fsm.Spec[State, Event, Guard, Effect] {
	type (
		in = []State
		on = []Event
		do = []Effect
	)
	const always, stay = table.Always, table.Stay
	row := table.Row[State, Event, Guard, Effect]
	probing := in{Probing, Reprobing}
	probed := in{Probing, Reprobing, Overtaking}
	greeting := in{Preferring, Greeting, Overtaking, Avoiding, GreetingSSE}
	negotiating := in{Probing, Reprobing, Greeting, Overtaking, Avoiding, GreetingSSE}
	underWay := append(in{Preferring}, negotiating...)

	spec := vocabulary()
	spec.Initial = Unopened
	spec.Rows = []fsm.Row[State, Event, Guard, Effect]{
		// The config, or an earlier dial, may spare the probe.
		row(in{Unopened}, on{Begin}, UsesSSE, GreetingSSE, do{OpenSSE, Greet}),
		row(in{Unopened}, on{Begin}, KnownLegacy, Greeting, do{Open, Greet}),
		row(in{Unopened}, on{Begin}, Suspected, Avoiding, do{Acquit, Open, Greet}),
		row(in{Unopened}, on{Begin}, PrefersLegacy, Preferring, do{Open, Greet}),
		row(in{Unopened}, on{Begin}, always, Probing, do{Open, Probe}),

		// The probe is answered, refused or ignored.
		row(probed, on{Discovered}, always, Modern, do{RememberModern}),
		row(probing, on{Declined, Died}, ModernOnly, Failed, nil),
		row(probing, on{Declined}, always, Greeting, do{Greet}),
		row(probing, on{Silence}, always, Overtaking, do{Greet}),

		// The connection ends on the probe. Only the first dial may start a second child for that;
		// a later one leaves a note for the next dial, which the retry budget pays for.
		row(in{Probing}, on{Died}, Remote, Reprobing, do{Open, Probe}),
		row(probed, on{Died}, KnownModern, Failed, do{DoubtModern}),
		row(in{Reprobing, Overtaking}, on{Died}, Remote, Avoiding, do{Open, Greet}),
		row(in{Probing, Overtaking}, on{Died}, FirstDial, Avoiding, do{Respawn, Open, Greet}),
		row(probed, on{Died}, always, Failed, do{Suspect}),

		// The greeting is accepted.
		row(in{Preferring, Greeting}, on{Welcomed}, always, Legacy, do{Confirm}),
		row(in{Overtaking}, on{Welcomed}, ProbeAnswered, Legacy, do{RememberModern, Confirm}),
		row(in{Overtaking, Avoiding}, on{Welcomed}, always, Legacy, do{RememberLegacy, Confirm}),
		row(in{GreetingSSE}, on{Welcomed}, always, Legacy, do{RememberSSE, Confirm}),

		// The greeting is refused, with a hint of what else to try.
		row(greeting, on{WrongVersion}, VersionOffered, stay, do{StepDown, Greet}),
		row(in{Preferring}, on{Rejected, WrongVersion, NotStreamable}, always, Probing, do{Probe}),
		row(in{Greeting, Overtaking, Avoiding}, on{NotStreamable}, MayFallBack, GreetingSSE, do{OpenSSE, Greet}),

		// It fails. A server that no longer acts as remembered may have been replaced by another kind.
		row(underWay, on{Interrupted}, always, Failed, nil),
		row(negotiating, on{Rejected, WrongVersion, NotStreamable}, always, Failed, do{Forget}),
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
	Unopened    State = "unopened"
	Preferring  State = "preferring"   // the greeting is out first, as the host prefers
	Probing     State = "probing"      // the probe is out
	Reprobing   State = "reprobing"    // it is out again, since one reset says nothing
	Greeting    State = "greeting"     // the greeting is out
	Overtaking  State = "overtaking"   // the greeting is out, and the probe is still unanswered
	Avoiding    State = "avoiding"     // the greeting is out, to a server that died on the probe
	GreetingSSE State = "greeting_sse" // the greeting is out, over the old SSE transport
	Modern      State = "modern"
	Legacy      State = "legacy"
	Failed      State = "failed"
)

// Final reports whether the handshake is over.
func (s State) Final() bool { return s == Modern || s == Legacy || s == Failed }

// The handshake's events.
const (
	Begin         Event = "begin"
	Discovered    Event = "discovered"     // the probe's answer names a modern version
	Declined      Event = "declined"       // the probe got any other answer
	Silence       Event = "silence"        // the server read the probe, and said nothing for 4 s
	Died          Event = "died"           // the connection ended after the server had read the probe
	Welcomed      Event = "welcomed"       // the greeting was answered, in a version that we speak
	WrongVersion  Event = "wrong_version"  // the greeting's version was refused
	NotStreamable Event = "not_streamable" // the greeting's POST was refused as such
	Rejected      Event = "rejected"       // the greeting got another refusal, or time ran out
	Interrupted   Event = "interrupted"    // a fault that says nothing of what the server speaks
)

// The handshake's guards.
const (
	UsesSSE        Guard = "uses_sse"        // by its config, or as remembered
	KnownLegacy    Guard = "known_legacy"    // by its config, or as remembered for 24 h
	KnownModern    Guard = "known_modern"    // it has answered a probe, and not died on three since
	PrefersLegacy  Guard = "prefers_legacy"  // the host does, and the server is not known to be modern
	ModernOnly     Guard = "modern_only"     // the config allows no other era
	Suspected      Guard = "suspected"       // it died on the previous dial's probe
	Remote         Guard = "remote"          // opening it again starts no process
	FirstDial      Guard = "first_dial"      // it has not been dialled before
	ProbeAnswered  Guard = "probe_answered"  // so it was only slow
	VersionOffered Guard = "version_offered" // it listed one that we speak, and we have not stepped down yet
	MayFallBack    Guard = "may_fall_back"   // the entry has a URL, and names no transport
)

// The handshake's effects.
const (
	Open           Effect = "open"     // close the connection, if there is one, and make another
	OpenSSE        Effect = "open_sse" // the same, over SSE
	Probe          Effect = "probe"    // send server/discover
	Greet          Effect = "greet"    // send initialize
	Confirm        Effect = "confirm"  // send notifications/initialized
	StepDown       Effect = "step_down"
	Respawn        Effect = "respawn" // have the lifecycle charge the budget for a second child
	RememberModern Effect = "remember_modern"
	RememberLegacy Effect = "remember_legacy"
	RememberSSE    Effect = "remember_sse"
	DoubtModern    Effect = "doubt_modern" // count a death against KnownModern
	Suspect        Effect = "suspect"      // make Suspected hold for the next dial
	Acquit         Effect = "acquit"       // and for that one only
	Forget         Effect = "forget"       // drop all that is remembered
)

func vocabulary() fsm.Spec[State, Event, Guard, Effect] {
	return fsm.Spec[State, Event, Guard, Effect]{
		States: []State{
			Unopened, Preferring, Probing, Reprobing, Greeting, Overtaking, Avoiding, GreetingSSE,
			Modern, Legacy, Failed,
		},
		Events: []Event{
			Begin, Discovered, Declined, Silence, Died, Welcomed, WrongVersion, NotStreamable, Rejected, Interrupted,
		},
		Guards: []Guard{
			UsesSSE, KnownLegacy, KnownModern, PrefersLegacy, ModernOnly, Suspected, Remote, FirstDial,
			ProbeAnswered, VersionOffered, MayFallBack,
		},
		Effects: []Effect{
			Open, OpenSSE, Probe, Greet, Confirm, StepDown, Respawn,
			RememberModern, RememberLegacy, RememberSSE, DoubtModern, Suspect, Acquit, Forget,
		},
	}
}
