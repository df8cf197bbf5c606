package fsm

import (
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"
)

const (
	arrowColor  = "#6e7781"
	returnColor = "#0969da"
	pathColor   = "#1a7f37"
	guardColor  = "#8250df"
	effectColor = "#953800"
	noteColor   = "#424a53"

	// Widths in characters. Wide labels spread a graph until its text is too small to read.
	labelWidth  = 22
	stateWidth  = 30
	legendWidth = 105
)

// The background is opaque, so that the drawing reads the same on a dark page.
const dotDefaults = `digraph machine {
  graph [fontname="Helvetica,Arial,sans-serif", fontsize=11, bgcolor="white", nodesep=0.3, ranksep=0.3, pad=0.2,
    mclimit=10, labelloc=b];
  node [fontname="Helvetica,Arial,sans-serif", fontsize=12, shape=box, style="rounded,filled", color="#24292f",
    fillcolor="white", margin="0.14,0.08", width=0, height=0];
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
		text := `<font point-size="16"><b>` + html.EscapeString(string(state)) + "</b></font><br/>"
		for _, line := range wrap(strings.Fields(view.Notes[state]), stateWidth) {
			text += `<font point-size="11">` + colored(noteColor, line) + "</font><br/>"
		}
		group := ""
		if slices.Contains(view.Path, state) {
			group = ", group=path"
		}
		fmt.Fprintf(&b, "  %s [id=%s, label=<%s>, fillcolor=%s%s];\n", dotQuote(state), dotQuote("state-"+state),
			d.withLoops(string(state), text), dotQuote(cmp.Or(view.Colors[state], "#eaeef2")), group)
	}
	for _, set := range d.sets {
		text := ""
		for _, line := range wrap(strings.Fields(strings.TrimPrefix(set, setPrefix)), labelWidth) {
			text += "<i>" + html.EscapeString(line) + "</i><br/>"
		}
		fmt.Fprintf(&b, "  %s [label=<%s>, style=\"rounded,dashed\"];\n", dotQuote(set), d.withLoops(set, text))
	}
	fmt.Fprintf(&b, "  \"/start\" -> %s [weight=20];\n", dotQuote(t.spec.Initial))
	for i, a := range d.arrows(string(t.spec.Initial)) {
		a.write(&b, dotQuote(fmt.Sprintf("/%d", i+1)))
	}
	fmt.Fprintf(&b, "  label=<%s>;\n}\n", d.legend(view.GuardNotes, view.EffectNotes))
	return b.String()
}

// withLoops puts, under a box's title, the transitions that stay in it.
func (d diagram) withLoops(box, title string) string {
	for _, e := range d.edges {
		if e.from == box && e.to == box {
			return `<table border="0" cellspacing="0" cellpadding="2"><tr><td>` + title + `</td></tr><hr/>` +
				`<tr><td align="left" balign="left">` + labelText(e.labels, stateWidth+10) + "</td></tr></table>"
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
		a := arrow{[]string{e.from}, e.to, labelText(e.labels, labelWidth), e.prominent, returning[i]}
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
					returning[i] = onWalk[e.to]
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
	fmt.Fprintf(b, "  %s [label=<%s>, style=filled, color=\"%s60\", margin=\"0.06,0.04\"%s];\n", node, a.text, color, group)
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

// labelText writes each label as lines of about width characters.
func labelText(labels []label, width int) string {
	var lines []string
	for _, l := range labels {
		lines = append(lines, l.lines(width)...)
	}
	return strings.Join(lines, "<br/>") + "<br/>"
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
	add("#1f2328", events...)
	if l.guard != "" {
		add(guardColor, "["+l.guard+"]")
	}
	if len(l.effects) > 0 {
		add(effectColor, append([]string{"/ " + l.effects[0]}, l.effects[1:]...)...)
	}
	return lines
}

// legend explains the notation, and each guard and effect that is shown and has a note.
func (d diagram) legend(guardNotes, effectNotes map[string]string) string {
	var b strings.Builder
	entry := func(color, term, meaning string) {
		if strings.TrimSpace(meaning) == "" {
			return
		}
		lines := wrap(strings.Fields(html.EscapeString(meaning)), legendWidth)
		fmt.Fprintf(&b, "\n    <tr><td align=\"right\" valign=\"top\">%s</td>", colored(color, term))
		fmt.Fprintf(&b, `<td width="6"></td><td align="left" balign="left">%s</td><td width="24"></td></tr>`,
			strings.Join(lines, "<br/>"))
	}
	entry("#1f2328", "event", "What happened. It sits on its arrow, or inside a state that it does not leave.")
	if slices.ContainsFunc(d.edges, func(e edge) bool { return e.prominent }) {
		entry(pathColor, "thick arrow", "The path to follow first.")
	}
	entry(returnColor, "blue arrow", "Leads back up, to an earlier state.")
	if len(d.guards) > 0 {
		entry(guardColor, "[guard]", "A condition that must hold. The same event with no guard means \"otherwise\".")
	}
	if len(d.effects) > 0 {
		entry(effectColor, "/ effects", "The work that is then done, in order.")
	}
	const gap = `<tr><td colspan="4" height="6"></td></tr>`
	b.WriteString(gap)
	for _, guard := range d.guards {
		entry(guardColor, "["+guard+"]", guardNotes[guard])
	}
	b.WriteString(gap)
	for _, effect := range d.effects {
		entry(effectColor, effect, effectNotes[effect])
	}
	return `<table border="0" cellspacing="0" cellpadding="1">` + gap + gap + "<hr/>" + gap + b.String() + "</table>"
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
