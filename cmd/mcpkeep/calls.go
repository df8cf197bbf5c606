package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
	"github.com/mcpkeep/mcpkeep/internal/control/calllog"
)

type callsFlags struct {
	tailFlags
	failed bool
}

func (a *app) callsCommand() *cobra.Command {
	var flags callsFlags
	cmd := &cobra.Command{
		Use:   "calls [SERVER]",
		Short: "List recent calls, even after their gateway has gone",
		Long: `List the calls that have gone through your gateways, oldest first, each with its true outcome.

Exit status: 0 success, 1 --failed found some, 3 there is no such server and no call to one.`,
		Example:           "  mcpkeep calls\n  mcpkeep calls -f --failed files",
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeName(calledServers),
		RunE:              func(cmd *cobra.Command, names []string) error { return a.calls(cmd.Context(), names, flags) },
	}
	flags.addTo(cmd, "calls", 50)
	cmd.Flags().BoolVar(&flags.failed, "failed", false, "only the calls that did not end well")
	a.gatewayFlag(cmd, &flags.pid)
	return cmd
}

// calledServers returns the servers of the latest calls.
func calledServers(stateDir string) (names []string) {
	const latest = 1000
	calls, _ := calllog.NewReader(stateDir).Next(latest, func(c calllog.Call) bool { return c.Server != "" }) // only a hint
	for _, call := range calls {
		names = append(names, call.Server)
	}
	return names
}

func (a *app) calls(ctx context.Context, names []string, flags callsFlags) error {
	f, err := a.fleet()
	if err != nil {
		return err
	}
	var name string
	if len(names) > 0 {
		if name, err = a.calledName(ctx, f.StateDir, names[0]); err != nil {
			return err
		}
	}
	wanted := func(c calllog.Call) bool {
		isNamed := len(names) == 0 || c.Server == name || c.Label() == name
		return isNamed && (!flags.failed || c.Failed()) && (flags.pid == 0 || c.Gateway == flags.pid)
	}
	log := calllog.NewReader(f.StateDir)
	calls, err := log.Next(flags.count, wanted)
	if err != nil {
		return err
	}
	if log.Newer > 0 {
		a.errs.warn("left out " + counted(log.Newer, "call") + " that a newer mcpkeep wrote")
	}
	var widths columns
	a.printCalls(calls, &widths)
	switch {
	case flags.follow:
		return follow(ctx, func() error {
			calls, err := log.Next(math.MaxInt, wanted)
			a.printCalls(calls, &widths)
			return err
		})
	case flags.count == 0:
	case len(calls) == 0 && flags.failed:
		a.errs.line("No failed calls are on record.")
	case len(calls) == 0:
		a.errs.line("No calls are on record.")
	case flags.failed:
		return failure{}
	}
	return nil
}

// calledName returns the running server that a person means, or else one that the log has.
func (a *app) calledName(ctx context.Context, stateDir, typed string) (string, error) {
	gateways, _ := a.gateways(ctx, 0, briefWait) // the log can be read though none is running
	running := labelsIn(gateways)
	if name, err := resolve(typed, running); err != nil || slices.Contains(running, name) {
		return name, err
	}
	seen := map[string]bool{}
	_, err := calllog.NewReader(stateDir).Next(1, func(c calllog.Call) bool {
		seen[c.Server], seen[c.Label()] = true, true
		return c.Server == typed || c.Label() == typed // which ends the search early
	})
	if err != nil {
		return "", err
	}
	delete(seen, "")
	logged := slices.Collect(maps.Keys(seen))
	if name, err := resolve(typed, logged); err != nil || seen[name] {
		return name, err
	}
	return "", noSuch("there are no calls to a server", typed, append(running, logged...))
}

// printCalls puts a heading before the first call that it ever prints.
func (a *app) printCalls(calls []calllog.Call, widths *columns) {
	if a.json {
		for _, call := range calls {
			_ = printJSON(a.out, call, "") // it came from JSON
		}
		return
	}
	isFirst := len(*widths) == 0 && len(calls) > 0
	for _, call := range calls {
		widths.fit(callCells(call)...)
	}
	if heading := []string{"WHEN", "CLIENT", "SERVER", "TOOL", "TOOK", "SENT", "GOT", "OUTCOME"}; isFirst {
		widths.fit(heading...)
		a.out.line(a.out.paint(dim, joinCells(widths.pad(heading...))))
	}
	for _, call := range calls {
		if call.Missed > 0 {
			a.errs.line("(" + counted(call.Missed, "call") + " could not be recorded here)")
		}
		cells := widths.pad(callCells(call)...)
		if last := len(cells) - 1; call.Failed() {
			cells[last] = a.out.paint(red, cells[last])
		}
		a.out.line(joinCells(cells))
		a.detail("params", call.Params)
		a.detail("result", call.Result)
	}
}

func callCells(c calllog.Call) []string {
	at, layout := c.At.Local(), time.TimeOnly
	if at.Format(time.DateOnly) != time.Now().Format(time.DateOnly) {
		layout = "Jan _2 " + layout
	}
	took := fmt.Sprintf("%.1f s", c.Seconds)
	if c.Seconds < 1 {
		took = fmt.Sprintf("%.0f ms", c.Seconds*1000)
	}
	name := func(text string) string { return cmp.Or(pins.Visible(text), "-") }
	return []string{
		at.Format(layout), name(c.Client), name(c.Label()), name(cmp.Or(c.Tool, c.Method)),
		took, byteSize(c.ParamsBytes), byteSize(c.ResultBytes), cell(outcomeOf(c)),
	}
}

func byteSize(bytes int) string {
	switch {
	case bytes < 1<<10:
		return fmt.Sprintf("%d B", bytes)
	case bytes < 1<<20:
		return fmt.Sprintf("%.1f KiB", float64(bytes)/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
}

func outcomeOf(c calllog.Call) string {
	text := string(c.Outcome)
	if c.Cause != "" && c.Cause != text {
		text += ": " + c.Cause
	}
	if c.Code != 0 {
		text += fmt.Sprintf(", code %d", c.Code)
	}
	if c.Outcome == mcpkeep.OutcomeUnknown {
		text += " (it may have run)"
	}
	return text
}
