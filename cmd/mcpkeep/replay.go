package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep/conformance"
	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/states/calls"
	"github.com/mcpkeep/mcpkeep/states/challenges"
	"github.com/mcpkeep/mcpkeep/states/handshakes"
	"github.com/mcpkeep/mcpkeep/states/heldcalls"
	"github.com/mcpkeep/mcpkeep/states/listings"
	"github.com/mcpkeep/mcpkeep/states/sessions"
)

const maxTraceBytes = 16 << 20

func (a *app) replayCommand() *cobra.Command {
	var dot bool
	cmd := &cobra.Command{
		Use:   "replay TRACE",
		Short: "Check a trace against its machine's table",
		Long: `Check a trace against its machine's table: a server's lifecycle, from the status page or Supervisor.Trace,
or an fsm-trace of any of mcpkeep's machines, which the names in it identify. TRACE may be - for stdin.`,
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
	var played replayed
	text, err := textfile.Read(file, maxTraceBytes)
	if err == nil {
		played, err = replayText(text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	report := struct {
		OK      bool   `json:"ok"`
		Machine string `json:"machine"`
		Steps   int    `json:"steps"`
		Error   string `json:"error,omitempty"`
	}{OK: true, Machine: played.machine, Steps: played.steps}
	if played.mismatch != nil {
		report.OK, report.Error, err = false, played.mismatch.Error(), failure{fmt.Errorf("%s: %w", path, played.mismatch)}
	}
	switch {
	case dot:
		picture, drawErr := played.draw()
		if drawErr != nil {
			return fmt.Errorf("%s: %w", path, drawErr)
		}
		a.out.line(strings.TrimSpace(picture))
	case a.json:
		return cmp.Or(printJSON(a.out, report, "  "), err)
	case report.OK:
		a.out.line(fmt.Sprintf("ok: %d steps agree with the table of the %s", report.Steps, report.Machine))
	}
	return err
}

// replayed is what a table has made of a trace in its names.
type replayed struct {
	machine  string
	steps    int
	mismatch error
	draw     func() (string, error)
}

// replayText tells the two formats apart by their first word.
func replayText(text []byte) (replayed, error) {
	var header []string
	_ = textfile.EachLine(bytes.NewReader(text), maxTraceBytes, func(_ int, line string) error {
		header = strings.Fields(line)
		return errors.New("the first line is enough")
	})
	switch {
	case len(header) > 1 && header[0] == "fsm-trace" && header[1] == "2":
		return replayed{}, errors.New("this is the trace of several machines, which only their own check.System can replay")
	case len(header) > 0 && header[0] == "fsm-trace":
		return replayOnItsTable(text)
	}
	trace, err := conformance.Parse(bytes.NewReader(text))
	if err != nil {
		return replayed{}, err
	}
	draw := func() (string, error) { return conformance.DOT(trace), nil }
	return replayed{"lifecycle", len(trace.Steps), conformance.Replay(trace, conformance.Reference()), draw}, nil
}

// replayOnItsTable finds the table whose names a trace is in. If there are several, one that agrees with it wins.
// If there is none, the error is that of the table that got furthest.
func replayOnItsTable(text []byte) (best replayed, err error) {
	furthest := 0
	for _, try := range []func([]byte) (replayed, error){
		replayer("lifecycle", lifecycle.NewTable()), replayer("handshake", handshakes.Table), replayer("call", calls.Table),
		replayer("listing", listings.Table), replayer("session", sessions.Table), replayer("held call", heldcalls.Table),
		replayer("challenge", challenges.Table),
	} {
		played, parseErr := try(text)
		switch {
		case parseErr == nil && played.mismatch == nil:
			return played, nil
		case parseErr == nil && best.machine == "":
			best = played
		case parseErr != nil:
			line := 0
			_, _ = fmt.Sscanf(parseErr.Error(), "line %d:", &line) // each of Parse's errors begins so
			if line > furthest || err == nil {
				furthest, err = line, fmt.Errorf("no table of mcpkeep's reads this trace; for the %s, %w", played.machine, parseErr)
			}
		}
	}
	if best.machine != "" {
		return best, nil
	}
	return best, err
}

func replayer[S, E, G, F ~string](machine string, table *fsm.Table[S, E, G, F]) func([]byte) (replayed, error) {
	return func(text []byte) (replayed, error) {
		trace, err := check.Parse(table, bytes.NewReader(text))
		if err != nil {
			return replayed{machine: machine}, err
		}
		draw := func() (string, error) { return check.DOT(table, fsm.View[S]{HideLoops: true, LegendFrom: 5}, trace) }
		return replayed{machine, len(trace.Steps), check.Replay(table, trace), draw}, nil
	}
}
