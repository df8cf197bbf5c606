package fsm

import (
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"
)

const (
	textColor   = "#1f2328"
	arrowColor  = "#6e7781"
	returnColor = "#0969da"
	pathColor   = "#1a7f37"
	guardColor  = "#8250df"
	effectColor = "#953800"
	noteColor   = "#424a53"

	// Widths in characters. Wide labels spread a graph until its text is too small to read.
	labelWidth  = 17
	loopWidth   = 36
	stateWidth  = 24
	legendWidth = 105
)

// The background is opaque, so that the drawing reads the same on a dark page.
const dotDefaults = `digraph machine {
  graph [fontname="Helvetica,Arial,sans-serif", fontsize=11, bgcolor="white", nodesep=0.2, ranksep=0.3, pad=0.2,
    mclimit=10, labelloc=b];
  node [fontname="Helvetica,Arial,sans-serif", fontsize=12, shape=box, style="rounded,filled", color="#24292f",
    fillcolor="white", margin="0.1,0.07", width=0, height=0];
  edge [arrowsize=0.8];
  "/start" [shape=point, width=0.12, height=0.12, fillcolor="#24292f", group=path];
`

// DOT draws the table for Graphviz, with a legend. Each label sits on its arrow, and arrows with the same
// label and destination join there. Transitions that stay in their state are listed inside it.
// In SVG output, each state's node has the id "state-NAME".
// Like the other renderers it is deterministic, but its exact text may change between releases.
func (t *Table[S, E, G, F]) DOT(view View[S]) string {
	d := t.diagram(view)
	var b strings.Builder
	b.WriteString(dotDefaults)
	for _, state := range t.spec.States {
		view.writeState(&b, d, state)
	}
	for _, set := range d.sets {
		view.writeSet(&b, d, set)
	}
	fmt.Fprintf(&b, "  \"/start\" -> %s [weight=20];\n", dotQuote(t.spec.Initial))
	arrows := d.arrows(string(t.spec.Initial))
	for i, a := range arrows {
		a.write(&b, dotQuote(fmt.Sprintf("/%d", i+1)))
	}
	fmt.Fprintf(&b, "  label=<%s>;\n}\n", d.legend(arrows, view.GuardNotes, view.EffectNotes))
	return b.String()
}

func (v View[S]) writeState(b *strings.Builder, d diagram, state S) {
	title := `<font point-size="16"><b>` + html.EscapeString(string(state)) + "</b></font><br/>"
	for _, line := range wrap(strings.Fields(v.Notes[state]), stateWidth) {
		title += `<font point-size="11">` + colored(noteColor, line) + "</font><br/>"
	}
	group := ""
	if slices.Contains(v.Path, state) {
		group = ", group=path"
	}
	// A busy state is made bigger, so that its arrows meet it at points that are well apart.
	var edges float64
	for _, e := range d.edges {
		if (e.from == string(state)) != (e.to == string(state)) {
			edges++
		}
	}
	fmt.Fprintf(b, "  %s [id=%s, label=<%s>, fillcolor=%s, width=%.2f, height=%.2f%s];\n",
		dotQuote(state), dotQuote("state-"+state), d.withLoops(string(state), title),
		dotQuote(cmp.Or(v.Colors[state], "#eaeef2")), 0.26*edges, 0.11*edges, group)
}

func (v View[S]) writeSet(b *strings.Builder, d diagram, set string) {
	title := ""
	for _, line := range wrap(strings.Fields(strings.TrimPrefix(set, setPrefix)), labelWidth) {
		title += "<i>" + html.EscapeString(line) + "</i><br/>"
	}
	fmt.Fprintf(b, "  %s [label=<%s>, style=\"rounded,dashed\"];\n", dotQuote(set), d.withLoops(set, title))
	// An unseen edge puts the box below the last of its states on the path.
	for _, state := range slices.Backward(v.Path) {
		if slices.Contains(d.members[set], string(state)) {
			fmt.Fprintf(b, "  %s -> %s [style=invis, weight=0, minlen=2];\n", dotQuote(state), dotQuote(set))
			return
		}
	}
}

// withLoops puts, under a box's title, the transitions that stay in it.
func (d diagram) withLoops(box, title string) string {
	for _, e := range d.edges {
		if e.from == box && e.to == box {
			var lines []string
			for _, l := range e.labels {
				lines = append(lines, strings.Join(l.lines(loopWidth), "<br/>&nbsp;&nbsp;&nbsp;"))
			}
			return `<table border="0" cellspacing="0" cellpadding="2"><tr><td>` + title + `</td></tr><hr/>` +
				`<tr><td align="left" balign="left">` + strings.Join(lines, "<br/>") + "</td></tr></table>"
		}
	}
	return title
}

// An arrow is one or more edges that share a label and a destination. Its label is a node, since
// Graphviz keeps nodes apart and leads lines to them, but only puts an edge's label somewhere nearby.
type arrow struct {
	from               []string
	to, text           string
	prominent, returns bool
}

func (d diagram) arrows(initial string) []arrow {
	returning := d.returning(initial)
	var arrows []arrow
	for i, e := range d.edges {
		if e.from == e.to {
			continue
		}
		a := arrow{[]string{e.from}, e.to, labelText(e.labels), e.prominent, returning[i]}
		twin := slices.IndexFunc(arrows, func(other arrow) bool {
			return other.to == a.to && other.text == a.text && other.returns == a.returns && !other.prominent
		})
		if twin < 0 || a.prominent {
			arrows = append(arrows, a)
		} else {
			arrows[twin].from = append(arrows[twin].from, e.from)
		}
	}
	return arrows
}

// returning says of each edge whether it closes a cycle, on a walk from initial that takes prominent
// edges first. Those are drawn upwards, and so all the others can point down.
func (d diagram) returning(initial string) []bool {
	returning := make([]bool, len(d.edges))
	visited, onWalk := map[string]bool{}, map[string]bool{}
	var visit func(box string)
	visit = func(box string) {
		if visited[box] {
			return
		}
		visited[box], onWalk[box] = true, true
		for _, prominent := range []bool{true, false} {
			for i, e := range d.edges {
				if e.from == box && e.prominent == prominent {
					returning[i] = onWalk[e.to] || slices.Contains(d.members[box], e.to)
					visit(e.to)
				}
			}
		}
		onWalk[box] = false
	}
	visit(initial)
	for _, e := range d.edges {
		visit(e.from)
	}
	return returning
}

func (a arrow) write(b *strings.Builder, node string) {
	color, line, group := arrowColor, "", ""
	switch {
	case a.prominent && a.returns:
		color, line = pathColor, ", penwidth=2.6"
	case a.prominent:
		color, line, group = pathColor, ", penwidth=2.6, weight=20", ", group=path"
	case a.returns:
		color = returnColor
	}
	fmt.Fprintf(b, "  %s [label=<%s>, style=filled, color=\"%s60\", margin=\"0.04,0.01\"%s];\n",
		node, a.text, color, group)
	link := func(from, to, direction string) {
		if a.returns {
			from, to = to, from
		}
		fmt.Fprintf(b, "  %s -> %s [dir=%s, color=%q%s];\n", from, to, direction, color, line)
	}
	for _, from := range a.from {
		link(dotQuote(from), node, "none")
	}
	if a.returns {
		link(node, dotQuote(a.to), "back")
	} else {
		link(node, dotQuote(a.to), "forward")
	}
}

// labelText rules off each row from the next, so that a guard plainly belongs to the events above it.
func labelText(labels []label) string {
	var rows []string
	for _, l := range labels {
		rows = append(rows, "<tr><td>"+strings.Join(l.lines(labelWidth), "<br/>")+"</td></tr>")
	}
	return `<table border="0" cellspacing="0" cellpadding="2" color="#d0d7de">` +
		strings.Join(rows, "<hr/>") + "</table>"
}

func (l label) lines(width int) []string {
	events := slices.Clone(l.events)
	for i := range len(events) - 1 {
		events[i] += ","
	}
	var lines []string
	used := 0
	add := func(color string, words ...string) {
		for _, line := range wrap(words, width) {
			if used > 0 && used+1+len(line) <= width {
				lines[len(lines)-1] += "&nbsp;" + colored(color, line)
				used += 1 + len(line)
			} else {
				lines = append(lines, colored(color, line))
				used = len(line)
			}
		}
	}
	add(textColor, events...)
	if l.guard != "" {
		add(guardColor, "["+l.guard+"]")
	}
	if len(l.effects) > 0 {
		add(effectColor, append([]string{"/ " + l.effects[0]}, l.effects[1:]...)...)
	}
	return lines
}

// wrap joins words into lines of at most width bytes. A longer word has a line to itself.
func wrap(words []string, width int) []string {
	var lines []string
	for _, word := range words {
		last := len(lines) - 1
		if last >= 0 && len(lines[last])+1+len(word) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}

func colored(color, text string) string {
	return `<font color="` + color + `">` + html.EscapeString(text) + "</font>"
}

func dotQuote[N ~string](name N) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", " ").Replace(string(name)) + `"`
}
