// Package check proves things about any [fsm.Table].
//
// [Explore] joins a table to a small model of the world around it, visits everything that the two can
// do together, and returns the shortest [Trace] that breaks a property. A trace can also be recorded
// from a running machine, kept as text, and checked with [Replay]. [Uncovered] and [Survivors] say
// what a set of traces fails to pin down, and [DOT] draws a trace's path.
//
// As in package fsm, the type parameters S, E, G and F are states, events, guards and effects.
package check

import (
	"errors"
	"fmt"
	"slices"

	"github.com/mcpkeep/mcpkeep/fsm"
)

// maxConfigurations stops the search of a world that never repeats itself.
var maxConfigurations = 1 << 20

var errTooMany = errors.New("cap the world's counters")

// Input is something that can happen to a machine.
type Input[E, G ~string] struct {
	Event E
	// Facts lists the guards that hold.
	Facts []G
	// Outside marks an input that may never come, such as a person's request. It is explored like any
	// other, but [CanReach] and [Ends] ask what the machine does without it.
	Outside bool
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
	// Counterexample is a shortest trace that shows the failure, if there was one.
	Counterexample *Trace[S, E, G, F]
}

// Explore visits every configuration that can be reached from the table's initial state and start.
// It fails if a property does not hold, if the world's After fails, if the table has no answer to an
// input ([fsm.ErrUnmatched]), or if there are more than 1,048,576 configurations. The error wraps the
// cause, and its text ends with any counterexample.
func Explore[S, E, G, F ~string, W World[S, E, G, F, W]](
	table *fsm.Table[S, E, G, F], start W, properties ...Property[S, W],
) (Report[S, E, G, F], error) {
	spec := table.Spec()
	e := &explorer[S, E, G, F, W]{
		table:      table,
		properties: properties,
		numbers:    map[configuration[S, W]]int{},
		answers:    map[question[S, E]]answer[S, E, G, F]{},
		fired:      map[int]bool{},
	}
	last, err := e.search(configuration[S, W]{spec.Initial, start})
	report := Report[S, E, G, F]{Configurations: len(e.found)}
	if errors.Is(err, errTooMany) {
		return report, err
	}
	if err != nil {
		report.Counterexample = &Trace[S, E, G, F]{From: spec.Initial, Steps: last}
		return report, fmt.Errorf("%w\n%s", err, report.Counterexample)
	}
	for row := range spec.Rows {
		if !e.fired[row] {
			report.UnusedRows = append(report.UnusedRows, row)
		}
	}
	return report, nil
}

type configuration[S ~string, W any] struct {
	state S
	world W
}

// An explorer searches breadth first, so the first way that it finds to a configuration is a shortest
// one. Configurations are numbered in the order in which they are found.
type explorer[S, E, G, F ~string, W World[S, E, G, F, W]] struct {
	table      *fsm.Table[S, E, G, F]
	properties []Property[S, W]

	found    []configuration[S, W]
	numbers  map[configuration[S, W]]int
	arrivals []arrival[S, E, G, F]
	unaided  graph // the moves that need no outside input
	// answers saves building a machine for a question that it has been asked before.
	answers map[question[S, E]]answer[S, E, G, F]
	fired   map[int]bool
}

// An arrival is the last step of a shortest way to a configuration.
type arrival[S, E, G, F ~string] struct {
	from, depth int
	step        Step[S, E, G, F]
}

type question[S, E ~string] struct {
	state S
	event E
	facts string
}

type answer[S, E, G, F ~string] struct {
	step Step[S, E, G, F]
	err  error
}

// search returns the first failure, and the steps that show it.
func (e *explorer[S, E, G, F, W]) search(first configuration[S, W]) ([]Step[S, E, G, F], error) {
	if _, err := e.reach(first, arrival[S, E, G, F]{}); err != nil {
		return nil, err
	}
	for from := 0; from < len(e.found); from++ {
		at := e.found[from]
		for _, in := range at.world.Next(at.state) {
			step, err := e.follow(from, in)
			if err != nil {
				return append(e.wayTo(from), step), err
			}
		}
	}
	for _, property := range e.properties {
		if steps, err := e.checkWhole(property); err != nil {
			return steps, err
		}
	}
	return nil, nil
}

// follow takes one input from a configuration, and notes where it leads.
func (e *explorer[S, E, G, F, W]) follow(from int, in Input[E, G]) (Step[S, E, G, F], error) {
	step, next, err := e.take(e.found[from], in)
	if err != nil {
		return step, err
	}
	to, err := e.reach(next, arrival[S, E, G, F]{from, e.arrivals[from].depth + 1, step})
	if err == nil && !in.Outside && !slices.Contains(e.unaided[from], to) {
		e.unaided[from] = append(e.unaided[from], to)
	}
	return step, err
}

func (e *explorer[S, E, G, F, W]) take(
	at configuration[S, W], in Input[E, G],
) (Step[S, E, G, F], configuration[S, W], error) {
	asked := question[S, E]{state: at.state, event: in.Event}
	for _, fact := range in.Facts {
		asked.facts += string(fact) + "/" // no name has a slash
	}
	a, known := e.answers[asked]
	if !known {
		machine, _ := e.table.Resume(at.state) // the state came from the table
		var row int
		a.step, row, a.err = fire(machine, in.Event, in.Facts)
		e.answers[asked] = a
		e.fired[row] = true
	}
	if a.err != nil {
		return a.step, at, a.err
	}
	world, err := at.world.After(a.step)
	return a.step, configuration[S, W]{a.step.To, world}, err
}

// reach returns a configuration's number. If it is new, reach checks the invariants on it.
func (e *explorer[S, E, G, F, W]) reach(c configuration[S, W], by arrival[S, E, G, F]) (int, error) {
	if number, seen := e.numbers[c]; seen {
		return number, nil
	}
	number := len(e.found)
	if number == maxConfigurations {
		return 0, fmt.Errorf("more than the limit of %d configurations; %w", maxConfigurations, errTooMany)
	}
	e.numbers[c] = number
	e.found = append(e.found, c)
	e.arrivals = append(e.arrivals, by)
	e.unaided = append(e.unaided, nil)
	for _, property := range e.properties {
		if property.kind == always && !property.holds(c.state, c.world) {
			return number, property.broken("false after these steps")
		}
	}
	return number, nil
}

func (e *explorer[S, E, G, F, W]) wayTo(number int) []Step[S, E, G, F] {
	var steps []Step[S, E, G, F]
	for ; number != 0; number = e.arrivals[number].from {
		steps = append(steps, e.arrivals[number].step)
	}
	slices.Reverse(steps)
	return steps
}

// stepsAlong finds again the steps of a walk, since the graph keeps only where each move leads.
func (e *explorer[S, E, G, F, W]) stepsAlong(walk []int) ([]Step[S, E, G, F], error) {
	var steps []Step[S, E, G, F]
	for i, to := range walk[1:] {
		at := e.found[walk[i]]
		for _, in := range at.world.Next(at.state) {
			step, next, _ := e.take(at, in)
			if !in.Outside && next == e.found[to] {
				steps = append(steps, step)
				break
			}
		}
		if len(steps) == i {
			return nil, errors.New("the world answered differently when it was asked again")
		}
	}
	return steps, nil
}
