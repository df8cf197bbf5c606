package challenges

import (
	"errors"
	"slices"
	"testing"

	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/states/internal/tabletest"
)

// A world is one request, and a server that may give any answer at any time.
type world struct {
	resends int
	// futile counts the renewals that asked for nothing new.
	futile int
	// mayFail is set while an effect looks for a token.
	mayFail  bool
	admitted bool
}

func (w world) Next(s State) (inputs []check.Input[Event, Guard]) {
	type input = check.Input[Event, Guard]
	if s.Final() {
		return nil
	}
	inputs = []input{{Event: Admitted}, {Event: Forbidden}, {Event: Nonce}}
	if w.mayFail {
		inputs = append(inputs, input{Event: NoToken})
	}
	for _, facts := range [][]Guard{
		nil, {NoLogin, Consented}, {Consented}, {Consented, Bound}, {Consented, NewScope}, {Bound}, {NewScope},
		{Bound, NewScope},
	} {
		inputs = append(inputs, input{Event: Unauthorized, Facts: facts}, input{Event: NeedsScope, Facts: facts})
	}
	return inputs
}

func (w world) After(step check.Step[State, Event, Guard, Effect]) (world, error) {
	holds := func(g Guard) bool { return slices.Contains(step.Facts, g) }
	aboutToken := step.Event == Unauthorized || step.Event == NeedsScope
	needsPerson := step.Event == NeedsScope && holds(Consented)
	hasReason := holds(NewScope) || w.resends == 0 || w.resends == 1 && holds(Bound)
	fits := map[Effect]bool{
		SignAgain:  step.Event == Nonce,
		FindLogin:  aboutToken && holds(NoLogin) && w.resends == 0,
		WantScopes: needsPerson && !holds(NoLogin),
		Renew:      aboutToken && !holds(NoLogin) && !needsPerson && hasReason,
	}
	couldMend := step.From != LastTry && (fits[SignAgain] || fits[FindLogin] || fits[WantScopes] || fits[Renew])
	w.admitted, w.mayFail = step.Event == Admitted, false
	switch {
	case step.To.Final() && (couldMend || len(step.Effects) > 0):
		return w, errors.New("the request is given up, though something could be or was done for it")
	case step.To.Final():
		return w, nil
	case len(step.Effects) != 1 || !fits[step.Effects[0]]:
		return w, errors.New("the request is sent again with nothing that could mend it")
	}
	w.resends, w.mayFail = min(w.resends+1, len(Tries)), step.Effects[0] != SignAgain
	if step.Effects[0] == Renew && !holds(NewScope) {
		w.futile = min(w.futile+1, len(Tries))
	}
	return w, nil
}

func TestProperties(t *testing.T) {
	tabletest.Prove(t, Table, world{}, 115,
		check.Ends("every request ends", func(s State, _ world) bool { return s.Final() }),
		check.Always("the state counts the resends, of which there are three at most", func(s State, w world) bool {
			return s.Final() || slices.Index(Tries, s) == w.resends
		}),
		check.Always("two renewals at most ask for nothing new", func(_ State, w world) bool { return w.futile <= 2 }),
		check.Always("the state says whether the server let it in", func(s State, w world) bool {
			return (s == Passed) == w.admitted
		}),
	)
}
