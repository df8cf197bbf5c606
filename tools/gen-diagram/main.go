// Command gen-diagram draws the lifecycle table into docs/diagrams, and gives the debug page its
// copy of the overview. It also writes the config schema. Run it from the repository's root. SVG needs Graphviz's dot.
package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/machines/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
)

func overview() fsm.View[states.State] {
	const serving, waiting, trouble, off = "#dafbe1", "#ddf4ff", "#fff8c5", "#eaeef2"
	return fsm.View[states.State]{
		HideLoops: true, LegendFrom: len(states.Spec().States) - 1,
		Path: []states.State{states.Dormant, states.Connecting, states.Connected, states.Proven},
		Notes: map[states.State]string{
			states.Dormant: "wakes on a call", states.Connecting: "one dial", states.Connected: "serving, not yet proven",
			states.Proven: "serving; budget refilled", states.Degraded: "backing off", states.Suspect: "one auth grace",
			states.Parked: "tools withdrawn; probed", states.Stopped: "final",
		},
		Colors: map[states.State]string{
			states.Dormant: off, states.Connecting: waiting, states.Connected: serving, states.Proven: "#aceebb",
			states.Degraded: trouble, states.Suspect: trouble, states.Parked: "#ffebe9", states.Stopped: off,
		},
	}
}

// texts returns the outputs that need no Graphviz, by path.
func texts() map[string]string {
	table, full := lifecycle.NewTable(), overview()
	full.Effects, full.HideLoops = true, false
	return map[string]string{
		"docs/diagrams/overview.dot": table.DOT(overview()), "docs/diagrams/overview.mmd": table.Mermaid(overview()),
		"docs/diagrams/full.dot": table.DOT(full), "docs/diagrams/full.mmd": table.Mermaid(full),
		"docs/diagrams/table.md": "# The lifecycle table\n\nGenerated from `states/table.go` by `make generate`. The first row that matches wins.\n\n" +
			table.Markdown(),
		"docs/config.schema.json": string(config.Schema()),
	}
}

// drawings maps each SVG to the DOT file that it is drawn from.
func drawings() map[string]string {
	return map[string]string{
		"docs/diagrams/overview.svg": "docs/diagrams/overview.dot", "docs/diagrams/full.svg": "docs/diagrams/full.dot",
		"debugpage/assets/lifecycle.svg": "docs/diagrams/overview.dot",
	}
}

// stamp ties an SVG to its source, since its bytes differ between versions of Graphviz.
func stamp(dot string) string { return "<!-- drawn from " + statefile.Digest(dot) + " -->\n" }

func run() error {
	outputs := texts()
	for path, source := range drawings() {
		dot := exec.CommandContext(context.Background(), "dot", "-Tsvg")
		dot.Stdin, dot.Stderr = strings.NewReader(outputs[source]), os.Stderr
		svg, err := dot.Output()
		if err != nil {
			return fmt.Errorf("running Graphviz's dot: %w", err)
		}
		outputs[path] = string(svg) + stamp(outputs[source])
	}
	for path, text := range outputs {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "gen-diagram:", err)
		os.Exit(1)
	}
}
