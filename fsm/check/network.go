package check

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/mcpkeep/mcpkeep/fsm"
)

// A network is machines and their queues, in numbers. One table is a network of one machine with no name.
type network[S, E, G, F ~string] struct {
	members []*member[S, E, G, F]
	links   []link[S, E, F]
	// capacity is that of each queue, and queues is how many machines have one.
	capacity, queues int

	// moves holds each question that has been put to a table, with its answer, so that none is put twice.
	moves   []*move[S, E, G, F]
	firings numbering[placedFiring[S, E]]
	duties  numbering[duty[E]]
}

// A control is the machines' part of a configuration: the number of each one's state, and then their
// queues. A place in a queue holds a link's index plus one, or zero if it is empty.
type control []uint16

type member[S, E, G, F ~string] struct {
	name  string
	table *fsm.Table[S, E, G, F]
	spec  fsm.Spec[S, E, G, F]
	// queue is which of the queues is its own, or -1.
	queue int
	known []map[E][]*move[S, E, G, F] // by state
}

type link[S, E, F ~string] struct {
	from, to int
	effect   F
	enters   S
	event    E
	fresh    bool
}

// A move is a step, with all that follows from it whatever the world is.
type move[S, E, G, F ~string] struct {
	step    Step[S, E, G, F]
	err     error
	outside bool
	// label is its index in moves. firing and duty number its row's firing, and its input without the facts.
	label, firing, duty uint32
	machine, row        int
	to                  uint16
	sends               []int // links
}

type placedFiring[S, E ~string] struct {
	machine int
	firing[S, E]
}

// A duty is what fairness is owed to.
type duty[E ~string] struct {
	machine, sender string
	event           E
}

// A numbering gives each value a small number of its own.
type numbering[T comparable] map[T]uint32

func (n *numbering[T]) of(value T) uint32 {
	if *n == nil {
		*n = numbering[T]{}
	}
	number, known := (*n)[value]
	if !known {
		number = uint32(len(*n))
		(*n)[value] = number
	}
	return number
}

func (n *network[S, E, G, F]) add(name string, table *fsm.Table[S, E, G, F]) error {
	spec := table.Spec()
	if len(spec.States) > math.MaxUint16 {
		return fmt.Errorf("%w: a table has more than %d states", ErrTooLarge, math.MaxUint16)
	}
	n.members = append(n.members, &member[S, E, G, F]{
		name: name, table: table, spec: spec, queue: -1, known: make([]map[E][]*move[S, E, G, F], len(spec.States)),
	})
	return nil
}

func (n *network[S, E, G, F]) find(name string) (int, error) {
	for i, m := range n.members {
		if m.name == name {
			return i, nil
		}
	}
	return 0, fmt.Errorf("unknown machine %.80q", name)
}

func (m *member[S, E, G, F]) number(state S) uint16 {
	return uint16(slices.Index(m.spec.States, state))
}

func (n *network[S, E, G, F]) width() int { return len(n.members) + n.queues*n.capacity }

func (n *network[S, E, G, F]) initial() control {
	at := make(control, n.width())
	for i, m := range n.members {
		at[i] = m.number(m.spec.Initial)
	}
	return at
}

func (n *network[S, E, G, F]) queueOf(at control, machine int) []uint16 {
	queue := n.members[machine].queue
	if queue < 0 {
		return nil
	}
	return at[len(n.members)+queue*n.capacity:][:n.capacity]
}

// first returns the link whose event is first in a machine's queue, or nil.
func (n *network[S, E, G, F]) first(at control, machine int) *link[S, E, F] {
	if queue := n.queueOf(at, machine); len(queue) > 0 && queue[0] != 0 {
		return &n.links[queue[0]-1]
	}
	return nil
}

// linkFor returns a link that brings an event from a sender, or nil.
func (n *network[S, E, G, F]) linkFor(sender string, machine int, event E) *link[S, E, F] {
	for i := range n.links {
		if l := &n.links[i]; l.to == machine && l.event == event && n.members[l.from].name == sender {
			return l
		}
	}
	return nil
}

// moveFor returns what a machine makes of an input, or nil if the input is not first in its queue.
func (n *network[S, E, G, F]) moveFor(at control, machine int, in *Input[E, G]) *move[S, E, G, F] {
	m, state := n.members[machine], at[machine]
	if in.Sender != "" {
		l := n.first(at, machine)
		if l == nil || l.event != in.Event || n.members[l.from].name != in.Sender {
			return nil
		}
		if l.fresh {
			state = m.number(m.spec.Initial)
		}
	}
	for _, known := range m.known[state][in.Event] {
		if known.outside == in.Outside && known.step.Sender == in.Sender && slices.Equal(known.step.Facts, in.Facts) {
			return known
		}
	}
	return n.learn(machine, state, in)
}

func (n *network[S, E, G, F]) learn(machine int, state uint16, in *Input[E, G]) *move[S, E, G, F] {
	m := n.members[machine]
	mv := &move[S, E, G, F]{outside: in.Outside, label: uint32(len(n.moves)), machine: machine}
	running, _ := m.table.Resume(m.spec.States[state]) // the state came from the table
	mv.step, mv.row, mv.err = fire(running, in.Event, in.Facts)
	mv.step.Machine, mv.step.Sender, mv.to = m.name, in.Sender, m.number(mv.step.To)
	mv.firing = n.firings.of(placedFiring[S, E]{machine, firing[S, E]{mv.row, mv.step.From, in.Event}})
	mv.duty = n.duties.of(duty[E]{m.name, in.Sender, in.Event})
	mv.sends = n.sendsOf(machine, mv.step)
	mv.err = errors.Join(mv.err, n.checkFits(mv.sends))
	if mv.err != nil && m.name != "" {
		mv.err = fmt.Errorf("%s: %w", m.name, mv.err)
	}
	if m.known[state] == nil {
		m.known[state] = map[E][]*move[S, E, G, F]{}
	}
	m.known[state][in.Event] = append(m.known[state][in.Event], mv)
	n.moves = append(n.moves, mv)
	return mv
}

// sendsOf lists the links that a step sets off: those of its effects in order, and then those of its new state.
func (n *network[S, E, G, F]) sendsOf(machine int, step Step[S, E, G, F]) (sends []int) {
	for _, effect := range step.Effects {
		for i, l := range n.links {
			if l.from == machine && l.effect == effect {
				sends = append(sends, i)
			}
		}
	}
	for i, l := range n.links {
		if l.from == machine && l.enters == step.To && step.To != step.From {
			sends = append(sends, i)
		}
	}
	return sends
}

// checkFits refuses a step that would wait for room for ever, and so be left out of the proof unnoticed.
func (n *network[S, E, G, F]) checkFits(sends []int) error {
	counts := make([]int, len(n.members))
	for _, sent := range sends {
		to := n.links[sent].to
		if counts[to]++; counts[to] > n.capacity {
			return fmt.Errorf("one step sends %s more events than its queue of %d holds", n.members[to].name, n.capacity)
		}
	}
	return nil
}

// apply changes a control by a move. If a queue has no room it reports false, and the control is spoilt.
func (n *network[S, E, G, F]) apply(at control, mv *move[S, E, G, F]) bool {
	at[mv.machine] = mv.to
	if mv.step.Sender != "" {
		queue := n.queueOf(at, mv.machine)
		copy(queue, queue[1:])
		queue[len(queue)-1] = 0
	}
	for _, sent := range mv.sends {
		queue := n.queueOf(at, n.links[sent].to)
		free := slices.Index(queue, 0)
		if free < 0 {
			return false
		}
		queue[free] = uint16(sent + 1)
	}
	return true
}
