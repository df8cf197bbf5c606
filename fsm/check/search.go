package check

import (
	"fmt"
	"slices"
)

// An explorer searches breadth first, so the first way that it finds to a configuration is a shortest one.
type explorer[V any, S, E, G, F ~string, W surrounding[V, S, E, G, F, W]] struct {
	*atlas[S, E, G, F]
	view       func(control) V
	properties []Property[V, W]

	found   *store[W]
	blocked int
	// These are reused from one configuration to the next.
	next      control
	delivered []bool
}

// A failure is an error, and the labels of the moves that show it.
type failure struct {
	err   error
	walk  []uint32
	cycle int
	// untraced is set if the fault is not in any run: the model is too large, or names what is not there.
	untraced bool
}

func (e *explorer[V, S, E, G, F, W]) search(start W) *failure {
	e.next, e.delivered = e.initial(), make([]bool, len(e.members))
	if _, failed := e.reach(start, edge{}); failed != nil {
		return failed
	}
	e.starts = []uint32{0}
	for from := 0; from < e.found.len(); from++ {
		if failed := e.expand(from); failed != nil {
			return failed
		}
		e.starts = append(e.starts, uint32(len(e.edges)))
		if e.found.bytes()+e.bytes() > maxGraphBytes {
			return e.tooLarge(fmt.Sprintf("%d MiB at %d configurations", maxGraphBytes>>20, e.found.len()))
		}
	}
	for _, p := range e.properties {
		if p.kind == always {
			continue
		}
		goals := make([]bool, e.found.len())
		for number, world := range e.found.worlds {
			goals[number] = p.holds(e.view(e.found.control(number)), world)
		}
		if failed := e.checkWhole(p.kind, goals); failed != nil {
			failed.err = fmt.Errorf("%s: %w", p.name, failed.err)
			return failed
		}
	}
	return nil
}

// expand follows the world's inputs, and then each queue's first event that the world gave no facts to.
func (e *explorer[V, S, E, G, F, W]) expand(from int) *failure {
	at := e.found.control(from)
	clear(e.delivered)
	inputs := e.found.worlds[from].Next(e.view(at))
	for i := range inputs {
		in := &inputs[i]
		machine, err := e.find(in.Machine)
		if err == nil && in.Sender != "" && e.linkFor(in.Sender, machine, in.Event) == nil {
			err = fmt.Errorf("no link brings it to %q from %q", in.Machine, in.Sender)
		}
		if err != nil {
			return &failure{err: fmt.Errorf("the world's input %q: %w", in.Event, err), untraced: true}
		}
		mv := e.moveFor(at, machine, in)
		if mv == nil {
			continue
		}
		e.delivered[machine] = e.delivered[machine] || in.Sender != ""
		if failed := e.follow(from, mv); failed != nil {
			return failed
		}
	}
	for machine, delivered := range e.delivered {
		if l := e.first(at, machine); l != nil && !delivered {
			in := Input[E, G]{Event: l.event, Sender: e.members[l.from].name}
			if failed := e.follow(from, e.moveFor(at, machine, &in)); failed != nil {
				return failed
			}
		}
	}
	return nil
}

// follow takes one move from a configuration, and notes where it leads.
func (e *explorer[V, S, E, G, F, W]) follow(from int, mv *move[S, E, G, F]) *failure {
	if mv.err != nil {
		return &failure{err: mv.err, walk: append(e.wayTo(from), mv.label)}
	}
	copy(e.next, e.found.control(from))
	if !e.apply(e.next, mv) {
		e.blocked++
		return nil
	}
	world, err := e.found.worlds[from].After(mv.step)
	if err != nil {
		return &failure{err: err, walk: append(e.wayTo(from), mv.label)}
	}
	to, failed := e.reach(world, edge{uint32(from), mv.label})
	if failed != nil {
		return failed
	}
	// Inputs that differ only in facts that nothing reads are one edge.
	isSame := func(known edge) bool {
		if known.node != to {
			return false
		}
		other := e.moves[known.label]
		return other.firing == mv.firing && other.duty == mv.duty && other.outside == mv.outside
	}
	if !slices.ContainsFunc(e.edges[e.starts[from]:], isSame) {
		e.edges = append(e.edges, edge{to, mv.label})
	}
	return nil
}

// reach returns the number of the configuration of e.next and a world. If it is new, reach checks it.
func (e *explorer[V, S, E, G, F, W]) reach(world W, by edge) (uint32, *failure) {
	number, hash := e.found.find(e.next, world)
	if number >= 0 {
		return uint32(number), nil
	}
	if number = e.found.len(); number == maxConfigurations {
		return 0, e.tooLarge(fmt.Sprintf("%d configurations", maxConfigurations))
	}
	e.found.add(e.next, world, hash)
	e.arrivals = append(e.arrivals, by)
	for _, p := range e.properties {
		if p.kind == always && !p.holds(e.view(e.found.control(number)), world) {
			return 0, &failure{err: fmt.Errorf("%s: false after these steps", p.name), walk: e.wayTo(number)}
		}
	}
	return uint32(number), nil
}

func (e *explorer[V, S, E, G, F, W]) tooLarge(limit string) *failure {
	advice := "cap the world's counters, or split the model"
	if field := e.found.busiestField(); field != "" {
		advice += "; the field that varies most is " + field
	}
	depth := len(e.wayTo(e.found.len() - 1))
	err := fmt.Errorf("%w: it passes the limit of %s, %d steps from its start; %s", ErrTooLarge, limit, depth, advice)
	return &failure{err: err, untraced: true}
}

// An atlas is what is left of a search once the worlds are forgotten.
type atlas[S, E, G, F ~string] struct {
	*network[S, E, G, F]
	graph
}

func (a *atlas[S, E, G, F]) trace(walk []uint32) *Trace[S, E, G, F] {
	trace := &Trace[S, E, G, F]{ofSystem: a.members[0].name != ""}
	if !trace.ofSystem {
		trace.From = a.members[0].spec.Initial
	}
	for _, label := range walk {
		step := a.moves[label].step
		step.Facts, step.Effects = slices.Clone(step.Facts), slices.Clone(step.Effects)
		trace.Steps = append(trace.Steps, step)
	}
	return trace
}

// taken says of each move whether it is on an edge, which one that always waited for room is not.
func (a *atlas[S, E, G, F]) taken() []bool {
	taken := make([]bool, len(a.moves))
	for _, each := range a.edges {
		taken[each.label] = true
	}
	return taken
}

func (a *atlas[S, E, G, F]) unusedRows() map[string][]int {
	fired := map[[2]int]bool{}
	for label, taken := range a.taken() {
		if mv := a.moves[label]; taken {
			fired[[2]int{mv.machine, mv.row}] = true
		}
	}
	unused := map[string][]int{}
	for machine, m := range a.members {
		for row := range m.spec.Rows {
			if !fired[[2]int{machine, row}] {
				unused[m.name] = append(unused[m.name], row)
			}
		}
	}
	return unused
}
