package fsm

import (
	"slices"
	"strings"
)

// View says what a diagram shows. The zero View draws every transition, without effects.
type View[S ~string] struct {
	// Effects adds each transition's effects to its label.
	Effects bool
	// HideLoops leaves out the transitions that stay in their state.
	HideLoops bool
	// LegendFrom moves the rows that start in at least this many states from the graph to a
	// legend. Zero moves none.
	LegendFrom int
	// Path is a walk through the states that is drawn prominently.
	Path []S
	// Notes holds a line to show under a state's name.
	Notes map[S]string
	// Colors holds a state's fill, as #rrggbb.
	Colors map[S]string
}

// An edge gathers the rows between two states.
type edge[S ~string] struct {
	from, to  S
	labels    []string
	prominent bool
}

func (t *Table[S, E, G, F]) layout(view View[S]) (edges []edge[S], legend []string) {
	for _, row := range t.spec.Rows {
		label := row.label(view.Effects)
		if view.LegendFrom > 0 && len(row.From) >= view.LegendFrom {
			legend = append(legend, t.describeStates(row.From)+": "+label+" → "+string(row.destination("same state")))
			continue
		}
		for _, from := range row.From {
			to := row.destination(from)
			if view.HideLoops && to == from {
				continue
			}
			i := slices.IndexFunc(edges, func(e edge[S]) bool { return e.from == from && e.to == to })
			if i < 0 {
				i = len(edges)
				edges = append(edges, edge[S]{from: from, to: to, prominent: view.walks(from, to)})
			}
			edges[i].labels = append(edges[i].labels, label)
		}
	}
	return edges, legend
}

func (v View[S]) walks(from, to S) bool {
	for i := 1; i < len(v.Path); i++ {
		if v.Path[i-1] == from && v.Path[i] == to {
			return true
		}
	}
	return false
}

func (r Row[S, E, G, F]) label(withEffects bool) string {
	label := join(r.On, ", ")
	if r.Guard != "" {
		label += " [" + string(r.Guard) + "]"
	}
	if withEffects && len(r.Do) > 0 {
		label += " / " + join(r.Do, " ")
	}
	return label
}

// describeStates names a set of states, by its complement where that is much shorter.
func (t *Table[S, E, G, F]) describeStates(set []S) string {
	rest := slices.DeleteFunc(slices.Clone(t.spec.States), func(s S) bool { return slices.Contains(set, s) })
	switch {
	case len(set) > 2 && len(rest) == 0:
		return "any state"
	case len(set) > 2 && len(rest) == 1:
		return "any state but " + string(rest[0])
	}
	return join(set, ", ")
}

func join[N ~string](names []N, separator string) string {
	parts := make([]string, len(names))
	for i, name := range names {
		parts[i] = string(name)
	}
	return strings.Join(parts, separator)
}
