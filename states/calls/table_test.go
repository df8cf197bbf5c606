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
	runs       int  // of those, the ones that may have run
	refusals   int  // of those, the latest in a row that did not
	mayHaveRun bool // any request so far
	isSafe     bool // to send again, as the latest that may have run left it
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
		if l.polls < modelPolls {
			add(Deferred)
		}
		needsInput()
	case Relist:
		add(Relisted)
		add(Relisted, NewHeaders)
	case Ask, Pause:
		add(InputReady)
		add(InputFailed)
	case Poll, AnswerTask:
		add(GaveUp)
		if l.polls >= modelPolls {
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
	if err := l.countTry(step); err != nil {
		return l, err
	}
	switch step.Event {
	case Broken, NeedsInput, Deferred:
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
			if l.mayHaveRun && !l.isSafe {
				return l, errors.New("what may have run is sent again")
			}
			l.sends++
		case Ask, AnswerTask:
			l.rounds++
		case Poll, Pause:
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

// countTry notes how a request of the caller's own has ended, and checks that a resend which is due is made.
func (l *ledger) countTry(step check.Step[State, Event, Guard, Effect]) error {
	isDue := false
	switch {
	case l.awaiting != Resend:
	case step.Event == Unrun, step.Event == StaleHeaders:
		l.refusals++
		isDue = l.refusals == 1 && slices.Contains(step.Facts, Passing)
	default:
		l.runs++
		l.refusals, l.isSafe = 0, step.Event == Broken && slices.Contains(step.Facts, Repeatable)
		isDue = l.runs == 1 && l.isSafe
	}
	if isDue && !slices.Contains(step.Effects, Resend) {
		return errors.New("a refusal has spent a resend")
	}
	return nil
}

func TestCallProperties(t *testing.T) {
	tabletest.Prove(t, Table, ledger{awaiting: Resend, sends: 1}, 243,
		check.Ends("every call ends", func(s State, _ ledger) bool { return s.Final() }),
		check.Always("what may have run is never reported as not sent", func(s State, l ledger) bool {
			return s != NotSent || !l.mayHaveRun
		}),
		check.Always("what cannot have run is never reported as unknown", func(s State, l ledger) bool {
			return s != Unknown || l.mayHaveRun
		}),
		check.Always("a call runs twice at most", func(_ State, l ledger) bool { return l.runs <= 2 }),
		check.Always("each run is tried twice at most", func(_ State, l ledger) bool {
			return l.refusals <= 2 && l.sends <= 2*(l.runs+1)
		}),
		check.Always("the rounds are bounded", func(_ State, l ledger) bool { return l.rounds <= modelRounds }),
		check.Always("a call that is over leaves no task and no work", func(s State, l ledger) bool {
			return !s.Final() || !l.hasTask && l.awaiting == ""
		}),
	)
}
