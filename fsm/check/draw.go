package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/mcpkeep/mcpkeep/fsm"
)

// DOT draws a table for Graphviz, with a trace's path on it in place of view.Path. Each transition that
// was taken has the numbers of its steps, and the last state is filled in blue. A step is drawn as the
// trace tells it, even if the table disagrees. It is an error if the trace has a name that the table lacks.
func DOT[S, E, G, F ~string](table *fsm.Table[S, E, G, F], view fsm.View[S], trace *Trace[S, E, G, F]) (string, error) {
	// The picture is that of another table, in which each transition taken has an event of its own.
	spec := table.Spec()
	spec.Initial = cmp.Or(trace.From, spec.Initial)
	view.Path = []S{spec.Initial}
	var hops []hop[S, E, G]
	numbers, effects := map[hop[S, E, G]][]int{}, map[hop[S, E, G]][]F{}
	at := spec.Initial
	for i, step := range trace.Steps {
		if step.Ignored {
			continue
		}
		h := hop[S, E, G]{at, step.Event, step.Guard, step.To}
		if numbers[h] == nil {
			hops = append(hops, h)
		}
		numbers[h] = append(numbers[h], i+1)
		effects[h] = step.Effects
		at = step.To
		view.Path = append(view.Path, at)
	}
	spec.Rows, spec.NoOps = rowsNotTaken(spec.Rows, hops, view), nil
	for _, h := range hops {
		numbered := E(listNumbers(numbers[h]) + ": " + string(h.event))
		spec.Events = append(spec.Events, numbered)
		spec.Rows = append(spec.Rows,
			fsm.Row[S, E, G, F]{From: []S{h.from}, On: []E{numbered}, Guard: h.guard, To: h.to, Do: effects[h]})
	}
	marked, err := fsm.Build(spec)
	if err != nil {
		return "", err
	}
	colors := map[S]string{}
	maps.Copy(colors, view.Colors)
	colors[at] = "#80ccff"
	view.Colors, view.HideLoops = colors, false
	return marked.DOT(view), nil
}

// A hop is a transition that a trace took.
type hop[S, E, G ~string] struct {
	from  S
	event E
	guard G
	to    S
}

// rowsNotTaken returns what the view shows of rows, less the hops.
func rowsNotTaken[S, E, G, F ~string](
	rows []fsm.Row[S, E, G, F], hops []hop[S, E, G], view fsm.View[S],
) []fsm.Row[S, E, G, F] {
	var rest []fsm.Row[S, E, G, F]
	for _, row := range rows {
		if row.To == "" && view.HideLoops {
			continue
		}
		if view.LegendFrom > 0 && len(row.From) >= max(view.LegendFrom, 2) {
			rest = append(rest, row)
			continue
		}
		for _, from := range row.From {
			to := cmp.Or(row.To, from)
			part := row
			part.From = []S{from}
			part.On = slices.DeleteFunc(slices.Clone(row.On), func(event E) bool {
				return slices.Contains(hops, hop[S, E, G]{from, event, row.Guard, to})
			})
			hidden := to == from && view.HideLoops
			if len(part.On) > 0 && !hidden {
				rest = append(rest, part)
			}
		}
	}
	return rest
}

func listNumbers(numbers []int) string {
	const shown = 4
	var parts []string
	for _, number := range numbers[:min(len(numbers), shown)] {
		parts = append(parts, strconv.Itoa(number))
	}
	if len(numbers) > shown {
		parts = append(parts, fmt.Sprintf("… (%d times)", len(numbers)))
	}
	return strings.Join(parts, ", ")
}
