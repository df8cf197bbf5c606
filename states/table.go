// Package states declares the lifecycle of one supervised MCP server.
//
// The running supervisor, the diagrams, the exhaustive check and the trace replayer all come from
// the table in this file. It has no clock, goroutine or I/O: events come in with the facts that
// guards read, and effects go out as values.
//
// Two ideas shape it. Many broken servers can still shake hands, so a connection has to earn trust:
// only proof (a call's result, an answered keepalive, a child that stays up) refills the retry
// budget. And giving up is never final: a server whose budget is gone is parked, its tools are
// withdrawn, and it is probed at a slow pace until it is back.
//
// Later releases may add states, events, guards and effects.
package states

import "github.com/mcpkeep/mcpkeep/fsm"

// Spec returns the lifecycle, ready for [fsm.Build]. Each call returns a fresh copy.
// The first row that matches wins.
func Spec() fsm.Spec[State, Event, Guard, Effect] {
	const (
		always Guard = ""
		stay   State = ""
	)
	type (
		in = []State
		on = []Event
		do = []Effect
	)
	row := func(from in, events on, guard Guard, to State, effects do) fsm.Row[State, Event, Guard, Effect] {
		return fsm.Row[State, Event, Guard, Effect]{From: from, On: events, Guard: guard, To: to, Do: effects}
	}
	serving := func() in { return in{Connected, Proven} }
	anywhere := func() in { return in{Dormant, Connecting, Connected, Proven, Degraded, Suspect, Parked} }

	spec := vocabulary()
	spec.Initial = Dormant
	spec.Rows = []fsm.Row[State, Event, Guard, Effect]{
		// The host's requests. A server that has a record is listed from it, and waits for a call unless it is wanted.
		row(in{Dormant}, on{Start}, Wanted, Connecting, do{Publish, DialAttended}),
		row(in{Dormant}, on{Start}, Cached, stay, do{Publish, ArmReview}),
		row(in{Dormant}, on{Start}, always, Connecting, do{DialAttended}),
		row(in{Dormant}, on{Demand}, always, Connecting, do{Dial}),
		row(anywhere(), on{Reconnect}, always, Connecting, do{Drop, DialAttended}),
		row(anywhere(), on{Stop}, always, Stopped, do{Drop, Withdraw}),

		// Waiting for a turn: until the server that this one replaces is gone, or fewer children are starting.
		row(in{Dormant}, on{Preceded}, always, stay, do{AwaitPredecessor}),
		row(in{Connecting}, on{Crowded}, always, stay, do{AwaitSlot}),
		row(in{Connecting}, on{SlotFree}, always, stay, do{ResumeDial}),

		// A dial ends. A handshake is no proof, so it refills nothing.
		row(in{Connecting}, on{DialOK}, always, Connected, do{Publish, Admit, ArmTick, ArmExpiry}),
		row(in{Connecting}, on{Lost}, always, Degraded, do{Drop, Charge}),
		row(in{Connecting}, on{Respawned}, always, stay, do{Spend}),

		// Proof and keepalives. A server that shows other signs of life is not killed for a missed one.
		row(serving(), on{CallServed}, always, Proven, do{Refill, Regrace}),
		row(in{Connected}, on{KeepaliveOK}, Distrusted, stay, do{ArmTick}),
		row(serving(), on{Tick}, Pingless, Proven, do{Refill, ArmTick}),
		row(serving(), on{Tick}, Active, stay, do{ArmTick}),
		row(serving(), on{Tick, Doubt, Silence, ListFailed}, always, stay, do{Keepalive}),
		row(serving(), on{KeepaliveOK}, always, Proven, do{Refill, ArmTick}),
		row(serving(), on{KeepaliveFailed}, Unheard, Connected, do{ArmTick}),
		row(serving(), on{KeepaliveFailed}, Active, stay, do{ArmTick}),

		// A connection is lost. Only one that was proven is redialled for free.
		row(in{Proven}, on{KeepaliveFailed, Lost}, always, Degraded, do{Drop, RetryNow}),
		row(in{Connected}, on{KeepaliveFailed, Lost}, always, Degraded, do{Drop, Charge}),

		// It answers keepalives, but no calls. The restart is charged, and only a call's result refills again.
		row(serving(), on{Stalled}, Active, stay, nil),
		row(serving(), on{Stalled}, always, Degraded, do{Drop, Charge, Distrust}),

		// Failures that retrying does not cure. Credentials that have worked get one more try.
		row(in{Proven}, on{AuthFailed}, Grace, Suspect, do{Drop, SpendGrace, ArmRetry}),
		row(in{Connecting, Connected, Proven}, on{AuthFailed, Fatal}, always, Parked,
			do{Drop, Withdraw, Exhaust, ArmProbe}),

		// The two ladders: quick retries from the budget, then slow probes for ever.
		row(in{Degraded, Suspect}, on{RetryDue}, always, Connecting, do{Dial}),
		row(in{Degraded}, on{BudgetExhausted}, always, Parked, do{Withdraw, ArmProbe}),
		row(in{Parked}, on{SelfProbe, Login}, Enabled, Connecting, do{Dial}),
		row(in{Parked}, on{SelfProbe, Login}, always, stay, do{ArmProbe}),

		// The tool list follows the server.
		row(serving(), on{ToolsChanged}, always, stay, do{List}),
		row(serving(), on{ToolsListed}, always, stay, do{Publish}),

		// Recycling waits for calls to finish, and keeps the tools listed.
		row(serving(), on{Expire}, Quiet, Dormant, do{Drop, ArmReview}),
		row(serving(), on{Expire}, always, stay, do{ArmExpiry}),

		// A lazy server runs only while it is wanted, or to check its record. One process checks for all.
		row(serving(), on{Unused}, Wanted, stay, nil),
		row(serving(), on{Unused}, Quiet, Dormant, do{Drop, ArmReview}),
		row(serving(), on{Unused}, always, stay, do{ArmExpiry}),
		row(in{Dormant}, on{Reviewed}, Outdated, Connecting, do{Dial}),
		row(in{Dormant}, on{Reviewed}, always, stay, do{Publish, ArmReview}),

		// Draining holds new calls back, so that those in flight can end: before a recycle, or a stop.
		row(serving(), on{Drain}, always, stay, do{Hold}),
		row(serving(), on{DrainExpired}, always, stay, do{Release}),

		// The server's own files have changed. Calls in flight end first. Nothing is proved, so nothing is refilled.
		row(serving(), on{FilesChanged}, Quiet, Connecting, do{Drop, Dial}),
		row(serving(), on{FilesChanged}, always, stay, do{Hold, AwaitQuiet}),
		row(in{Connecting, Degraded, Suspect}, on{FilesChanged}, always, Connecting, do{Drop, Dial}),
		row(in{Parked}, on{FilesChanged}, Enabled, Connecting, do{Dial}),
		row(in{Parked}, on{FilesChanged}, always, stay, nil),
	}
	spec.NoOps = []fsm.NoOp[State, Event]{
		{From: in{Connecting, Connected, Proven, Degraded, Suspect, Parked}, On: on{Demand}},
		{From: in{Connecting}, On: on{ToolsChanged}}, // the dial lists again
		{From: in{Dormant, Connecting, Degraded, Suspect, Parked}, On: on{Drain}},
		{From: in{Dormant}, On: on{FilesChanged}}, // its next dial finds them
		{From: in{Stopped}, On: vocabulary().Events},
	}
	return spec
}
