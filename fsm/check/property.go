package check

import (
	"fmt"
	"math"
	"slices"
)

// Property is a claim for [Explore] to prove. [Always], [CanReach] and [Ends] make one.
type Property[S ~string, W any] struct {
	kind  kind
	name  string
	holds func(S, W) bool
}

type kind int

const (
	always kind = iota + 1
	canReach
	ends
)

// Always claims that holds is true of every configuration. A claim about a step belongs in the
// world's After.
func Always[S ~string, W any](name string, holds func(S, W) bool) Property[S, W] {
	return Property[S, W]{always, name, holds}
}

// CanReach claims that from every configuration there is a way to a goal, with no outside input.
// The counterexample leads to a configuration from which there is none.
func CanReach[S ~string, W any](name string, goal func(S, W) bool) Property[S, W] {
	return Property[S, W]{canReach, name, goal}
}

// Ends claims that from every configuration, every way with no outside input comes to a final one.
// The counterexample leads to a configuration where nothing can happen, or once round a cycle.
// An ignored event that can come again and again is a cycle too, unless it is marked Outside.
func Ends[S ~string, W any](name string, final func(S, W) bool) Property[S, W] {
	return Property[S, W]{ends, name, final}
}

func (p Property[S, W]) broken(how string) error { return fmt.Errorf("%s: %s", p.name, how) }

// checkWhole checks a property that needs the finished graph.
func (e *explorer[S, E, G, F, W]) checkWhole(p Property[S, W]) ([]Step[S, E, G, F], error) {
	if p.kind == always {
		return nil, nil
	}
	goals := make([]bool, len(e.found))
	for number, c := range e.found {
		goals[number] = p.holds(c.state, c.world)
	}
	if p.kind == ends {
		return e.checkEnds(p, goals)
	}
	if cutOff := slices.Index(e.unaided.leadsTo(goals), false); cutOff >= 0 {
		return e.wayTo(cutOff), p.broken("out of reach after these steps")
	}
	return nil, nil
}

func (e *explorer[S, E, G, F, W]) checkEnds(p Property[S, W], final []bool) ([]Step[S, E, G, F], error) {
	moves := slices.Clone(e.unaided)
	var steps []Step[S, E, G, F]
	var failure error
	shortest := math.MaxInt
	for number := range moves {
		if final[number] {
			moves[number] = nil
		} else if len(moves[number]) == 0 && failure == nil {
			steps = e.wayTo(number)
			failure = p.broken("stuck after these steps")
			shortest = len(steps)
		}
	}
	leadsToCycle, followsCycle := moves.endless(), moves.reversed().endless()
	for number := range moves {
		if !leadsToCycle[number] || !followsCycle[number] {
			continue
		}
		cycle := moves.shortestCycle(number, shortest-e.arrivals[number].depth-1)
		if cycle == nil {
			continue
		}
		lap, err := e.stepsAlong(cycle)
		if err != nil {
			return nil, err
		}
		steps = append(e.wayTo(number), lap...)
		failure = p.broken(fmt.Sprintf("the last %d of these steps can repeat for ever", len(lap)))
		shortest = len(steps)
	}
	return steps, failure
}

// A graph lists, for each node, the nodes that it leads to.
type graph [][]int

func (g graph) reversed() graph {
	sources := make(graph, len(g))
	for from, targets := range g {
		for _, to := range targets {
			sources[to] = append(sources[to], from)
		}
	}
	return sources
}

// leadsTo says of each node whether it has a way to a goal.
func (g graph) leadsTo(goals []bool) []bool {
	sources := g.reversed()
	leads := slices.Clone(goals)
	var queue []int
	for node, isGoal := range goals {
		if isGoal {
			queue = append(queue, node)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, source := range sources[queue[0]] {
			if !leads[source] {
				leads[source] = true
				queue = append(queue, source)
			}
		}
	}
	return leads
}

// endless says of each node whether an endless walk begins there. It peels off the nodes with no
// way on, until only those that lead to a cycle are left.
func (g graph) endless() []bool {
	sources := g.reversed()
	waysOn := make([]int, len(g))
	left := slices.Repeat([]bool{true}, len(g))
	var queue []int
	for node, targets := range g {
		waysOn[node] = len(targets)
		if len(targets) == 0 {
			queue = append(queue, node)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		left[queue[0]] = false
		for _, source := range sources[queue[0]] {
			waysOn[source]--
			if waysOn[source] == 0 {
				queue = append(queue, source)
			}
		}
	}
	return left
}

// shortestCycle returns a walk of at most limit moves that begins and ends at start, or nil.
func (g graph) shortestCycle(start, limit int) []int {
	cameFrom := map[int]int{}
	frontier := []int{start}
	for moves := 1; moves <= limit && len(frontier) > 0; moves++ {
		var next []int
		for _, from := range frontier {
			for _, to := range g[from] {
				if _, seen := cameFrom[to]; !seen {
					cameFrom[to] = from
					next = append(next, to)
				}
			}
		}
		if _, closed := cameFrom[start]; closed {
			walk := []int{start}
			for range moves {
				walk = append(walk, cameFrom[walk[len(walk)-1]])
			}
			slices.Reverse(walk)
			return walk
		}
		frontier = next
	}
	return nil
}
