package calls

import (
	"errors"
	"slices"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/states/internal/tabletest"
)

// A ledger is the world of one call: what the server may have run, and what the call is waiting for.
type ledger struct {
	awaiting Effect // the effect whose event comes next; the first request counts as a Resend

	sends      int  // of the request as the caller made it
	mayHaveRun bool // any request so far
	hasTask    bool // the server holds one
	rounds     int
	polls      int // stands for the time that the call has used
}

// The model's limits are smaller than the real ones, which changes no property.
const modelRounds, modelPolls = 2, 3

func (l ledger) Next(State) (inputs []check.Input[Event, Guard]) {
	add := func(event Event, facts ...Guard) {
		inputs = append(inputs, check.Input[Event, Guard]{Event: event, Facts: facts})
	}
	needsInput := func() {
		if l.rounds < modelRounds {
			add(NeedsInput, RoundsLeft)
		} else {
			add(NeedsInput)
		}
	}
	switch l.awaiting {
	case Resend, SendInput:
		for _, failure := range []Event{Unrun, Broken} {
			add(failure)
			add(failure, Passing)
			add(failure, Passing, Repeatable)
		}
		add(Answer)
		add(StaleHeaders)
		add(TaskStarted)
		needsInput()
	case Relist:
		add(Relisted)
		add(Relisted, NewHeaders)
	case Ask:
		add(InputReady)
		add(InputFailed)
	case Poll, AnswerTask:
		add(GaveUp)
		if l.polls == modelPolls {
			break
		}
		add(TaskWorking)
		add(TaskUnreachable)
		add(TaskLost)
		if l.awaiting == AnswerTask {
			add(InputFailed)
			break
		}
		add(Answer)
		needsInput()
	case CancelTask:
	}
	return inputs
}

func (l ledger) After(step check.Step[State, Event, Guard, Effect]) (ledger, error) {
	switch step.Event {
	case Broken, NeedsInput:
		l.mayHaveRun = true
	case TaskStarted:
		l.mayHaveRun, l.hasTask = true, true
	case Answer:
		l.mayHaveRun, l.hasTask = true, false
	case TaskLost:
		l.hasTask = false
	default:
	}
	l.awaiting = ""
	for _, effect := range step.Effects {
		switch effect {
		case Resend:
			safe := step.Event == Broken && slices.Contains(step.Facts, Repeatable)
			if l.mayHaveRun && !safe {
				return l, errors.New("what may have run is sent again")
			}
			l.sends++
		case Ask, AnswerTask:
			l.rounds++
		case Poll:
			l.polls++
		case CancelTask:
			l.hasTask = false
			continue
		case Relist, SendInput:
		}
		l.awaiting = effect
	}
	serverSpoke := step.Event == Answer || step.Event == StaleHeaders || step.Event == Relisted
	switch {
	case step.To == Answered && !serverSpoke, step.Event == Answer && step.To != Answered:
		return l, errors.New("an answer is made up, or lost")
	case step.Event == TaskUnreachable && step.To != Following:
		return l, errors.New("a task is given up with its connection")
	}
	return l, nil
}

func TestCallProperties(t *testing.T) {
	tabletest.Prove(t, Table, ledger{awaiting: Resend, sends: 1}, 198,
		check.Ends("every call ends", func(s State, _ ledger) bool { return s.Final() }),
		check.Always("what may have run is never reported as not sent", func(s State, l ledger) bool {
			return s != NotSent || !l.mayHaveRun
		}),
		check.Always("what cannot have run is never reported as unknown", func(s State, l ledger) bool {
			return s != Unknown || l.mayHaveRun
		}),
		check.Always("a call is sent twice at most", func(_ State, l ledger) bool { return l.sends <= 2 }),
		check.Always("the rounds are bounded", func(_ State, l ledger) bool { return l.rounds <= modelRounds }),
		check.Always("a call that is over leaves no task and no work", func(s State, l ledger) bool {
			return !s.Final() || !l.hasTask && l.awaiting == ""
		}),
	)
}
