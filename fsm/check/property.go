package check

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// Property is a claim to prove. [Always], [CanReach], [Ends] and [Eventually] make one. S is a table's
// type of states for [Explore], and [States] for [ExploreSystem].
type Property[S, W any] struct {
	kind  kind
	name  string
	holds func(S, W) bool
}

type kind int

const (
	always kind = iota + 1
	canReach
	ends
	eventually
)

// Always claims that holds is true of every configuration. A claim about a step belongs in the
// world's After.
func Always[S, W any](name string, holds func(S, W) bool) Property[S, W] {
	return Property[S, W]{always, name, holds}
}

// CanReach claims that from every configuration there is a way to a goal, with no outside input.
// The counterexample leads to a configuration from which there is none.
func CanReach[S, W any](name string, goal func(S, W) bool) Property[S, W] {
	return Property[S, W]{canReach, name, goal}
}

// Ends claims that from every configuration, every way with no outside input comes to a final one.
// The counterexample leads to a configuration where nothing can happen, or once round a cycle.
// An ignored event that can come again and again is a cycle too, unless it is marked Outside.
func Ends[S, W any](name string, final func(S, W) bool) Property[S, W] {
	return Property[S, W]{ends, name, final}
}

// Eventually claims that from every configuration, every fair run comes to a goal. In a fair run, an event
// that stays possible happens in the end, with one set of facts or another. Outside inputs are owed nothing:
// they may never come, or keep coming for ever. This is known as weak fairness.
//
// The counterexample leads to a configuration where only outside inputs can happen, or is a lasso: a
// shortest way to a fair cycle that has no goal on it, and one lap.
func Eventually[S, W any](name string, goal func(S, W) bool) Property[S, W] {
	return Property[S, W]{eventually, name, goal}
}

// checkWhole checks a property that needs the finished graph.
func (a *atlas[S, E, G, F]) checkWhole(k kind, goals []bool) *failure {
	switch k {
	case canReach:
		return a.checkCanReach(goals)
	case ends:
		return a.checkEnds(goals)
	default:
		return a.checkEventually(goals)
	}
}

func (a *atlas[S, E, G, F]) unaided(e edge) bool { return !a.moves[e.label].outside }

func (a *atlas[S, E, G, F]) checkCanReach(goals []bool) *failure {
	leads := slices.Clone(goals)
	leadsOn := func(e edge) bool { return a.unaided(e) && leads[e.node] }
	a.components(a.unaided, func(nodes, _ []uint32) {
		found := slices.ContainsFunc(nodes, func(node uint32) bool {
			return leads[node] || slices.ContainsFunc(a.from(node), leadsOn)
		})
		for _, node := range nodes {
			leads[node] = found
		}
	})
	if cutOff := slices.Index(leads, false); cutOff >= 0 {
		return &failure{err: errors.New("out of reach after these steps"), walk: a.wayTo(cutOff)}
	}
	return nil
}

// stuck returns the nearest configuration that is no goal, and where nothing happens unaided.
func (a *atlas[S, E, G, F]) stuck(goals []bool) *failure {
	for node, isGoal := range goals {
		if !isGoal && !slices.ContainsFunc(a.from(uint32(node)), a.unaided) {
			return &failure{err: errors.New("stuck after these steps"), walk: a.wayTo(node)}
		}
	}
	return nil
}

func (a *atlas[S, E, G, F]) lasso(entry uint32, lap []edge) *failure {
	return &failure{
		err:  fmt.Errorf("the last %d of these steps can repeat for ever", len(lap)),
		walk: append(a.wayTo(int(entry)), labels(lap)...), cycle: len(lap),
	}
}

// maxShortening is how many edges are looked at for a shorter cycle, once one is known. The search for the
// very shortest is quadratic.
const maxShortening = 1 << 25

func (a *atlas[S, E, G, F]) checkEnds(final []bool) *failure {
	failed := a.stuck(final)
	goesOn := func(e edge) bool { return a.unaided(e) && !final[e.node] }
	component := a.components(goesOn, func(_, _ []uint32) {})
	depths, w := make([]uint32, a.len()), a.walker()
	for node := range uint32(a.len()) {
		if node > 0 {
			depths[node] = depths[a.arrivals[node].node] + 1
		}
		limit := math.MaxInt
		if failed != nil {
			if limit = len(failed.walk) - int(depths[node]) - 1; limit <= 0 || w.work > maxShortening {
				break
			}
		}
		within := func(e edge) bool { return component[e.node] == component[node] && goesOn(e) }
		if lap := w.walk(node, limit, within, func(e edge) bool { return e.node == node }); lap != nil {
			failed = a.lasso(node, lap)
		}
	}
	return failed
}
