package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/advice"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/wrap"
	"github.com/mcpkeep/mcpkeep/states"
)

type diagnosis struct {
	mcpkeep.Status
	OK      bool    `json:"ok"`
	Seconds float64 `json:"seconds"`
	Fix     string  `json:"fix,omitempty"`
}

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor [SERVER...]",
		Short: "Say why a server does not work",
		Long: `Dial each server once, in parallel, and report the step that failed, why, and what to try.
It also names each deviation from the protocol that was tolerated, which another client may not do.`,
		Example:           "  mcpkeep doctor\n  mcpkeep doctor -c ~/.cursor/mcp.json github",
		ValidArgsFunction: a.completeServers,
		RunE: func(cmd *cobra.Command, names []string) error {
			cfg, err := a.loadConfig(names...)
			if err != nil {
				return err
			}
			return a.doctor(cmd.Context(), cfg)
		},
	}
}

func (a *app) doctor(ctx context.Context, cfg *config.Config) error {
	dials := &dialTimer{to: a.errs, began: map[string]time.Time{}, took: map[string]time.Duration{}}
	opts := a.options()
	opts.OnTransition = dials.observe
	_, statuses, _ := mcpkeep.Probe(ctx, unwrapped(cfg), opts) // the statuses hold its errors
	if err := ctx.Err(); err != nil {
		return err
	}
	var result error
	diagnoses := make([]diagnosis, len(statuses))
	for i, status := range statuses {
		d := diagnosis{Status: status, OK: status.Error == "", Seconds: dials.took[status.Server].Seconds()}
		switch {
		case !d.OK:
			why := advice.Failure{Cause: d.Cause, Error: d.Error, Step: d.Step, Transport: d.Transport}
			d.Fix, result = advice.For(why, new(cfg.Servers[d.Server])), failure{}
		case len(d.Withheld) > 0:
			d.Fix = a.withheldAdvice(d.Server)
		}
		diagnoses[i] = d
	}
	if a.json {
		return cmp.Or(printJSON(a.out, diagnoses, "  "), result)
	}
	for _, d := range diagnoses {
		a.printDiagnosis(d)
	}
	if len(diagnoses) == 0 {
		a.errs.line(cell(cfg.Path) + " has no servers")
	}
	return result
}

// unwrapped gives each wrapped entry its own command again. A gateway in between would answer from its record,
// and hide why the server fails.
func unwrapped(cfg *config.Config) *config.Config {
	for name, entry := range cfg.Servers {
		cfg.Servers[name] = wrap.Inner(entry)
	}
	return cfg
}

// A dialTimer tells of each dial as it goes, and times it without its wait for a turn.
// Only the supervisor's hook touches it until Probe has returned.
type dialTimer struct {
	to    *console
	began map[string]time.Time
	took  map[string]time.Duration
}

func (d *dialTimer) observe(t mcpkeep.Transition) {
	say := func(news string) { d.to.line(d.to.paint(dim, cell(t.Server)+": "+news)) }
	wasDialling, isDialling := t.From == states.Connecting, t.To == states.Connecting
	switch {
	case t.Event == states.Crowded:
		say(fault.Queued + " until fewer children are starting")
	case t.Event == states.SlotFree:
		d.began[t.Server] = t.At
	case isDialling && !wasDialling:
		d.began[t.Server] = t.At
		say("dialling")
	case wasDialling && !isDialling:
		d.took[t.Server] = t.At.Sub(d.began[t.Server]).Round(time.Millisecond)
		say(fmt.Sprintf("%s after %s", cmp.Or(t.Cause, "connected"), d.took[t.Server]))
	}
}

func (a *app) printDiagnosis(d diagnosis) {
	a.out.line(a.verdict(d))
	if !d.OK {
		message, _ := fault.CutStderr(d.Error)
		message, stdout, _ := strings.Cut(message, "; stdout: ")
		a.detail("error", message)
		if d.ExitCode != nil {
			a.detail("exit code", strconv.Itoa(*d.ExitCode))
		}
		a.detail("stdout", stdout)
		a.detail("stderr", d.Stderr)
	}
	a.detail("withheld", strings.Join(d.Withheld, ", "))
	a.detail("fix", d.Fix)
	a.detail("dropped", d.Dropped...)
	a.detail("warning", d.Warnings...)
	a.detail("tolerated", d.Tolerated...)
	if d.SkippedLines > 0 {
		a.detail("tolerated", "output that is not JSON-RPC ("+counted(d.SkippedLines, "line")+"); logs belong on stderr")
	}
}

func (a *app) verdict(d diagnosis) string {
	name := a.out.paint(bold, cell(d.Server))
	switch {
	case d.Cause == fault.Disabled:
		return a.out.paint(dim, "off   ") + name + ": disabled"
	case !d.OK:
		return fmt.Sprintf("%s%s: failed at %s (%s); %.2fs",
			a.out.paint(red, "FAIL  "), name, cmp.Or(d.Step, "serving"), d.Cause, d.Seconds)
	}
	tools := counted(d.Tools, "tool")
	if len(d.Dropped) > 0 {
		tools += fmt.Sprintf(", %d dropped", len(d.Dropped))
	}
	if len(d.Withheld) > 0 {
		tools += fmt.Sprintf(", %d withheld", len(d.Withheld))
	}
	return fmt.Sprintf("%s%s: %s; %s, protocol %s; %.2fs",
		a.out.paint(green, "ok    "), name, tools, d.Transport, cell(d.Protocol), d.Seconds)
}
