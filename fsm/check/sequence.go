package check

import (
	"fmt"
	"strings"
	"unicode"
)

// Mermaid draws a system's trace as a Mermaid sequence diagram. Each step is an arrow to its machine, from the
// sender or the world, at the moment when the machine takes the event. A note says what it made of it.
// It is an error if the trace names a machine that the system lacks.
func (s System) Mermaid(trace *Trace[string, string, string, string]) (string, error) {
	n, err := s.network()
	if err != nil {
		return "", err
	}
	var b strings.Builder
	b.WriteString("sequenceDiagram\n  autonumber\n  actor world\n")
	for i, m := range n.members {
		fmt.Fprintf(&b, "  participant m%d as %s\n", i, mermaidText(m.name))
	}
	cycle := min(trace.Cycle, len(trace.Steps))
	for i, step := range trace.Steps {
		to, err := n.find(step.Machine)
		arrow := "world->>"
		if step.Sender != "" && err == nil {
			var from int
			from, err = n.find(step.Sender)
			arrow = fmt.Sprintf("m%d-)", from)
		}
		if err != nil {
			return "", fmt.Errorf("step %d: %w", i+1, err)
		}
		if i == len(trace.Steps)-cycle {
			b.WriteString("  loop for ever\n")
		}
		input := strings.Join(append([]string{step.Event}, step.Facts...), " ")
		fmt.Fprintf(&b, "  %sm%d: %s\n  Note over m%d: %s\n", arrow, to, mermaidText(input), to, mermaidOutcome(step))
	}
	if cycle > 0 {
		b.WriteString("  end\n")
	}
	return b.String(), nil
}

func mermaidOutcome(step systemStep) string {
	switch {
	case step.Ignored:
		return "ignored"
	case len(step.Effects) == 0:
		return mermaidText(step.To)
	}
	return mermaidText(step.To) + "<br>do " + mermaidText(strings.Join(step.Effects, ", "))
}

// mermaidText writes as an entity whatever Mermaid might read as syntax.
func mermaidText(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" _,.", r) {
			b.WriteRune(r)
		} else {
			fmt.Fprintf(&b, "#%d;", r)
		}
	}
	return b.String()
}
