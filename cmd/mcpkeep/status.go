package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
	"github.com/mcpkeep/mcpkeep/internal/control/fleet"
	"github.com/mcpkeep/mcpkeep/internal/dial"
	"github.com/mcpkeep/mcpkeep/states"
)

func (a *app) statusCommand() *cobra.Command {
	var debugAddr string
	var pid int
	cmd := &cobra.Command{
		Use:   "status [SERVER]",
		Short: "Show the servers of every running gateway",
		Long: `Show each server of every run, serve and watch of yours that is running, with trouble first.
It starts nothing, and reads no config.

Exit status: 0 all is well, 1 a server is failing, an edit was refused or a gateway does not answer,
3 no gateway is running or none has that server.`,
		Example:           "  mcpkeep status\n  mcpkeep status --debug-addr :7070",
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeName(nil),
		RunE: func(cmd *cobra.Command, names []string) error {
			switch {
			case debugAddr == "":
				return a.status(cmd.Context(), names, pid)
			case len(names) > 0 || pid != 0 || a.json:
				return errors.New("--debug-addr shows every server, and so goes with no name, --gateway or --json")
			}
			return a.serveAll(cmd.Context(), debugAddr)
		},
	}
	debugFlag(cmd, &debugAddr)
	a.gatewayFlag(cmd, &pid)
	return cmd
}

func (a *app) serveAll(ctx context.Context, addr string) error {
	f, err := a.fleet()
	if err != nil {
		return err
	}
	page, err := a.listenForPage(ctx, addr)
	if err != nil {
		return err
	}
	page.serve(ctx, f.Page())
	return nil
}

// An overview has the servers apart from their gateways, since trouble comes first wherever it is.
type overview struct {
	Servers  []serverView    `json:"servers"`
	Gateways []fleet.Gateway `json:"gateways"`
}

type serverView struct {
	fleet.Row
	OK bool `json:"ok"`
}

func (a *app) status(ctx context.Context, names []string, pid int) error {
	gateways, result := a.gateways(ctx, pid, answerWait)
	if gateways == nil {
		return result
	}
	if len(names) > 0 {
		var err error
		if names[0], err = resolve(names[0], labelsIn(gateways)); err != nil {
			return err
		}
	}
	now, view := time.Now(), overview{Servers: []serverView{}, Gateways: []fleet.Gateway{}}
	for _, g := range gateways {
		rows := g.Servers
		if len(names) > 0 {
			rows = rowsCalled(g, names[0])
		}
		for _, row := range rows {
			view.Servers = append(view.Servers, serverView{row, !row.Failing(now)})
		}
		if g.Servers = nil; len(names) == 0 || len(rows) > 0 || g.Error != "" {
			view.Gateways = append(view.Gateways, g)
		}
	}
	slices.SortStableFunc(view.Servers, func(x, y serverView) int {
		return cmp.Or(rank(x.Row, now)-rank(y.Row, now), strings.Compare(x.Server, y.Server))
	})
	switch {
	case len(view.Servers) > 0 && !view.Servers[0].OK, slices.ContainsFunc(view.Gateways, isTroubled):
		result = failure{}
	case result == nil && len(names) > 0 && len(view.Servers) == 0:
		result = noSuch("no running gateway has a server", names[0], labelsIn(gateways))
	}
	if a.json {
		return cmp.Or(printJSON(a.out, view, "  "), result)
	}
	a.printOverview(view, len(names) > 0, now)
	return result
}

func isTroubled(g fleet.Gateway) bool { return g.Error != "" || g.ConfigError != "" }

// rowsCalled returns one instance, or all of a server's.
func rowsCalled(g fleet.Gateway, name string) []fleet.Row {
	return slices.DeleteFunc(slices.Clone(g.Servers), func(row fleet.Row) bool {
		return row.Server != name && row.Label() != name
	})
}

func rank(row fleet.Row, now time.Time) int {
	return slices.Index([]bool{row.Failing(now), len(doubts(row, now)) > 0, row.State != states.Stopped, true}, true)
}

// doubts are the reasons to look at a server even if it works.
func doubts(row fleet.Row, now time.Time) (all []string) {
	if until := row.BreakerOpenUntil; !until.IsZero() && !until.After(now) {
		all = append(all, "its breaker has cooled down, and the next call is a trial")
	}
	if row.FailedCalls > 0 {
		all = append(all, counted(row.FailedCalls, "failed call")+" in the last 5 min; mcpkeep calls --failed lists them")
	}
	if last := row.LastIncident; last != nil && now.Sub(last.At) < fleet.Recent && !row.Failing(now) {
		all = append(all, fmt.Sprintf("back after %s, %s ago", last.Cause, roughly(now.Sub(last.At))))
	}
	if row.FailedBefore && !row.Failing(now) {
		all = append(all, "it failed its last start, in an earlier run; mcpkeep restart tries it now")
	}
	if len(row.Withheld) > 0 {
		all = append(all, counted(len(row.Withheld), "tool")+" withheld; mcpkeep accept shows why")
	}
	return slices.Concat(all, row.Dropped, row.Warnings)
}

func (a *app) printOverview(view overview, inFull bool, now time.Time) {
	for _, g := range view.Gateways {
		if g.ConfigError != "" {
			a.printNote(g, red, "an edit was refused, and the last good config stays in force: "+g.ConfigError)
		}
		if g.Error != "" {
			a.printNote(g, red, g.Error)
		}
	}
	heading := []string{"SERVER", "STATE", "FOR", "PID", "CLIENT", "GATEWAY", "FOLDER"}
	var widths columns
	widths.fit(heading...)
	for _, server := range view.Servers {
		widths.fit(statusCells(server.Row, now)...)
	}
	if len(view.Servers) > 0 {
		a.out.line(a.out.paint(dim, joinCells(widths.pad(heading...))))
	}
	for _, server := range view.Servers {
		cells := widths.pad(statusCells(server.Row, now)...)
		cells[0], cells[1] = a.out.paint(bold, cells[0]), a.out.state(server.State, widths[1])
		a.out.line(joinCells(cells))
		if !server.OK {
			a.printTrouble(server.Row, now)
			a.detail("retry", server.Retry)
		} else if inFull || madeUpName.MatchString(server.Server) || server.Server == dial.URLEntry {
			a.detail("runs", server.Endpoint)
		}
		a.detail("check", doubts(server.Row, now)...)
	}
	for _, g := range view.Gateways {
		for _, note := range g.Notes() {
			if g.Error == "" {
				a.printNote(g, yellow, note)
			}
		}
	}
	if len(view.Servers) == 0 && len(view.Gateways) > 0 {
		a.errs.line("No server is running.")
	}
}

func (a *app) printNote(g fleet.Gateway, with color, note string) {
	g.Folder = shortFolder(g.Folder)
	a.out.line(a.out.paint(with, cell(g.Title())+": ") + block(note))
}

func statusCells(row fleet.Row, now time.Time) []string {
	since, pid := roughly(now.Sub(row.Since)), "-"
	if !row.DownSince.IsZero() {
		since = "down " + roughly(now.Sub(row.DownSince))
	}
	if row.PID != 0 {
		pid = strconv.Itoa(row.PID)
	}
	return []string{
		pins.Visible(row.Label()), string(row.State), since, pid, cmp.Or(cell(row.Client), "-"),
		strconv.Itoa(row.Gateway), cell(shortFolder(row.Folder)),
	}
}

// printTrouble puts the facts first, and gives only the end of a long stderr.
func (a *app) printTrouble(row fleet.Row, now time.Time) {
	const stderrLines = 8
	cause, next := row.Cause, cmp.Or(row.NextAttempt, row.ThrottledUntil, row.BreakerOpenUntil)
	switch {
	case cause != "":
	case row.BreakerOpenUntil.After(now):
		cause = "breaker_open"
	case !row.ThrottledUntil.IsZero():
		cause = "rate_limited"
	}
	if next.After(now) {
		cause += "; next attempt in " + roughly(next.Sub(now))
	}
	message, stderr := fault.CutStderr(row.Error)
	if lines := strings.Split(strings.TrimSpace(stderr), "\n"); len(lines) > stderrLines {
		stderr = "(the end; mcpkeep logs has it all)\n" + strings.Join(lines[len(lines)-stderrLines:], "\n")
	}
	a.detail("cause", cause)
	a.detail("error", message)
	a.detail("runs", row.Endpoint)
	a.detail("stderr", strings.TrimSpace(stderr))
	a.detail("fix", row.Fix)
}
