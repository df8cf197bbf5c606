package fsm

import (
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"
)

// DOT draws the table for Graphviz. Transitions that stay in their state are listed inside it.
// In SVG output, each state's node has the id "state-NAME".
// Like the other renderers it is deterministic, but its exact text may change between releases.
func (t *Table[S, E, G, F]) DOT(view View[S]) string {
	edges, legend := t.layout(view)
	var b strings.Builder
	b.WriteString("digraph machine {\n")
	b.WriteString("  graph [fontname=\"Helvetica\", fontsize=12, nodesep=0.3, ranksep=0.45, pad=0.2];\n")
	b.WriteString("  node [fontname=\"Helvetica\", fontsize=14, shape=box, style=\"rounded,filled\", color=\"#57606a\", margin=\"0.2,0.1\"];\n")
	b.WriteString("  edge [fontname=\"Helvetica\", fontsize=11, color=\"#8c959f\", fontcolor=\"#424a53\", arrowsize=0.8];\n")
	b.WriteString("  \"/start\" [shape=point, width=0.12, fillcolor=\"#24292f\", group=path];\n")
	for _, state := range t.spec.States {
		label := "<b>" + html.EscapeString(string(state)) + "</b>"
		if note := view.Notes[state]; note != "" {
			label += `<br/><font point-size="10">` + html.EscapeString(note) + "</font>"
		}
		if i := slices.IndexFunc(edges, func(e edge[S]) bool { return e.from == state && e.to == state }); i >= 0 {
			label += `<br/><font point-size="10" color="#424a53"> <br/>`
			for _, loop := range edges[i].labels {
				label += html.EscapeString(loop) + `<br align="left"/>`
			}
			label, edges = label+"</font>", slices.Delete(edges, i, i+1)
		}
		group := ""
		if slices.Contains(view.Path, state) {
			group = ", group=path"
		}
		fmt.Fprintf(&b, "  %s [id=%s, label=<%s>, fillcolor=%s%s];\n",
			dotQuote(state), dotQuote("state-"+state), label, dotQuote(cmp.Or(view.Colors[state], "#f6f8fa")), group)
	}
	fmt.Fprintf(&b, "  \"/start\" -> %s;\n", dotQuote(t.spec.Initial))
	for _, e := range edges {
		style := ""
		if e.prominent {
			style = `, penwidth=2.6, color="#1a7f37", fontcolor="#116329", fontsize=12, weight=20`
		}
		fmt.Fprintf(&b, "  %s -> %s [label=%s%s];\n", dotQuote(e.from), dotQuote(e.to), dotLines(narrow(e.labels)), style)
	}
	if len(legend) > 0 {
		fmt.Fprintf(&b, "  labelloc=b; labeljust=l; label=%s;\n", dotLines(append([]string{""}, legend...)))
	}
	b.WriteString("}\n")
	return b.String()
}

// narrow gives effects a line of their own, since wide labels spread a graph.
func narrow(labels []string) (lines []string) {
	for _, label := range labels {
		if trigger, effects, found := strings.Cut(label, " / "); found {
			lines = append(lines, trigger, "  / "+effects)
		} else {
			lines = append(lines, label)
		}
	}
	return lines
}

func dotEscape(text string) string {
	return strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", " ").Replace(text)
}

func dotQuote[N ~string](name N) string { return `"` + dotEscape(string(name)) + `"` }

func dotLines(lines []string) string {
	var b strings.Builder
	for _, line := range lines {
		b.WriteString(" " + dotEscape(line) + ` \l`)
	}
	return `"` + b.String() + `"`
}

// Mermaid draws the table as a Mermaid state diagram. It does not use View.Path or View.Colors.
func (t *Table[S, E, G, F]) Mermaid(view View[S]) string {
	edges, legend := t.layout(view)
	escape := strings.NewReplacer(`"`, "#quot;", "#", "#35;", ":", "#58;", ";", "#59;", "<", "#lt;", ">", "#gt;", "\n", " ").Replace
	id := func(state S) string { return fmt.Sprintf("s%d", slices.Index(t.spec.States, state)) }
	var b strings.Builder
	b.WriteString("stateDiagram-v2\n")
	for _, state := range t.spec.States {
		fmt.Fprintf(&b, "  state \"%s\" as %s\n", escape(string(state)), id(state))
		if note := view.Notes[state]; note != "" {
			fmt.Fprintf(&b, "  %s: %s\n", id(state), escape(note))
		}
	}
	fmt.Fprintf(&b, "  [*] --> %s\n", id(t.spec.Initial))
	for _, e := range edges {
		for i, label := range e.labels {
			e.labels[i] = escape(label)
		}
		fmt.Fprintf(&b, "  %s --> %s: %s\n", id(e.from), id(e.to), strings.Join(e.labels, "<br>"))
	}
	if len(legend) > 0 {
		fmt.Fprintf(&b, "  note left of %s\n", id(t.spec.Initial))
		for _, line := range legend {
			fmt.Fprintf(&b, "    %s\n", escape(line))
		}
		b.WriteString("  end note\n")
	}
	return b.String()
}

// Markdown writes the rows, and then the declared no-ops, as Markdown tables.
func (t *Table[S, E, G, F]) Markdown() string {
	var b strings.Builder
	line := func(cells ...string) {
		for _, cell := range cells {
			b.WriteString("| " + strings.NewReplacer("|", `\|`, "\n", " ").Replace(html.EscapeString(cell)) + " ")
		}
		b.WriteString("|\n")
	}
	line("#", "From", "Event", "Guard", "To", "Effects")
	b.WriteString("|---|---|---|---|---|---|\n")
	for i, row := range t.spec.Rows {
		line(fmt.Sprint(i+1), t.describeStates(row.From), join(row.On, ", "), string(row.Guard),
			string(row.destination("(stays)")), join(row.Do, ", "))
	}
	if len(t.spec.NoOps) > 0 {
		b.WriteString("\n| In | These events do nothing |\n|---|---|\n")
		for _, noOp := range t.spec.NoOps {
			line(t.describeStates(noOp.From), join(noOp.On, ", "))
		}
	}
	return b.String()
}
