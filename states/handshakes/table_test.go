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
	remote, first, modernOnly, wantsSSE bool // fixed by Begin

	opens, charges, discovers           int
	pingOut, discoverOut, initializeOut bool
	// fragile is set while nothing has shown that an HTTP server can take server/discover.
	fragile                          bool
	lost                             bool // it ignored server/discover, or died on it
	steppedDown, simplified, overSSE bool
	confirmed                        bool
}

func (d dial) Next(state State) (inputs []check.Input[Event, Guard]) {
	add := func(event Event, free ...Guard) {
		for _, input := range check.Inputs(event, free...) {
			input.Facts = slices.Concat(input.Facts, d.facts())
			inputs = append(inputs, input)
		}
	}
	switch {
	case state.Final():
		return nil
	case d.opens == 0 && state == Opening:
		return check.Inputs(Begin, UsesSSE, Remote, FirstDial, ModernOnly)
	case state == Opening && d.modernOnly:
		add(Opened)
	case state == Opening:
		add(Opened, slices.Concat([]Guard{LikelyLegacy}, when(d.remote, UnknownHTTP))...)
	case d.pingOut:
		add(Declined)
		add(NotDeclined)
	case d.initializeOut:
		add(Accepted, when(d.discoverOut, DiscoveredLate)...)
		add(Refused, slices.Concat(
			when(!d.steppedDown, VersionOffered), when(!d.simplified, TooCapable),
			when(d.discovers == 0 && !d.overSSE, DiscoverUntried), when(d.remote && !d.overSSE, MayBeSSE),
		)...)
	case d.discoverOut:
		add(Declined)
		if !d.modernOnly { // then the answer is waited for
			add(Silence)
		}
	default:
		return nil
	}
	add(Interrupted)
	add(Refused)
	if d.discoverOut {
		add(Discovered)
		add(Died, KnownModern)
	}
	return inputs
}

func when(holds bool, guard Guard) []Guard {
	if holds {
		return []Guard{guard}
	}
	return nil
}

// facts are the guards that follow from what has happened.
func (d dial) facts() []Guard {
	return slices.Concat(
		when(d.remote, Remote), when(d.first, FirstDial), when(d.modernOnly, ModernOnly),
		when(d.remote && d.discovers == 1, FirstReset), when(d.lost, DiscoverLost),
		when(d.overSSE, OverSSE), when(d.overSSE, LikelyLegacy),
	)
}

func (d dial) After(step check.Step[State, Event, Guard, Effect]) (dial, error) {
	holds := func(guard Guard) bool { return slices.Contains(step.Facts, guard) }
	d.pingOut, d.initializeOut = false, false
	d.discoverOut = step.Event == Silence
	switch step.Event {
	case Begin:
		d.remote, d.first, d.wantsSSE = holds(Remote), holds(FirstDial), holds(UsesSSE)
		d.modernOnly = holds(ModernOnly) && !d.wantsSSE
	case Opened:
		d.fragile = holds(UnknownHTTP)
	case Declined, Refused: // the servers that it brings down accept both a ping and initialize
		d.fragile = false
	case Silence, Died:
		d.lost = true
	default:
	}
	for _, effect := range step.Effects {
		if !d.justifies(effect, step.Event, holds) {
			return d, errors.New(string(effect) + " without evidence")
		}
		d.apply(effect)
	}
	did := func(effect Effect) bool { return slices.Contains(step.Effects, effect) }
	learnt := did(RememberModern) || did(RememberLegacy) || did(RememberSSE)
	switch {
	case step.Event == Interrupted && len(step.Effects) > 0:
		return d, errors.New("a passing fault has an effect")
	case step.To == Modern && step.Event != Discovered, step.To == Legacy && step.Event != Accepted:
		return d, errors.New("an era is chosen that the server did not agree to")
	case step.To == Failed && (step.Event == Discovered || step.Event == Accepted):
		return d, errors.New("a server that answered is given up")
	case !learnt && (step.To == Modern || step.To == Legacy && (d.lost || d.overSSE)):
		return d, errors.New("the next dial must find out again")
	case step.To == Failed && step.Event == Refused && (!did(Forget) || slices.ContainsFunc(hints, holds)):
		return d, errors.New("a refusal is final too soon, or leaves a memory")
	}
	return d, nil
}

var hints = []Guard{VersionOffered, TooCapable, DiscoverUntried, MayBeSSE}

// justifies holds each memory, and each risk, to its evidence.
func (d dial) justifies(effect Effect, event Event, holds func(Guard) bool) bool {
	switch effect {
	case Discover:
		return !d.fragile && !d.overSSE
	case Open:
		return event == Died || event == Begin && !d.wantsSSE
	case RememberModern:
		return event == Discovered || holds(DiscoveredLate)
	case RememberLegacy:
		return event == Accepted && d.lost && !holds(DiscoveredLate)
	case RememberSSE:
		return event == Accepted && d.overSSE
	case Suspect:
		return event == Died
	default:
		return true
	}
}

func (d *dial) apply(effect Effect) {
	switch effect {
	case Open, OpenSSE:
		d.opens++
		d.overSSE = effect == OpenSSE
	case Ping:
		d.pingOut = d.opens > 0
	case Discover:
		d.discovers++
		d.discoverOut = d.opens > 0
	case Initialize:
		d.initializeOut = d.opens > 0
	case Respawn:
		d.charges++
	case StepDown:
		d.steppedDown = true
	case Simplify:
		d.simplified = true
	case Confirm:
		d.confirmed = true
	default:
	}
}

func TestHandshakeProperties(t *testing.T) {
	tabletest.Prove(t, Table, dial{}, 204,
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
		check.Always("server/discover is sent once, or twice after a reset", func(_ State, d dial) bool {
			return d.discovers <= 1 || d.discovers == 2 && d.remote
		}),
		check.Always("a legacy session is confirmed, and no other", func(s State, d dial) bool {
			return d.confirmed == (s == Legacy)
		}),
		check.Always("protocol: modern never sends initialize", func(_ State, d dial) bool {
			return !d.modernOnly || !d.initializeOut
		}),
	)
}
