package states

import "github.com/mcpkeep/mcpkeep/fsm"

// State is where a server is in its lifecycle.
type State string

// The states.
const (
	Dormant    State = "dormant"    // no connection is wanted yet, or it was recycled; a call wakes it
	Connecting State = "connecting" // a dial is under way
	Connected  State = "connected"  // serving calls, but not yet proven
	Proven     State = "proven"     // serving calls, on a connection that has shown that it works
	Degraded   State = "degraded"   // backing off before the next dial; tools stay listed
	Suspect    State = "suspect"    // the one grace after an auth error on a proven connection
	Parked     State = "parked"     // tools withdrawn; probed at a slow pace
	Stopped    State = "stopped"    // removed, disabled, invalid or closed; final
)

// Serving reports whether calls go straight to the server in this state.
func (s State) Serving() bool { return s == Connected || s == Proven }

// Event is something that happened to a server.
type Event string

// The events.
const (
	Start           Event = "start"            // the host added the server
	Demand          Event = "demand"           // a call found it dormant
	Reconnect       Event = "reconnect"        // the host asked for a fresh connection
	Stop            Event = "stop"             // the host removed it, or closed
	DialOK          Event = "dial_ok"          // the handshake and the first tool list succeeded in time
	Lost            Event = "lost"             // a dial or a connection failed, in a way that may pass
	AuthFailed      Event = "auth_failed"      // it failed for want of credentials
	Fatal           Event = "fatal"            // it failed in a way that retrying does not cure
	CallServed      Event = "call_served"      // the first call of this connection returned a result
	Doubt           Event = "doubt"            // a call ended without a result; at most once in 5 s
	KeepaliveOK     Event = "keepalive_ok"     // the keepalive was answered
	KeepaliveFailed Event = "keepalive_failed" // it got no answer, a 429 or a 5xx
	ToolsChanged    Event = "tools_changed"    // the server announced a change, or its stream was reopened
	ToolsListed     Event = "tools_listed"     // the new list arrived
	Tick            Event = "tick"             // the keepalive timer fired
	RetryDue        Event = "retry_due"        // the backoff timer fired
	SelfProbe       Event = "self_probe"       // the probe timer fired
	Expire          Event = "expire"           // the idle or lifetime limit was reached
	BudgetExhausted Event = "budget_exhausted" // Charge found the budget empty; comes before any other event

	Preceded     Event = "preceded"      // the host added the server in place of one that is still stopping
	Crowded      Event = "crowded"       // the dial found too many other children starting
	SlotFree     Event = "slot_free"     // one of them has started, or gone idle
	Respawned    Event = "respawned"     // the first dial's handshake needed a second child
	Silence      Event = "silence"       // a call has heard nothing for 30 s
	Stalled      Event = "stalled"       // one call after another timed out, the breaker's trial included
	ListFailed   Event = "list_failed"   // a fetch of the tool list failed; the last good list stays
	Login        Event = "login"         // a login appeared in the token store
	Drain        Event = "drain"         // the entry was changed or removed, or a call came after its lifetime
	DrainExpired Event = "drain_expired" // 30 s have not been enough to recycle it

	Unused   Event = "unused"   // a lazy server has been connected for 10 s, in which it could be called
	Reviewed Event = "reviewed" // its record was looked at, after any other process's check of it

	FilesChanged Event = "files_changed" // files that the entry watches have changed, and then held still
)

// Guard is a condition on a row. Grace and Distrusted are registers, which only effects set; the others
// are facts about the world.
type Guard string

// The guards.
const (
	// Cached holds when the entry has a record, of a start that did not fail.
	Cached Guard = "cached"
	// Wanted holds for a server that is not lazy, has been called, has a subscriber, or sends things unasked.
	// For Start, it holds only together with Cached.
	Wanted Guard = "wanted"
	// Outdated holds when the record is old or gone, the files that the command names have changed, or
	// another process has found that the server fails.
	Outdated Guard = "outdated"
	// Active holds when there is other evidence of life: a call was answered since this timer was
	// armed or this keepalive was sent, the server is throttling us, a person is being asked, or an
	// unanswered call, even an abandoned one, may still be within its timeout. For Stalled, it holds
	// while a call that is older than those that timed out is still in flight.
	Active Guard = "active"
	// Pingless holds for a stdio server with no keepalive configured, unless it has left a
	// keepalive unanswered: then staying up is no longer proof.
	Pingless Guard = "pingless"
	// Grace holds while the auth grace is unspent. Only CallServed restores it.
	Grace Guard = "grace"
	// Enabled holds unless the config's source shows the entry as disabled or deleted.
	Enabled Guard = "enabled"
	// Quiet holds when no call is in flight, and none can begin before the step is over.
	Quiet Guard = "quiet"
	// Unheard holds when a call that has long been silent is all that makes the server Active.
	// It may be busy, so it is not dropped, but it no longer counts as proven.
	Unheard Guard = "unheard"
	// Distrusted holds from the effect Distrust until Regrace, for an hour at most.
	// Pingless does not hold meanwhile.
	Distrusted Guard = "distrusted"
)

// Effect is work that a row asks of whoever drives the machine.
type Effect string

// The effects.
const (
	Dial         Effect = "dial"          // connect, without ever prompting a person
	DialAttended Effect = "dial_attended" // connect; may prompt a person to log in
	Admit        Effect = "admit"         // open the call gate
	Drop         Effect = "drop"          // shut the gate, cancel timers and work, fail calls in flight, close
	Publish      Effect = "publish"       // offer the latest tool list
	Withdraw     Effect = "withdraw"      // take the tools off the list
	List         Effect = "list"          // fetch the tool list, unless a listing is already out
	Keepalive    Effect = "keepalive"     // send a keepalive, unless one is already out
	ArmTick      Effect = "arm_tick"      // aim Tick one interval after the last answer
	ArmExpiry    Effect = "arm_expiry"    // aim Expire at the nearer recycling limit, or the last call's end; and Unused, if lazy
	ArmRetry     Effect = "arm_retry"     // aim RetryDue at the end of the auth grace
	ArmProbe     Effect = "arm_probe"     // aim SelfProbe at the next rung of the probe ladder
	Charge       Effect = "charge"        // take a retry from the budget and aim RetryDue, or raise BudgetExhausted
	RetryNow     Effect = "retry_now"     // aim RetryDue at once, for free, but 1 s or more after the last dial began
	Refill       Effect = "refill"        // fill the budget and reset both ladders
	Exhaust      Effect = "exhaust"       // empty the budget, so that a probe is one dial
	SpendGrace   Effect = "spend_grace"   // use up the auth grace
	Regrace      Effect = "regrace"       // restore the auth grace, and end any distrust
	Distrust     Effect = "distrust"      // make Distrusted hold, for an hour at most

	AwaitPredecessor Effect = "await_predecessor" // raise Start once the server that this one replaces is gone
	AwaitSlot        Effect = "await_slot"        // hold the dial and its clock, and raise SlotFree at its turn
	ResumeDial       Effect = "resume_dial"       // let the dial go on
	Spend            Effect = "spend"             // take a retry from the budget, if it has one, with no delay
	Hold             Effect = "hold"              // make new calls wait, and aim DrainExpired if it is for a recycle
	Release          Effect = "release"           // let them through again
	ArmReview        Effect = "arm_review"        // if lazy, aim Reviewed at just after the start, or at the record's due time or next use
	AwaitQuiet       Effect = "await_quiet"       // raise FilesChanged again once no call is in flight
)

func vocabulary() fsm.Spec[State, Event, Guard, Effect] {
	return fsm.Spec[State, Event, Guard, Effect]{
		States: []State{Dormant, Connecting, Connected, Proven, Degraded, Suspect, Parked, Stopped},
		Events: []Event{
			Start, Demand, Reconnect, Stop, DialOK, Lost, AuthFailed, Fatal, CallServed, Doubt, KeepaliveOK,
			KeepaliveFailed, ToolsChanged, ToolsListed, Tick, RetryDue, SelfProbe, Expire, BudgetExhausted,
			Preceded, Crowded, SlotFree, Respawned, Silence, Stalled, ListFailed, Login, Drain, DrainExpired,
			Unused, Reviewed, FilesChanged,
		},
		Guards: []Guard{Cached, Active, Pingless, Grace, Enabled, Quiet, Unheard, Distrusted, Wanted, Outdated},
		Effects: []Effect{
			Dial, DialAttended, Admit, Drop, Publish, Withdraw, List, Keepalive, ArmTick, ArmExpiry,
			ArmRetry, ArmProbe, Charge, RetryNow, Refill, Exhaust, SpendGrace, Regrace, Distrust,
			AwaitPredecessor, AwaitSlot, ResumeDial, Spend, Hold, Release, ArmReview, AwaitQuiet,
		},
	}
}
