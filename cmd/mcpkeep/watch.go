package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep"
)

func (a *app) watchCommand() *cobra.Command {
	var debugAddr string
	cmd := &cobra.Command{
		Use:   "watch",
		Short: "Supervise the servers, and print each transition",
		Long:  "Supervise the servers until Ctrl-C, printing each transition. Edits to the config file are applied as they are saved.",
		Example: `  mcpkeep watch --debug-addr :7070
  mcpkeep watch --json | jq 'select(.to == "parked")'`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.watch(cmd.Context(), debugAddr) },
	}
	debugFlag(cmd, &debugAddr)
	return cmd
}

func (a *app) watch(ctx context.Context, debugAddr string) error {
	cfg, err := a.loadConfig()
	if err != nil {
		return err
	}
	width := 0
	for name := range cfg.Servers {
		width = max(width, len(name))
	}
	opts := a.options()
	opts.OnTransition = func(t mcpkeep.Transition) { a.printTransition(t, t.At.Format("15:04:05.000"), width) }
	return a.superviseLive(ctx, live{config: cfg, options: opts, debugAddr: debugAddr}, func(*mcpkeep.Supervisor) error {
		<-ctx.Done()
		return nil
	})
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
	if t.Cause != "" {
		notes = append(notes, block(cmp.Or(t.Error, t.Cause)))
	}
	if !t.NextAttempt.IsZero() {
		notes = append(notes, "next dial in "+t.NextAttempt.Sub(t.At).Round(10*time.Millisecond).String())
	}
	a.out.line(strings.TrimRight(fmt.Sprintf("%s  %-*s  %-20s -> %s  %s",
		a.out.paint(dim, when), nameWidth, cell(t.Server), event, a.out.state(t.To, len("connecting")), strings.Join(notes, "; ")), " "))
}
