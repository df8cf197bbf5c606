package fsm

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// legend explains the notation, and each guard and effect that is shown and has a note.
func (d diagram) legend(arrows []arrow, guardNotes, effectNotes map[string]string) string {
	var b strings.Builder
	entry := func(color, term, meaning string) {
		if strings.TrimSpace(meaning) == "" {
			return
		}
		lines := wrap(strings.Fields(html.EscapeString(meaning)), legendWidth)
		fmt.Fprintf(&b, "\n    "+`<tr><td align="right" valign="top">%s</td>`, colored(color, term))
		fmt.Fprintf(&b, `<td width="6"></td><td align="left" balign="left">%s</td><td width="24"></td></tr>`,
			strings.Join(lines, "<br/>"))
	}
	entry(textColor, "event", "What happened. It sits on its arrow, or inside a state that it does not leave.")
	if slices.ContainsFunc(d.edges, func(e edge) bool { return e.prominent }) {
		entry(pathColor, "thick arrow", "The path to follow first.")
	}
	if slices.ContainsFunc(arrows, func(a arrow) bool { return a.returns && !a.prominent }) {
		entry(returnColor, "blue arrow", "Leads back up, to an earlier state.")
	}
	if len(d.sets) > 0 {
		entry(textColor, "dashed box", "Stands for each of the states that it names.")
	}
	if len(d.guards) > 0 {
		entry(guardColor, "[guard]", "A condition that must hold. Of an event's rows in the table, the first that "+
			"matches wins, so the event with no guard means \"otherwise\".")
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
