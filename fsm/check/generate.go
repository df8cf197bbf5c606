package check

import (
	"math"
	"slices"
)

// longTrace is the length past which a generated trace is not extended, so that a person can still read it.
const longTrace = 32

// Traces generates a small set of traces, each of them a run that the world allows. Together they fire each
// row, and each declared no-op, on every state and event on which the world can reach it. So they catch each of
// the [Mutants] that any run in this world can catch. The same model always gives the same traces.
// It returns nil if the exploration failed.
func (r Report[S, E, G, F]) Traces() []*Trace[S, E, G, F] {
	if r.explored == nil {
		return nil
	}
	var traces []*Trace[S, E, G, F]
	for _, walk := range r.explored.tours() {
		traces = append(traces, r.explored.trace(walk))
	}
	return traces
}

// tours returns walks that have every firing on them. Each goes to the nearest one that is still missing, and on
// from there for as long as it can.
func (a *atlas[S, E, G, F]) tours() (walks [][]uint32) {
	uses := make([]int, len(a.firings))
	count := func(walk []uint32, by int) {
		for _, label := range walk {
			uses[a.moves[label].firing] += by
		}
	}
	isMissing := func(label uint32) bool { return uses[a.moves[label].firing] == 0 }
	w := a.walker()
	for {
		var walk []uint32
		for at, limit := uint32(0), math.MaxInt; ; limit = longTrace - len(walk) {
			next := w.walk(at, limit, func(edge) bool { return true }, func(e edge) bool { return isMissing(e.label) })
			if next == nil {
				break
			}
			count(labels(next), 1)
			walk, at = append(walk, labels(next)...), next[len(next)-1].node
		}
		if walk == nil {
			break
		}
		walks = append(walks, walk)
	}
	// A later walk may have passed all that an earlier one was for.
	return slices.DeleteFunc(walks, func(walk []uint32) bool {
		count(walk, -1)
		needed := slices.ContainsFunc(walk, isMissing)
		if needed {
			count(walk, 1)
		}
		return !needed
	})
}
