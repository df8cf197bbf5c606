package machines

import "github.com/mcpkeep/mcpkeep/fsm"

// CallSpec declares what follows each reply to a call, and what the caller is told in the end.
//
// The state records what may have happened on the server, so that a call is reported as not sent only
// from the two states in which nothing can have run. A call begins in FirstTry with its request out.
// One whose first reply is an answer would take the first row, and so needs no machine at all.
// Each effect but CancelTask ends in the next event.
func CallSpec() fsm.Spec[CallState, CallEvent, CallGuard, CallEffect] {
	type (
		in = []CallState
		on = []CallEvent
		do = []CallEffect
	)
	row := row[CallState, CallEvent, CallGuard, CallEffect]
	sending := in{FirstTry, SecondTry, SafeRepeat, NextRound}

	spec := callVocabulary()
	spec.Initial = FirstTry
	spec.Rows = []fsm.Row[CallState, CallEvent, CallGuard, CallEffect]{
		row(in{FirstTry, SecondTry, SafeRepeat, NextRound, Following}, on{Answer}, always, Answered, nil),

		// The resend rule: once, and only what did not run or is safe to run twice.
		row(in{FirstTry}, on{Unrun}, Passing, SecondTry, do{Resend}),
		row(in{FirstTry}, on{Broken}, Repeatable, SafeRepeat, do{Resend}),
		row(in{FirstTry, SecondTry}, on{Unrun}, always, NotSent, nil),
		row(in{SafeRepeat, NextRound}, on{Unrun}, always, Unknown, nil),
		row(sending, on{Broken}, always, Unknown, nil),

		// The server wants other HTTP headers than the tool's definition called for.
		row(in{FirstTry}, on{StaleHeaders}, always, Relisting, do{Relist}),
		row(in{SecondTry, SafeRepeat, NextRound}, on{StaleHeaders}, always, Answered, nil),
		row(in{Relisting}, on{Relisted}, NewHeaders, SecondTry, do{Resend}),
		row(in{Relisting}, on{Relisted}, always, Answered, nil),

		// Input rounds. The server has begun, so the call can no longer count as not sent.
		row(sending, on{NeedsInput}, RoundsLeft, Asking, do{Ask}),
		row(sending, on{NeedsInput}, always, Unknown, nil),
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
	// CallState is how far a call has got.
	CallState string
	// CallEvent is something that happened to it.
	CallEvent string
	// CallGuard is a condition on a row.
	CallGuard string
	// CallEffect is work that a row asks for.
	CallEffect string
)

// The call's states. The last three are final.
const (
	FirstTry   CallState = "first_try"
	SecondTry  CallState = "second_try"  // the first did not run
	SafeRepeat CallState = "safe_repeat" // the first may have run, and the tool is safe
	Relisting  CallState = "relisting"   // the tool's definition is being fetched
	Asking     CallState = "asking"      // the host is answering the server's questions
	NextRound  CallState = "next_round"  // the request is out again, with those answers
	Following  CallState = "following"   // the server runs the call as a task
	Answered   CallState = "answered"    // the caller gets a result, or the server's own error
	NotSent    CallState = "not_sent"    // the caller gets ErrNotSent
	Unknown    CallState = "unknown"     // the caller gets ErrOutcomeUnknown
)

// Final reports whether the call is over.
func (s CallState) Final() bool { return s == Answered || s == NotSent || s == Unknown }

// The call's events.
const (
	Answer          CallEvent = "answer"        // a final result, or the server's own error
	Unrun           CallEvent = "unrun"         // the request failed, with proof that it did not run
	Broken          CallEvent = "broken"        // it failed, and may have run
	StaleHeaders    CallEvent = "stale_headers" // it was refused for its headers
	Relisted        CallEvent = "relisted"
	NeedsInput      CallEvent = "needs_input"
	InputReady      CallEvent = "input_ready"
	InputFailed     CallEvent = "input_failed"
	TaskStarted     CallEvent = "task_started"
	TaskWorking     CallEvent = "task_working"
	TaskUnreachable CallEvent = "task_unreachable" // the poll failed, or there is no connection
	TaskLost        CallEvent = "task_lost"        // the server has forgotten or cancelled the task
	GaveUp          CallEvent = "gave_up"          // the caller's context or the timeout ended
)

// The call's guards.
const (
	Passing    CallGuard = "passing"     // the connection or the request broke, so another try may work
	Repeatable CallGuard = "repeatable"  // Passing holds, and the tool is read-only or retry_safe
	NewHeaders CallGuard = "new_headers" // the fresh definition calls for other headers
	RoundsLeft CallGuard = "rounds_left" // the server has not used up its rounds of questions
)

// The call's effects.
const (
	Resend     CallEffect = "resend" // wait for a connection, and send the request again
	Relist     CallEffect = "relist"
	Ask        CallEffect = "ask"
	SendInput  CallEffect = "send_input"
	Poll       CallEffect = "poll" // wait out the task's poll interval, and ask how it stands
	AnswerTask CallEffect = "answer_task"
	CancelTask CallEffect = "cancel_task"
)

func callVocabulary() fsm.Spec[CallState, CallEvent, CallGuard, CallEffect] {
	return fsm.Spec[CallState, CallEvent, CallGuard, CallEffect]{
		States: []CallState{
			FirstTry, SecondTry, SafeRepeat, Relisting, Asking, NextRound, Following, Answered, NotSent, Unknown,
		},
		Events: []CallEvent{
			Answer, Unrun, Broken, StaleHeaders, Relisted, NeedsInput, InputReady, InputFailed,
			TaskStarted, TaskWorking, TaskUnreachable, TaskLost, GaveUp,
		},
		Guards:  []CallGuard{Passing, Repeatable, NewHeaders, RoundsLeft},
		Effects: []CallEffect{Resend, Relist, Ask, SendInput, Poll, AnswerTask, CancelTask},
	}
}
