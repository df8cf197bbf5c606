package fsm

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// Mermaid draws the table as a Mermaid state diagram. It has no legend, and does not use View.Path or
// View.Colors.
func (t *Table[S, E, G, F]) Mermaid(view View[S]) string {
	d := t.diagram(view)
	escape := strings.NewReplacer(
		`"`, "#quot;", "#", "#35;", ":", "#58;", ";", "#59;", "<", "#lt;", ">", "#gt;", "\n", " ",
	).Replace
	boxes := append(texts(t.spec.States), d.sets...)
	id := func(box string) string { return fmt.Sprintf("s%d", slices.Index(boxes, box)) }
	var b strings.Builder
	b.WriteString("stateDiagram-v2\n")
	for _, box := range boxes {
		fmt.Fprintf(&b, "  state \"%s\" as %s\n", escape(strings.TrimPrefix(box, setPrefix)), id(box))
		if note := view.Notes[S(box)]; note != "" {
			fmt.Fprintf(&b, "  %s: %s\n", id(box), escape(note))
		}
	}
	fmt.Fprintf(&b, "  [*] --> %s\n", id(string(t.spec.Initial)))
	for _, e := range d.edges {
		var lines []string
		for _, shown := range e.labels {
			lines = append(lines, escape(shown.String()))
		}
		fmt.Fprintf(&b, "  %s --> %s: %s\n", id(e.from), id(e.to), strings.Join(lines, "<br>"))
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
