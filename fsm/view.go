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
	// LegendFrom draws each row that starts in at least this many states only once, from a dashed box
	// that names those states. Zero draws every row from each of its states.
	LegendFrom int
	// Path is a walk through the states that is drawn prominently, from the top down.
	Path []S
	// Notes holds a line to show under a state's name.
	Notes map[S]string
	// Colors holds a state's fill, as #rrggbb.
	Colors map[S]string
	// GuardNotes and EffectNotes say what guards and effects mean, by name. The legend lists those
	// that the diagram shows.
	GuardNotes, EffectNotes map[string]string
}

// A diagram is what a view shows of a table, in no particular notation.
type diagram struct {
	// sets holds the names of the boxes that stand for several states, such as "any state".
	sets            []string
	members         map[string][]string // of each set
	edges           []edge
	guards, effects []string // those that are shown
}

// An edge gathers the rows between two boxes.
type edge struct {
	from, to  string
	labels    []label
	prominent bool
}

// A label is what an edge shows of one row.
type label struct {
	events  []string
	guard   string
	effects []string
}

func (t *Table[S, E, G, F]) diagram(view View[S]) diagram {
	d := diagram{members: map[string][]string{}}
	for _, row := range t.spec.Rows {
		shown := label{events: texts(row.On), guard: string(row.Guard)}
		if view.Effects {
			shown.effects = texts(row.Do)
		}
		isWide := view.isWide(row.From)
		if isWide && (row.To != "" || !view.HideLoops) {
			set := setPrefix + t.describeStates(row.From)
			if d.members[set] == nil {
				d.sets = append(d.sets, set)
			}
			d.members[set] = texts(row.From)
			d.add(edge{from: set, to: string(row.destination(S(set)))}, shown)
		}
		for _, from := range row.From {
			to := row.destination(from)
			prominent := view.walks(from, to)
			hiddenLoop := to == from && view.HideLoops
			keepsPathWhole := prominent && !t.hasNarrowRow(view, from, to)
			if !hiddenLoop && (!isWide || keepsPathWhole) {
				d.add(edge{from: string(from), to: string(to), prominent: prominent}, shown)
			}
		}
	}
	d.guards, d.effects = inOrderOf(t.spec.Guards, d.guards), inOrderOf(t.spec.Effects, d.effects)
	return d
}

func (v View[S]) isWide(from []S) bool { return v.LegendFrom > 0 && len(from) >= max(v.LegendFrom, 2) }

func (t *Table[S, E, G, F]) hasNarrowRow(view View[S], from, to S) bool {
	return slices.ContainsFunc(t.spec.Rows, func(row Row[S, E, G, F]) bool {
		return !view.isWide(row.From) && slices.Contains(row.From, from) && row.destination(from) == to
	})
}

func inOrderOf[N ~string](declared []N, names []string) []string {
	return slices.DeleteFunc(texts(declared), func(name string) bool { return !slices.Contains(names, name) })
}

// setPrefix keeps the name of a set of states apart from every state's, which has no slash.
const setPrefix = "/in "

func (d *diagram) add(e edge, shown label) {
	i := slices.IndexFunc(d.edges, func(other edge) bool { return other.from == e.from && other.to == e.to })
	if i < 0 {
		i = len(d.edges)
		d.edges = append(d.edges, e)
	}
	d.edges[i].labels = append(d.edges[i].labels, shown)
	d.guards = append(d.guards, shown.guard)
	d.effects = append(d.effects, shown.effects...)
}

func (v View[S]) walks(from, to S) bool {
	for i := 1; i < len(v.Path); i++ {
		if v.Path[i-1] == from && v.Path[i] == to {
			return true
		}
	}
	return false
}

func (l label) String() string {
	text := strings.Join(l.events, ", ")
	if l.guard != "" {
		text += " [" + l.guard + "]"
	}
	if len(l.effects) > 0 {
		text += " / " + strings.Join(l.effects, " ")
	}
	return text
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

func texts[N ~string](names []N) []string {
	all := make([]string, len(names))
	for i, name := range names {
		all[i] = string(name)
	}
	return all
}

func join[N ~string](names []N, separator string) string {
	return strings.Join(texts(names), separator)
}
