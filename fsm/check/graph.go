package check

import "slices"

// A graph has a node for each configuration, numbered breadth first from 0, and an edge for each move.
type graph struct {
	// The edges that leave node n are edges[starts[n]:starts[n+1]].
	starts []uint32
	edges  []edge
	// arrivals holds, for each node, the last edge of a shortest way to it, pointing back.
	arrivals []edge
}

type edge struct{ node, label uint32 }

func (g *graph) len() int { return len(g.arrivals) }

func (g *graph) bytes() int { return 4*len(g.starts) + 8*len(g.edges) + 8*len(g.arrivals) }

func (g *graph) from(node uint32) []edge { return g.edges[g.starts[node]:g.starts[node+1]] }

// wayTo returns the labels along a shortest way from node 0.
func (g *graph) wayTo(node int) (walk []uint32) {
	for ; node != 0; node = int(g.arrivals[node].node) {
		walk = append(walk, g.arrivals[node].label)
	}
	slices.Reverse(walk)
	return walk
}

// components finds the strongly connected components of the edges that are kept, by Tarjan's method without
// recursion. It returns each node's, numbered from 1. A component is visited after all that it leads to.
func (g *graph) components(keep func(edge) bool, visit func(nodes, component []uint32)) []uint32 {
	type frame struct{ node, nextEdge, low uint32 }
	var (
		component = make([]uint32, g.len())
		place     = make([]uint32, g.len()) // on the stack, from 1
		stack     []uint32
		calls     []frame
		count     uint32
	)
	enter := func(node uint32) {
		stack = append(stack, node)
		place[node] = uint32(len(stack))
		calls = append(calls, frame{node, g.starts[node], place[node]})
	}
	leave := func(done frame) {
		calls = calls[:len(calls)-1]
		if done.low < place[done.node] {
			caller := &calls[len(calls)-1]
			caller.low = min(caller.low, done.low)
			return
		}
		count++
		nodes := stack[done.low-1:]
		for _, node := range nodes {
			component[node] = count
		}
		visit(nodes, component)
		stack = stack[:done.low-1]
	}
	for root := range uint32(g.len()) {
		if place[root] == 0 {
			enter(root)
		}
		for len(calls) > 0 {
			top := &calls[len(calls)-1]
			if top.nextEdge == g.starts[top.node+1] {
				leave(*top)
				continue
			}
			next := g.edges[top.nextEdge]
			top.nextEdge++
			switch {
			case !keep(next) || component[next.node] != 0:
			case place[next.node] == 0:
				enter(next.node)
			default:
				top.low = min(top.low, place[next.node])
			}
		}
	}
	return component
}

// A walker finds shortest walks, and keeps its memory from one to the next.
type walker struct {
	*graph
	cameBy []edge
	seenIn []uint32 // the search that last saw each node
	search uint32
	// work counts the edges looked at.
	work int
}

func (g *graph) walker() *walker {
	return &walker{graph: g, cameBy: make([]edge, g.len()), seenIn: make([]uint32, g.len())}
}

// walk returns a shortest walk of kept edges whose last is wanted, or nil if none has at most limit edges.
func (w *walker) walk(start uint32, limit int, keep, wanted func(edge) bool) []edge {
	w.search++
	w.seenIn[start] = w.search
	for frontier := []uint32{start}; len(frontier) > 0 && limit > 0; limit-- {
		var next []uint32
		for _, node := range frontier {
			for _, each := range w.from(node) {
				w.work++
				switch {
				case !keep(each):
				case wanted(each):
					return append(w.wayBack(start, node), each)
				case w.seenIn[each.node] != w.search:
					w.seenIn[each.node], w.cameBy[each.node] = w.search, edge{node, each.label}
					next = append(next, each.node)
				}
			}
		}
		frontier = next
	}
	return nil
}

func (w *walker) wayBack(start, node uint32) (walk []edge) {
	for ; node != start; node = w.cameBy[node].node {
		walk = append(walk, edge{node, w.cameBy[node].label})
	}
	slices.Reverse(walk)
	return walk
}

func labels(walk []edge) (all []uint32) {
	for _, each := range walk {
		all = append(all, each.label)
	}
	return all
}
