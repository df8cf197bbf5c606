package conformance

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/states"
)

// DOT draws, for Graphviz, the path that a trace takes: each transition with the numbers of the
// steps that took it, and the last state filled in.
func DOT(t *Trace) string {
	type hop struct {
		from, to states.State
		label    string
	}
	spec := states.Spec()
	at := cmp.Or(t.From, &Checkpoint{State: spec.Initial}).State
	path := fsm.Spec[states.State, string, string, string]{Initial: at, States: []states.State{at}}
	var hops []hop
	steps := map[hop][]int{}
	for i, step := range t.Steps {
		if step.Outcome.Ignored {
			continue
		}
		h := hop{at, step.Outcome.State, string(step.Input.Event)}
		if step.Outcome.Guard != "" {
			h.label += " [" + string(step.Outcome.Guard) + "]"
		}
		if steps[h] = append(steps[h], i+1); len(steps[h]) == 1 {
			hops = append(hops, h)
		}
		if at = h.to; !slices.Contains(path.States, at) {
			path.States = append(path.States, at)
		}
	}
	for _, h := range hops {
		const shown = 4
		label := fmt.Sprint(steps[h][0])
		for _, number := range steps[h][1:min(len(steps[h]), shown)] {
			label += fmt.Sprintf(", %d", number)
		}
		if len(steps[h]) > shown {
			label += fmt.Sprintf(", … (%d times)", len(steps[h]))
		}
		label += ": " + h.label
		path.Events = append(path.Events, label)
		path.Rows = append(path.Rows, fsm.Row[states.State, string, string, string]{From: []states.State{h.from}, On: []string{label}, To: h.to})
	}
	table, err := fsm.Build(path)
	if err != nil { // a Trace that Parse did not make may hold any name
		return fmt.Sprintf("digraph { label=%q }\n", err)
	}
	return table.DOT(fsm.View[states.State]{Colors: map[states.State]string{at: "#b6e3ff"}})
}
