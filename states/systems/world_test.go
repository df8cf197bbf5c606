package systems

import (
	"slices"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/states/calls"
	"github.com/mcpkeep/mcpkeep/states/handshakes"
	"github.com/mcpkeep/mcpkeep/states/heldcalls"
	"github.com/mcpkeep/mcpkeep/states/internal/table"
)

type (
	names = []string
	spec  = fsm.Spec[string, string, string, string]
	row   = fsm.Row[string, string, string, string]
	input = check.Input[string, string]
	step  = check.Step[string, string, string, string]
)

// The machines. Each caller has two: the call's table, and the request that is out for it.
const (
	lifecycle = "lifecycle"
	handshake = "handshake"
	held      = "held"
	inbound   = "inbound"
)

var (
	callers  = [2]string{"alice", "bob"}
	requests = [2]string{"alice_request", "bob_request"}
)

// A design is the tables, and the few rules of the code around them. A mutant is a design with one mistake.
type design struct {
	lifecycle fsm.Spec[states.State, states.Event, states.Guard, states.Effect]
	handshake fsm.Spec[handshakes.State, handshakes.Event, handshakes.Guard, handshakes.Effect]
	call      fsm.Spec[calls.State, calls.Event, calls.Guard, calls.Effect]
	held      fsm.Spec[heldcalls.State, heldcalls.Event, heldcalls.Guard, heldcalls.Effect]
	request   spec

	// These are mistakes that no table can have.
	ignoresEpochs bool
	// forgetsCallerAt lists the events of a request after which its caller no longer counts as a user of the
	// connection.
	forgetsCallerAt names
}

func ourDesign() design {
	return design{
		lifecycle: states.Spec(), handshake: handshakes.Spec(), call: calls.Spec(), held: heldcalls.Spec(),
		request: requestSpec(),
	}
}

// A setup says which machines a system has. The world stands in for those that it lacks.
type setup struct {
	design
	hasLifecycle, hasHandshake, hasHeld bool
	calls                               []callKind
	// asksMidCall lets the server send questions of its own, as a legacy one does.
	asksMidCall bool

	// faults is how often the host or the server may upset a dial or a connection, or unlimited.
	faults int8
	server serverKind
	remote bool
}

const unlimited = -1

func (s *setup) system() check.System {
	system := check.System{Queue: 6}
	add := func(machine check.Machine, links ...check.Link) {
		system.Machines, system.Links = append(system.Machines, machine), append(system.Links, links...)
	}
	if s.hasHeld {
		add(check.Named(held, table.MustBuild(deafWhenOver(s.held))), heldLinks()...)
	}
	for i := range s.calls {
		add(check.Named(callers[i], table.MustBuild(s.call)))
		add(check.Named(requests[i], table.MustBuild(s.request)), requestLinks(i, s.hasLifecycle)...)
	}
	if s.asksMidCall {
		add(check.Named(inbound, table.MustBuild(inboundSpec())))
	}
	if s.hasLifecycle {
		add(check.Named(lifecycle, table.MustBuild(withEpochs(s.lifecycle))))
	}
	if s.hasHandshake {
		add(check.Named(handshake, table.MustBuild(s.handshake)), handshakeLinks()...)
	}
	return system
}

// A world is all that is really so. Time is left out: any timer that is armed may fire next. What the server
// or a person chooses to do is Outside, so no proof depends on it.
type world struct {
	setup    *setup
	calls    [2]call
	instance instance
	dial     dial
	faults   int8 // so far
}

// offers collects the inputs of one configuration.
type offers struct {
	check.States
	inputs []input
}

// will offers what happens in the end, if it stays possible.
func (o *offers) will(possible bool, machine, event string, facts ...string) {
	if possible {
		o.inputs = append(o.inputs, input{Machine: machine, Event: event, Facts: facts})
	}
}

// may offers what need never happen.
func (o *offers) may(possible bool, machine, event string, facts ...string) {
	if possible {
		o.inputs = append(o.inputs, input{Machine: machine, Event: event, Facts: facts, Outside: true})
	}
}

// sent gives facts to the events that links bring.
func (o *offers) sent(sender, machine string, events, facts names) {
	if o.Waiting(machine) == 0 {
		return
	}
	for _, event := range events {
		o.inputs = append(o.inputs, input{Machine: machine, Sender: sender, Event: event, Facts: facts})
	}
}

// fact returns the guard if it holds.
func fact(guard string, holds bool) names {
	if holds {
		return names{guard}
	}
	return nil
}

func (w world) Next(s check.States) []input {
	o := &offers{States: s, inputs: make([]input, 0, 32)}
	for i := range w.setup.calls {
		w.offerCall(o, i)
		w.offerRequest(o, i)
	}
	if w.setup.asksMidCall {
		w.offerQuestions(o)
	}
	if w.setup.hasHeld {
		w.offerHeld(o)
	}
	if w.setup.hasLifecycle {
		w.offerLifecycle(o)
	}
	if w.setup.hasHandshake {
		w.offerHandshake(o)
	}
	return o.inputs
}

func (w world) After(s step) (_ world, err error) {
	if w.setup.faults != unlimited && slices.Contains(s.Facts, byFault) {
		w.faults++
	}
	switch s.Machine {
	case lifecycle:
		err = w.afterLifecycle(&s)
	case handshake:
		w.afterHandshake(&s)
	case held:
		w.afterHeld(&s)
	case inbound:
		err = w.afterQuestion(&s)
	case callers[0], callers[1]:
		err = w.afterCall(slices.Index(callers[:], s.Machine), &s)
	default:
		err = w.afterRequest(slices.Index(requests[:], s.Machine), &s)
	}
	return w, err
}
