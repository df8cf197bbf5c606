package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
	"github.com/mcpkeep/mcpkeep/internal/control/fleet"
	"github.com/mcpkeep/mcpkeep/states"
)

func (a *app) restartCommand() *cobra.Command {
	var pid int
	var all bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "restart SERVER",
		Short: "Restart or wake a running gateway's server",
		Long: `Restart a server of a running gateway, or wake one that is parked or idle, and wait for the result.
Its client stays connected, and its calls under way fail. SERVER@INSTANCE restarts one instance alone.

Exit status: 0 it is serving, 1 it is not, 2 the name fits several gateways, 3 it fits none.`,
		Example:           "  mcpkeep restart files\n  mcpkeep restart files --gateway 4211",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeName(nil),
		RunE: func(cmd *cobra.Command, names []string) error {
			if timeout <= 0 {
				return fmt.Errorf("--timeout must be above zero, and is %s", timeout)
			}
			gateways, err := a.gateways(cmd.Context(), pid, answerWait)
			if err != nil {
				return err
			}
			name, err := resolve(names[0], labelsIn(gateways))
			if err != nil {
				return err
			}
			targets, err := a.toRestart(gateways, name, all)
			if err != nil {
				return err
			}
			return a.restart(cmd.Context(), targets, name, timeout)
		},
	}
	a.gatewayFlag(cmd, &pid)
	cmd.Flags().BoolVar(&all, "all", false, "restart it in every gateway that has it")
	cmd.Flags().DurationVar(&timeout, "timeout", 5*time.Minute, "the longest `time` to wait for the result")
	return cmd
}

// toRestart returns the gateways that have the server, each with only its rows.
func (a *app) toRestart(gateways []fleet.Gateway, name string, all bool) (targets []fleet.Gateway, _ error) {
	var choices []fleet.Row
	for _, g := range gateways {
		if g.Servers = rowsCalled(g, name); len(g.Servers) > 0 {
			targets = append(targets, g)
			choices = append(choices, g.Servers[0])
		}
	}
	for _, g := range gateways {
		if g.Error != "" || g.Waiting && len(targets) == 0 {
			a.errs.warn(cell(g.Title() + ": " + g.Notes()[0]))
		}
	}
	switch {
	case len(targets) == 0:
		return nil, noSuch("no running gateway has a server", name, labelsIn(gateways))
	case len(targets) > 1 && !all:
		return nil, fmt.Errorf("%d gateways have a server %q; add --all, or one of:%s", len(targets), name, gatewayChoices(choices))
	}
	return targets, nil
}

func (a *app) restart(ctx context.Context, targets []fleet.Gateway, name string, timeout time.Duration) (result error) {
	f, err := a.fleet()
	if err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	outcomes := make([][]fleet.Row, len(targets))
	var restarting sync.WaitGroup
	for i, g := range targets {
		restarting.Go(func() { outcomes[i] = restartIn(limited, f, g, name) })
	}
	restarting.Wait()
	if err := ctx.Err(); err != nil {
		return err
	}
	var views []serverView
	for _, row := range slices.Concat(outcomes...) {
		isUp := row.Error == "" && (row.State.Serving() || row.State == states.Dormant)
		if views = append(views, serverView{row, isUp}); !isUp {
			result = failure{}
		}
	}
	if a.json {
		return cmp.Or(printJSON(a.out, views, "  "), result)
	}
	for _, view := range views {
		a.printRestart(view)
	}
	return result
}

// restartIn restarts the server in one gateway. If the request fails, it returns the server's first row with that error.
func restartIn(ctx context.Context, f fleet.Fleet, g fleet.Gateway, name string) []fleet.Row {
	first := g.Servers[0]
	rows, err := f.Restart(ctx, g.ID, name)
	switch {
	case err == nil:
		return rows
	case ctx.Err() != nil:
		first.Error = "it has neither connected nor failed within --timeout; the restart goes on"
	default:
		first.Error = err.Error()
	}
	if first.State != states.Stopped { // what was known of it is out of date
		first.Cause, first.Fix, first.PID, first.NextAttempt = "", "", 0, time.Time{}
	}
	return []fleet.Row{first}
}

func (a *app) printRestart(view serverView) {
	name := a.out.paint(bold, pins.Visible(view.Label()))
	if !view.OK {
		a.out.line(fmt.Sprintf("%s%s: not serving, %s", a.out.paint(red, "FAIL  "), name, whose(view.Row)))
		a.printTrouble(view.Row, time.Now())
		return
	}
	facts := counted(view.Tools, "tool")
	if view.PID != 0 {
		facts += fmt.Sprintf(", pid %d", view.PID)
	}
	a.out.line(fmt.Sprintf("%s%s: restarted %s; %s", a.out.paint(green, "ok    "), name, whose(view.Row), facts))
}
