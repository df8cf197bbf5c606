package heldcalls

import (
	"errors"
	"slices"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/states/internal/tabletest"
)

// A world is one call on its server, and one client.
type world struct {
	// away is set while the client has a token, and no request of its waits.
	away bool
	// asked is set while the server waits for an answer.
	asked                          bool
	finished, cancelled, delivered bool
}

func (w world) Next(s State) []check.Input[Event, Guard] {
	type input = check.Input[Event, Guard]
	switch {
	case s.Final():
		return nil
	case w.away && w.finished:
		return []input{{Event: Answer, Outside: true}, {Event: Return, Outside: true}, {Event: Expire}}
	case w.away:
		return []input{{Event: Answer, Outside: true}, {Event: Return, Outside: true}, {Event: Expire}, {Event: Outcome}}
	}
	return []input{
		{Event: Outcome}, {Event: Leave, Outside: true},
		{Event: Question, Outside: true}, {Event: Question, Facts: []Guard{Room}, Outside: true},
	}
}

func (w world) After(step check.Step[State, Event, Guard, Effect]) (world, error) {
	hasRoom := slices.Contains(step.Facts, Room) || w.away
	waits := step.Event == Answer || step.Event == Return || !w.away && step.Event != Leave
	w.finished, w.asked = w.finished || step.Event == Outcome, w.asked || step.Event == Question
	w.away = w.away && !waits
	for _, effect := range step.Effects {
		var fits bool
		switch effect {
		case AskClient:
			fits, w.away, waits = waits && w.asked && hasRoom && !w.finished && step.Event != Answer, true, false
		case PassAnswer:
			fits, w.asked = w.asked && step.Event == Answer, false
		case Deliver:
			fits, w.delivered, waits = waits && w.finished, true, false
		case Cancel:
			fits, w.cancelled = !w.finished && (!waits || !hasRoom), true
		case RefuseFull:
			fits, waits = waits && !hasRoom, false
		}
		if !fits {
			return w, errors.New("the effect " + string(effect) + " is out of place")
		}
	}
	if waits && (w.finished || w.cancelled || w.asked) {
		return w, errors.New("the client's request waits for what will never come")
	}
	return w, nil
}

func TestProperties(t *testing.T) {
	tabletest.Prove(t, Table, world{}, 60,
		check.Ends("every call ends", func(s State, _ world) bool { return s.Final() }),
		check.Always("no call runs on for nobody", func(s State, w world) bool {
			return !s.Final() || w.finished || w.cancelled
		}),
		check.Always("the state says whether the client has the outcome", func(s State, w world) bool {
			return (s == Delivered) == w.delivered
		}),
	)
}
