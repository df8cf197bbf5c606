package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/states"
)

// Columns are as wide as these at most. A longer name or event only pushes its own line along.
const (
	maxNameWidth = 30
	eventWidth   = len("self_probe [enabled]")
	stateWidth   = len("connecting")
)

func (a *app) watchCommand() *cobra.Command {
	var debugAddr string
	var all bool
	cmd := &cobra.Command{
		Use:   "watch",
		Short: "Supervise the servers, and print what happens to them",
		Long: `Supervise the servers until Ctrl-C, printing each change of state and each failure.
Edits to the config file are applied as they are saved.`,
		Example: `  mcpkeep watch --debug-addr :7070
  mcpkeep watch --json | jq 'select(.to == "parked")'`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.watch(cmd.Context(), debugAddr, all) },
	}
	debugFlag(cmd, &debugAddr)
	cmd.Flags().BoolVar(&all, "all", false, "print routine transitions too, such as keepalives, as --json always does")
	return cmd
}

func (a *app) watch(ctx context.Context, debugAddr string, all bool) error {
	cfg, err := a.loadConfig()
	if err != nil {
		return err
	}
	width := 0
	for name := range cfg.Servers {
		width = max(width, min(len(name), maxNameWidth))
	}
	opts := a.options()
	opts.OnTransition = func(t mcpkeep.Transition) {
		if all || a.json || isNews(t) {
			a.printTransition(t, t.At.Format("15:04:05.000"), width)
		}
	}
	if len(cfg.Servers) == 0 {
		a.errs.line(cell(cfg.Path) + " has no servers yet")
	}
	untilInterrupted := func(*mcpkeep.Supervisor) error {
		<-ctx.Done()
		return nil
	}
	return a.superviseLive(ctx, live{name: "watch", config: cfg, options: opts, debugAddr: debugAddr}, untilInterrupted)
}

// isNews is false for a transition in which nothing failed and the state stayed the same, whatever its event.
// A lazy server's start is news all the same, since it would not be heard of otherwise.
func isNews(t mcpkeep.Transition) bool {
	return t.From != t.To || t.Error != "" || t.Event == states.Start || t.Missed > 0
}

func (a *app) printTransition(t mcpkeep.Transition, when string, nameWidth int) {
	if a.json {
		_ = printJSON(a.out, t, "") // a Transition always encodes
		return
	}
	if t.Missed > 0 {
		a.errs.line(fmt.Sprintf("(%d transitions were missed)", t.Missed))
	}
	event := string(t.Event)
	if t.Guard != "" {
		event += " [" + string(t.Guard) + "]"
	}
	var notes []string
	if !t.NextAttempt.IsZero() {
		notes = append(notes, "next dial in "+t.NextAttempt.Sub(t.At).Round(10*time.Millisecond).String())
	}
	if why := cmp.Or(t.Error, t.Cause); why != "" {
		notes = append(notes, block(why)) // last, since an error may end in a command to paste
	}
	line := fmt.Sprintf("%s  %-*s  %-*s -> %s  %s", a.out.paint(dim, when), nameWidth, cell(t.Server),
		eventWidth, event, a.out.state(t.To, stateWidth), strings.Join(notes, "; "))
	a.out.line(strings.TrimRight(line, " "))
}
