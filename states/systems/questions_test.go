package systems

import (
	"errors"
	"slices"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/states/calls"
	"github.com/mcpkeep/mcpkeep/states/heldcalls"
)

// A question's event says whose call really caused it. Its facts are all that we can know of that.
var (
	questionsFor = [2]string{"question_for_alice", "question_for_bob"}
	onStreamOf   = [2]string{"on_alices_stream", "on_bobs_stream"}
	usedOnlyBy   = [2]string{"used_only_by_alice", "used_only_by_bob"}
	asks         = [2]string{"ask_alice", "ask_bob"}
)

// inboundSpec is a model of originOf in internal/client: who is asked a question of the server's own.
func inboundSpec() spec {
	s := spec{
		Initial: "listening", States: names{"listening"}, Events: questionsFor[:],
		Guards: slices.Concat(onStreamOf[:], usedOnlyBy[:]), Effects: names{asks[0], asks[1], "refuse"},
	}
	for i, guard := range s.Guards {
		s.Rows = append(s.Rows, row{From: s.States, On: s.Events, Guard: guard, Do: names{asks[i%2]}})
	}
	s.Rows = append(s.Rows, row{From: s.States, On: s.Events, Do: names{"refuse"}})
	return s
}

// offerQuestions lets the server ask about any call that it has run on this connection, however long ago.
func (w *world) offerQuestions(o *offers) {
	var facts names
	for i, c := range w.calls {
		facts = append(facts, fact(usedOnlyBy[i], c.out && !c.cut && !w.calls[1-i].known)...)
	}
	for i, c := range w.calls {
		o.may(c.ranHere, inbound, questionsFor[i], facts...)
		o.may(c.ranHere && c.out, inbound, questionsFor[i], onStreamOf[i])
	}
}

func (w *world) afterQuestion(s *step) error {
	asked := slices.Index(asks[:], s.Effects[0])
	if asked >= 0 && s.Event != questionsFor[asked] {
		return errors.New("no question reaches another caller")
	}
	if asked == 0 && w.setup.hasHeld {
		w.calls[0].asked = true
	}
	return nil
}

// The held call is Alice's.
func heldLinks() (links []check.Link) {
	for _, final := range []calls.State{calls.Answered, calls.NotSent, calls.Unknown} {
		links = append(links, check.Link{From: callers[0], Enters: string(final), To: held, Event: string(heldcalls.Outcome)})
	}
	return links
}

type heldSpec = fsm.Spec[heldcalls.State, heldcalls.Event, heldcalls.Guard, heldcalls.Effect]

// deafWhenOver says that nobody waits for the outcome of a call that was abandoned.
func deafWhenOver(s heldSpec) heldSpec {
	s.NoOps = append(slices.Clone(s.NoOps), fsm.NoOp[heldcalls.State, heldcalls.Event]{
		From: []heldcalls.State{heldcalls.Abandoned}, On: []heldcalls.Event{heldcalls.Outcome},
	})
	return s
}

func (w *world) offerHeld(o *offers) {
	c, state := &w.calls[0], heldcalls.State(o.Of(held))
	waits, isAway := c.begun && state == heldcalls.Running, state == heldcalls.Asking || state == heldcalls.Finished
	o.will(waits && c.asked, held, "question", "room")
	o.will(waits && c.asked, held, "question")
	o.may(waits, held, "leave")
	o.may(isAway, held, "answer")
	o.may(isAway, held, "return")
	o.will(isAway, held, "expire")
}

func (w *world) afterHeld(s *step) {
	c := &w.calls[0]
	c.asked = c.asked && !slices.Contains(s.Effects, string(heldcalls.PassAnswer))
	c.cancelled = c.cancelled || slices.Contains(s.Effects, string(heldcalls.Cancel))
}

var heldProperties = []check.Property[check.States, world]{
	check.Always("no call runs on for nobody", func(s check.States, w world) bool {
		return !heldcalls.State(s.Of(held)).Final() || w.calls[0].cancelled || calls.State(s.Of(callers[0])).Final()
	}),
	check.Eventually("every held call ends", func(s check.States, w world) bool {
		return !w.calls[0].begun || heldcalls.State(s.Of(held)).Final()
	}),
}
