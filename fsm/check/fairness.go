package check

import (
	"math"
	"slices"
)

// checkEventually looks for a fair cycle with no goal on it. A component has one exactly when its grand
// tour is fair: each duty is either done inside it, or not possible at one of its nodes.
func (a *atlas[S, E, G, F]) checkEventually(goals []bool) *failure {
	const none = math.MaxUint32
	entry := uint32(none)
	component := a.components(func(e edge) bool { return !goals[e.node] }, func(nodes, component []uint32) {
		if nearest := slices.Min(nodes); nearest < entry && !goals[nearest] && a.isFair(nodes, component) {
			entry = nearest
		}
	})
	stuck := a.stuck(goals)
	if entry == none || stuck != nil && len(stuck.walk) <= len(a.wayTo(int(entry))) {
		return stuck
	}
	return a.lasso(entry, a.fairLap(entry, component))
}

// dutiesAt lists what is possible at a node, and is not from outside.
func (a *atlas[S, E, G, F]) dutiesAt(node uint32) (duties []uint32) {
	for _, e := range a.from(node) {
		if a.unaided(e) {
			duties = append(duties, a.moves[e.label].duty)
		}
	}
	return duties
}

// settles reports whether an edge does a duty, or leads to where it is no longer possible.
func (a *atlas[S, E, G, F]) settles(e edge, duty uint32) bool {
	does := func(e edge) bool { return a.unaided(e) && a.moves[e.label].duty == duty }
	return does(e) || !slices.ContainsFunc(a.from(e.node), does)
}

func (a *atlas[S, E, G, F]) isFair(nodes, component []uint32) bool {
	var owed []uint32
	cyclic := false
	for _, node := range nodes {
		for _, e := range a.from(node) {
			if component[e.node] != component[node] {
				continue
			}
			if !cyclic {
				cyclic, owed = true, a.dutiesAt(node)
			}
			if owed = slices.DeleteFunc(owed, func(duty uint32) bool { return a.settles(e, duty) }); len(owed) == 0 {
				return true
			}
		}
	}
	return false
}

// fairLap goes round a fair component, each time to the nearest edge that settles a duty, and then home.
func (a *atlas[S, E, G, F]) fairLap(entry uint32, component []uint32) (lap []edge) {
	w, at, owed := a.walker(), entry, a.dutiesAt(entry)
	within := func(e edge) bool { return component[e.node] == component[entry] }
	for len(owed) > 0 {
		lap = append(lap, w.walk(at, math.MaxInt, within, func(e edge) bool {
			return slices.ContainsFunc(owed, func(duty uint32) bool { return a.settles(e, duty) })
		})...)
		last := lap[len(lap)-1]
		at, owed = last.node, slices.DeleteFunc(owed, func(duty uint32) bool { return a.settles(last, duty) })
	}
	if at != entry {
		lap = append(lap, w.walk(at, math.MaxInt, within, func(e edge) bool { return e.node == entry })...)
	}
	return lap
}
