package listings

import (
	"errors"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/states/internal/tabletest"
)

// A shelf is the world of one connection's tool list.
type shelf struct {
	fetchOut, pausing bool
	// owed counts the fetches that must yet begin and succeed: two after a notice, since the change
	// itself may come a moment after it.
	owed int
	// counts is set while the fetch that is out began after the last notice.
	counts bool
	// restless is set from the end of a fetch until a pause is over.
	restless bool
}

func (s shelf) Next(State) []check.Input[Event, Guard] {
	type input = check.Input[Event, Guard]
	inputs := []input{{Event: Notice, Outside: true}, {Event: Expired, Outside: true}}
	if s.fetchOut {
		inputs = append(inputs, input{Event: Fetched}, input{Event: FetchFailed, Outside: true})
	}
	if s.pausing {
		inputs = append(inputs, input{Event: PauseOver})
	}
	return inputs
}

func (s shelf) After(step check.Step[State, Event, Guard, Effect]) (shelf, error) {
	switch step.Event {
	case Notice:
		s.owed, s.counts = 2, false
	case Expired:
		if step.From == Current {
			s.owed = 1
		}
	case Fetched, FetchFailed:
		if step.Event == Fetched && s.counts {
			s.owed = max(s.owed-1, 0)
		}
		s.fetchOut, s.counts, s.restless = false, false, true
	case PauseOver:
		s.pausing, s.restless = false, false
	}
	for _, effect := range step.Effects {
		switch {
		case effect != Fetch:
			s.pausing = true
		case s.fetchOut, s.restless:
			return s, errors.New("a fetch follows another with no pause between them")
		default:
			s.fetchOut, s.counts = true, true
		}
	}
	return s, nil
}

func TestListingProperties(t *testing.T) {
	tabletest.Prove(t, Table, shelf{}, 82,
		check.Ends("it comes to rest once the server is quiet", func(s State, _ shelf) bool {
			return s == Current
		}),
		check.Always("the last notice is followed by a fetch, and a recheck", func(s State, w shelf) bool {
			return s != Current || w == shelf{}
		}),
	)
}
