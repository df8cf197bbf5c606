// Package calls declares what follows each reply to a call: whether it is sent again, and what its caller is told.
package calls

import (
	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/states/internal/table"
)

// Table is immutable, so that all servers share it.
var Table = table.MustBuild(Spec())

// Spec declares what follows each reply to a call, and what the caller is told in the end.
//
// The state records what may have happened on the server, so that a call is reported as not sent only
// from the two states in which nothing can have run. A call begins in FirstTry with its request out.
// One whose first reply is an answer would take the first row, and so needs no machine at all.
// Each effect but CancelTask ends in the next event.
func Spec() fsm.Spec[State, Event, Guard, Effect] {
	type (
		in = []State
		on = []Event
		do = []Effect
	)
	const always, stay = table.Always, table.Stay
	row := table.Row[State, Event, Guard, Effect]
	sending := in{FirstTry, SecondTry, SafeRepeat, LastRepeat, NextRound}

	spec := vocabulary()
	spec.Initial = FirstTry
	spec.Rows = []fsm.Row[State, Event, Guard, Effect]{
		row(in{FirstTry, SecondTry, SafeRepeat, LastRepeat, NextRound, Following}, on{Answer}, always, Answered, nil),

		// The resend rule: a safe call may run twice, and any other once. A request that did not run spends
		// neither, and is sent again once.
		row(in{FirstTry}, on{Unrun}, Passing, SecondTry, do{Resend}),
		row(in{FirstTry, SecondTry}, on{Broken}, Repeatable, SafeRepeat, do{Resend}),
		row(in{SafeRepeat}, on{Unrun}, Passing, LastRepeat, do{Resend}),
		row(in{FirstTry, SecondTry}, on{Unrun}, always, NotSent, nil),
		row(in{SafeRepeat, LastRepeat, NextRound}, on{Unrun}, always, Unknown, nil),
		row(sending, on{Broken}, always, Unknown, nil),

		// The server wants other HTTP headers than the tool's definition called for.
		row(in{FirstTry}, on{StaleHeaders}, always, Relisting, do{Relist}),
		row(in{SecondTry, SafeRepeat, LastRepeat, NextRound}, on{StaleHeaders}, always, Answered, nil),
		row(in{Relisting}, on{Relisted}, NewHeaders, SecondTry, do{Resend}),
		row(in{Relisting}, on{Relisted}, always, Answered, nil),

		// Input rounds. The server has begun, so the call can no longer count as not sent.
		row(sending, on{NeedsInput}, RoundsLeft, Asking, do{Ask}),
		row(sending, on{NeedsInput}, always, Unknown, nil),
		row(sending, on{Deferred}, always, Asking, do{Pause}),
		row(in{Asking}, on{InputReady}, always, NextRound, do{SendInput}),
		row(in{Asking}, on{InputFailed}, always, Unknown, nil),

		// A task is asked for by its id, on whichever connection there is, and is never started again.
		row(sending, on{TaskStarted}, always, Following, do{Poll}),
		row(in{Following}, on{TaskWorking, TaskUnreachable}, always, stay, do{Poll}),
		row(in{Following}, on{NeedsInput}, RoundsLeft, stay, do{AnswerTask}),
		row(in{Following}, on{NeedsInput, InputFailed, GaveUp}, always, Unknown, do{CancelTask}),
		row(in{Following}, on{TaskLost}, always, Unknown, nil),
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

// The call's states. The last three are final.
const (
	FirstTry   State = "first_try"
	SecondTry  State = "second_try"  // the first did not run
	SafeRepeat State = "safe_repeat" // the first may have run, and the tool is safe
	LastRepeat State = "last_repeat" // that repeat did not run
	Relisting  State = "relisting"   // the tool's definition is being fetched
	Asking     State = "asking"      // the host is answering the server's questions
	NextRound  State = "next_round"  // the request is out again, with those answers
	Following  State = "following"   // the server runs the call as a task
	Answered   State = "answered"    // the caller gets a result, or the server's own error
	NotSent    State = "not_sent"    // the caller gets ErrNotSent
	Unknown    State = "unknown"     // the caller gets ErrOutcomeUnknown
)

// Final reports whether the call is over.
func (s State) Final() bool { return s == Answered || s == NotSent || s == Unknown }

// The call's events.
const (
	Answer          Event = "answer"        // a final result, or the server's own error
	Unrun           Event = "unrun"         // the request failed, with proof that it did not run
	Broken          Event = "broken"        // it failed, and may have run
	StaleHeaders    Event = "stale_headers" // it was refused for its headers
	Relisted        Event = "relisted"
	NeedsInput      Event = "needs_input"
	Deferred        Event = "deferred" // the server asks nothing, and wants the request again with its state
	InputReady      Event = "input_ready"
	InputFailed     Event = "input_failed"
	TaskStarted     Event = "task_started"
	TaskWorking     Event = "task_working"
	TaskUnreachable Event = "task_unreachable" // the poll failed, or there is no connection
	TaskLost        Event = "task_lost"        // the server has forgotten or cancelled the task
	GaveUp          Event = "gave_up"          // the caller's context or the timeout ended
)

// The call's guards.
const (
	Passing    Guard = "passing"     // the connection or the request broke, so another try may work
	Repeatable Guard = "repeatable"  // Passing holds, and the tool is read-only or retry_safe
	NewHeaders Guard = "new_headers" // the fresh definition calls for other headers
	RoundsLeft Guard = "rounds_left" // the server has not used up its rounds of questions
)

// The call's effects.
const (
	Resend     Effect = "resend" // wait for a connection, and send the request again
	Relist     Effect = "relist"
	Ask        Effect = "ask"
	Pause      Effect = "pause" // wait 50 ms, doubled for each deferral in a row, up to 1 s
	SendInput  Effect = "send_input"
	Poll       Effect = "poll" // wait out the task's poll interval, and ask how it stands
	AnswerTask Effect = "answer_task"
	CancelTask Effect = "cancel_task"
)

func vocabulary() fsm.Spec[State, Event, Guard, Effect] {
	return fsm.Spec[State, Event, Guard, Effect]{
		States: []State{
			FirstTry, SecondTry, SafeRepeat, LastRepeat, Relisting, Asking, NextRound, Following, Answered, NotSent, Unknown,
		},
		Events: []Event{
			Answer, Unrun, Broken, StaleHeaders, Relisted, NeedsInput, Deferred, InputReady, InputFailed,
			TaskStarted, TaskWorking, TaskUnreachable, TaskLost, GaveUp,
		},
		Guards:  []Guard{Passing, Repeatable, NewHeaders, RoundsLeft},
		Effects: []Effect{Resend, Relist, Ask, Pause, SendInput, Poll, AnswerTask, CancelTask},
	}
}
