package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep/conformance"
)

func (a *app) replayCommand() *cobra.Command {
	var dot bool
	cmd := &cobra.Command{
		Use:   "replay TRACE",
		Short: "Check a trace against the lifecycle table",
		Long: `Check a trace, from the status page or Supervisor.Trace, against the lifecycle table.
TRACE may be - for stdin.`,
		Example: "  mcpkeep replay github.trace\n  mcpkeep replay --dot github.trace | dot -Tsvg > path.svg",
		Args:    takes(1, 1),
		RunE:    func(_ *cobra.Command, args []string) error { return a.replay(args[0], dot) },
	}
	cmd.Flags().BoolVar(&dot, "dot", false, "draw the path taken, for Graphviz")
	return cmd
}

func (a *app) replay(path string, dot bool) (err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return err
		}
		defer file.Close()
	}
	trace, err := conformance.Parse(file)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	report := struct {
		OK    bool   `json:"ok"`
		Steps int    `json:"steps"`
		Error string `json:"error,omitempty"`
	}{OK: true, Steps: len(trace.Steps)}
	if err = conformance.Replay(trace, conformance.Reference()); err != nil {
		report.OK, report.Error, err = false, err.Error(), failure{fmt.Errorf("%s: %w", path, err)}
	}
	switch {
	case dot:
		a.out.line(strings.TrimSpace(conformance.DOT(trace)))
	case a.json:
		return cmp.Or(printJSON(a.out, report, "  "), err)
	case report.OK:
		a.out.line(fmt.Sprintf("ok: %d steps agree with the table", report.Steps))
	}
	return err
}
