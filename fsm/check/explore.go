// Package check proves things about any [fsm.Table].
//
// [Explore] joins a table to a small model of the world around it, visits everything that the two can
// do together, and returns the shortest [Trace] that breaks a property. A trace can also be recorded
// from a running machine, kept as text, and checked with [Replay]. [Uncovered] and [Survivors] say
// what a set of traces fails to pin down, [Report.Traces] generates a set that leaves nothing out, and
// [DOT] draws a trace's path. [ExploreSystem] explores several machines that send each other events.
//
// As in package fsm, the type parameters S, E, G and F are states, events, guards and effects.
package check

import (
	"fmt"
	"slices"

	"github.com/mcpkeep/mcpkeep/fsm"
)

// Input is something that can happen to a machine.
type Input[E, G ~string] struct {
	Event E
	// Facts lists the guards that hold.
	Facts []G
	// Outside marks an input that may never come, such as a person's request. It is explored like any
	// other, but [CanReach] and [Ends] ask what the machine does without it.
	Outside bool
	// Machine names the machine of a [System] that it happens to.
	Machine string
	// Sender is set to give facts to an event that a [Link] brings from that machine. Such an input counts
	// only while the event is first in its queue. Without one, the event comes with no facts.
	Sender string
}

// Inputs returns the event once for each subset of guards, for when any of them may or may not hold.
func Inputs[E, G ~string](event E, guards ...G) []Input[E, G] {
	all := []Input[E, G]{{Event: event}}
	for _, guard := range guards {
		for _, without := range all {
			facts := append(slices.Clone(without.Facts), guard)
			all = append(all, Input[E, G]{Event: event, Facts: facts})
		}
	}
	return all
}

// World is a model of all that surrounds a machine: its counters, its timers, the work that its effects
// have begun. W is the implementing type, usually a small struct that is passed by value. A state and a
// world together are a configuration, and equal configurations must behave alike.
type World[S, E, G, F ~string, W any] interface {
	comparable
	// Next lists all that can happen now.
	Next(state S) []Input[E, G]
	// After returns the world after a step. An error means that the step breaks an invariant.
	After(step Step[S, E, G, F]) (W, error)
}

// Report is what an exploration found.
type Report[S, E, G, F ~string] struct {
	// Configurations is how many were reached.
	Configurations int
	// UnusedRows holds the index in Spec.Rows of each row that never fired. It is set only on success.
	UnusedRows []int
	// UnusedRowsOf takes its place for a [System], by the machine's name.
	UnusedRowsOf map[string][]int
	// Blocked counts the steps that had to wait for room in a queue. If it is zero, longer queues would
	// change nothing.
	Blocked int
	// Counterexample is a shortest trace that shows the failure, if there was one. But the lap of an [Eventually] may
	// not be the shortest, and [Ends] stops seeking a shorter cycle after 33 million moves.
	Counterexample *Trace[S, E, G, F]

	explored *atlas[S, E, G, F]
}

// Explore visits every configuration that can be reached from the table's initial state and start.
// It fails if a property does not hold, if the world's After fails, if the table has no answer to an
// input ([fsm.ErrUnmatched]), or if the model is too large ([ErrTooLarge]). The error wraps the
// cause, and its text ends with any counterexample.
func Explore[S, E, G, F ~string, W World[S, E, G, F, W]](
	table *fsm.Table[S, E, G, F], start W, properties ...Property[S, W],
) (Report[S, E, G, F], error) {
	n := &network[S, E, G, F]{}
	if err := n.add("", table); err != nil {
		return Report[S, E, G, F]{}, err
	}
	states := n.members[0].spec.States
	report, err := explore(n, func(at control) S { return states[at[0]] }, start, properties)
	report.UnusedRows, report.UnusedRowsOf = report.UnusedRowsOf[""], nil
	return report, err
}

// A surrounding is a world that sees the machines as a V: one's state, or the States of several.
type surrounding[V any, S, E, G, F ~string, W any] interface {
	comparable
	Next(V) []Input[E, G]
	After(Step[S, E, G, F]) (W, error)
}

func explore[V any, S, E, G, F ~string, W surrounding[V, S, E, G, F, W]](
	n *network[S, E, G, F], view func(control) V, start W, properties []Property[V, W],
) (Report[S, E, G, F], error) {
	e := &explorer[V, S, E, G, F, W]{
		atlas: &atlas[S, E, G, F]{network: n}, view: view, properties: properties, found: newStore[W](n.width()),
	}
	failed := e.search(start)
	report := Report[S, E, G, F]{Configurations: e.found.len(), Blocked: e.blocked}
	switch {
	case failed == nil:
		report.UnusedRowsOf, report.explored = e.unusedRows(), e.atlas
		return report, nil
	case failed.untraced:
		return report, failed.err
	}
	report.Counterexample = e.trace(failed.walk)
	report.Counterexample.Cycle = failed.cycle
	return report, fmt.Errorf("%w\n%s", failed.err, report.Counterexample)
}
