package conformance

import (
	"fmt"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
)

// DOT draws, for Graphviz, the lifecycle with the path that a trace takes: each transition with the
// numbers of the steps that took it, and the last state filled in.
func DOT(t *Trace) string {
	view := fsm.View[states.State]{HideLoops: true, LegendFrom: 5}
	dot, err := check.DOT(lifecycle.NewTable(), view, asKitTrace(t))
	if err != nil { // a Trace that Parse did not make may hold any name
		return fmt.Sprintf("digraph { label=%q }\n", err)
	}
	return dot
}
