package handshakes

import (
	"errors"
	"slices"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/states/internal/tabletest"
)

// A dial is the world of one handshake: any config and memory, and a server that may do anything.
type dial struct {
	remote, first, modernOnly bool // fixed by Begin

	opens, charges        int
	probeOut, greetingOut bool
	ignored, died         bool // what the probe met
	steppedDown, overSSE  bool
	confirmed             bool
}

func (d dial) Next(state State) (inputs []check.Input[Event, Guard]) {
	if state == Unopened {
		return check.Inputs(Begin, UsesSSE, KnownLegacy, PrefersLegacy, Suspected, Remote, FirstDial, ModernOnly)
	}
	if state.Final() {
		return nil
	}
	add := func(event Event, free ...Guard) {
		for _, input := range check.Inputs(event, free...) {
			input.Facts = slices.Concat(input.Facts, d.fixedFacts())
			inputs = append(inputs, input)
		}
	}
	if !d.probeOut && !d.greetingOut {
		return nil
	}
	add(Interrupted)
	add(Rejected)
	if d.probeOut {
		add(Discovered)
		add(Died, KnownModern)
	}
	if !d.greetingOut {
		add(Declined)
		if !d.modernOnly { // then the probe is waited for
			add(Silence)
		}
		return inputs
	}
	add(Welcomed, ProbeAnswered)
	add(WrongVersion)
	if !d.steppedDown {
		add(WrongVersion, VersionOffered)
	}
	if d.remote {
		add(NotStreamable, MayFallBack)
	}
	return inputs
}

func (d dial) fixedFacts() (facts []Guard) {
	for i, holds := range []bool{d.remote, d.first, d.modernOnly} {
		if holds {
			facts = append(facts, []Guard{Remote, FirstDial, ModernOnly}[i])
		}
	}
	return facts
}

func (d dial) After(step check.Step[State, Event, Guard, Effect]) (dial, error) {
	holds := func(guard Guard) bool { return slices.Contains(step.Facts, guard) }
	d.greetingOut = false
	d.probeOut = step.Event == Silence
	switch step.Event {
	case Begin:
		d.remote, d.first = holds(Remote), holds(FirstDial)
		d.modernOnly = holds(ModernOnly) && step.To == Probing
		d.died = step.Guard == Suspected
	case Silence:
		d.ignored = true
	case Died:
		d.died = true
	default:
	}
	for _, effect := range step.Effects {
		if err := d.checkLesson(effect, step.Event, holds(ProbeAnswered)); err != nil {
			return d, err
		}
		d.apply(effect)
	}
	switch {
	case step.Event == Interrupted && len(step.Effects) > 0:
		return d, errors.New("a passing fault has an effect")
	case step.To == Modern && step.Event != Discovered, step.To == Legacy && step.Event != Welcomed:
		return d, errors.New("an era is chosen that the server did not agree to")
	case step.To == Failed && (step.Event == Discovered || step.Event == Welcomed):
		return d, errors.New("a server that answered is given up")
	}
	return d, nil
}

// checkLesson holds each memory to its evidence.
func (d dial) checkLesson(effect Effect, event Event, probeAnswered bool) error {
	justified := true
	switch effect {
	case RememberModern:
		justified = event == Discovered || probeAnswered
	case RememberLegacy:
		justified = event == Welcomed && (d.died || d.ignored && !probeAnswered)
	case RememberSSE:
		justified = event == Welcomed && d.overSSE
	case Suspect:
		justified = event == Died
	default:
	}
	if !justified {
		return errors.New(string(effect) + " without evidence")
	}
	return nil
}

func (d *dial) apply(effect Effect) {
	switch effect {
	case Open, OpenSSE:
		d.opens++
		d.overSSE = effect == OpenSSE
	case Probe:
		d.probeOut = d.opens > 0
	case Greet:
		d.greetingOut = d.opens > 0
	case Respawn:
		d.charges++
	case StepDown:
		d.steppedDown = true
	case Confirm:
		d.confirmed = true
	default:
	}
}

func TestHandshakeProperties(t *testing.T) {
	tabletest.Prove(t, Table, dial{}, 217,
		check.Ends("it ends", func(s State, _ dial) bool { return s.Final() }),
		check.Always("each child after the first is charged to the budget", func(_ State, d dial) bool {
			return d.remote || d.opens <= 1+d.charges
		}),
		check.Always("only the first dial has a second child, and none a third", func(_ State, d dial) bool {
			return d.charges == 0 || d.charges == 1 && d.first
		}),
		check.Always("a remote server is opened 4 times at most", func(_ State, d dial) bool {
			return d.opens <= 4
		}),
		check.Always("a legacy session is confirmed, and no other", func(s State, d dial) bool {
			return d.confirmed == (s == Legacy)
		}),
		check.Always("protocol: modern is never greeted", func(_ State, d dial) bool {
			return !d.modernOnly || !d.greetingOut
		}),
	)
}
