package sessions

import (
	"errors"
	"slices"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/states/internal/tabletest"
)

// A client may send anything at any time. This is what the gateway has done for it.
type client struct{ legacy, modern, open, ended bool }

func (client) Next(State) (inputs []check.Input[Event, Guard]) {
	for _, event := range vocabulary().Events {
		inputs = append(inputs, check.Input[Event, Guard]{Event: event, Outside: event != Close})
	}
	for _, event := range []Event{Evict, Expire} {
		inputs = append(inputs, check.Input[Event, Guard]{Event: event, Facts: []Guard{Unused}, Outside: true})
	}
	return inputs
}

func (c client) After(step check.Step[State, Event, Guard, Effect]) (client, error) {
	before, responses := c, 0
	for _, effect := range step.Effects {
		if !c.allows(effect, step) {
			return c, errors.New("the effect " + string(effect) + " is out of place")
		}
		switch effect {
		case JoinLegacy:
			c.legacy = true
		case JoinModern:
			c.modern = true
		case Open:
			c.open = true
		case End:
			c.ended = true
		case Serve, DemandInitialize, Refuse:
			responses++
		}
	}
	isRequest := slices.Contains([]Event{Initialize, Ping, LegacyRequest, ModernRequest}, step.Event)
	mustEnd := step.Event == Close || slices.Contains(step.Facts, Unused)
	switch {
	case isRequest && responses != 1, !isRequest && responses != 0:
		return c, errors.New("each request, and nothing else, must get one response")
	case mustEnd && !c.ended:
		return c, errors.New("its instances outlive it")
	case step.Event == Initialized && before.legacy && !before.ended && !c.open:
		return c, errors.New("it can never be asked anything")
	}
	return c, nil
}

func (c client) allows(effect Effect, step check.Step[State, Event, Guard, Effect]) bool {
	switch effect {
	case Refuse:
		return c.ended
	case JoinLegacy:
		return !c.ended && !c.legacy && step.Event == Initialize
	case JoinModern:
		return !c.ended && !c.legacy && !c.modern && step.Event == ModernRequest
	case Serve:
		return !c.ended && (c.legacy || step.Event == Ping || c.modern && step.Event == ModernRequest)
	case DemandInitialize:
		return !c.ended && !c.legacy && step.Event == LegacyRequest
	case Open:
		return !c.ended && c.legacy && !c.open && step.Event == Initialized
	case End:
		return !c.ended && (step.Event == Close || slices.Contains(step.Facts, Unused))
	}
	return false
}

func TestProperties(t *testing.T) {
	tabletest.Prove(t, Table, client{}, 73,
		check.Ends("a client that closes is over", func(s State, _ client) bool { return s == Ended }),
		check.Always("it is over only once its instances are stopped", func(s State, c client) bool {
			return (s == Ended) == c.ended
		}),
	)
}
