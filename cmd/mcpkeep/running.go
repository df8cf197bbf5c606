package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
	"github.com/mcpkeep/mcpkeep/internal/control/fleet"
)

// This file has what status, restart, logs and calls share.

const (
	// answerWait is how long a gateway has to say what it runs, and briefWait the same where its answer only helps.
	answerWait, briefWait = 5 * time.Second, 2 * time.Second
	followEvery           = 200 * time.Millisecond
)

// A notFound ends the program with exitNotFound.
type notFound struct{ error }

func (a *app) fleet() (fleet.Fleet, error) {
	dir := a.options().StateDir
	if dir == "" {
		return fleet.Fleet{}, errors.New("there is no state directory to look in: give --state-dir")
	}
	return fleet.Fleet{StateDir: dir}, nil
}

// gateways returns the running gateways or, unless pid is zero, the one with that id. It is an error if there is none.
func (a *app) gateways(ctx context.Context, pid int, patience time.Duration) ([]fleet.Gateway, error) {
	f, err := a.fleet()
	if err != nil {
		return nil, err
	}
	all, err := f.Gateways(ctx, patience)
	switch {
	case err != nil:
		return nil, err
	case len(all) == 0:
		return all, notFound{fmt.Errorf("no gateway is running with the state directory %s", f.StateDir)}
	}
	if all = slices.DeleteFunc(all, func(g fleet.Gateway) bool { return pid != 0 && g.PID != pid }); len(all) == 0 {
		return all, notFound{fmt.Errorf("no gateway has the process id %d; mcpkeep status lists them", pid)}
	}
	return all, ctx.Err()
}

func labelsIn(gateways []fleet.Gateway) (labels []string) {
	for _, g := range gateways {
		for _, row := range g.Servers {
			labels = append(labels, row.Label())
		}
	}
	return labels
}

// madeUpName matches what nameOfCommand returns.
var madeUpName = regexp.MustCompile(`^(.+)-[0-9a-f]{6}$`)

// resolve returns the name that a person means, or else what they typed. They may type a name as it is printed, with
// its hidden characters spelled out, or leave the digits off one that run has made up.
func resolve(typed string, names []string) (string, error) {
	if slices.Contains(names, typed) {
		return typed, nil
	}
	fitting := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return pins.Visible(name) != typed && madeUpName.ReplaceAllString(name, "$1") != typed
	})
	switch printed := nameList(fitting); len(printed) {
	case 0:
		return typed, nil
	case 1:
		return fitting[0], nil
	default:
		return "", fmt.Errorf("%q fits several servers: %s; mcpkeep status shows what each runs", typed, strings.Join(printed, ", "))
	}
}

// nameList returns names as they are printed, in order and each once.
func nameList(names []string) (printed []string) {
	for _, name := range names {
		printed = append(printed, pins.Visible(name))
	}
	slices.Sort(printed)
	return slices.Compact(printed)
}

// noSuch says that a name fits nothing, and what would.
func noSuch(what, typed string, names []string) error {
	const most = 40
	names = nameList(names)
	if len(names) == 0 {
		return notFound{fmt.Errorf("%s %q", what, typed)}
	}
	if len(names) > most {
		names = append(names[:most], "and more")
	}
	return notFound{fmt.Errorf("%s %q; the names are: %s", what, typed, strings.Join(names, ", "))}
}

// completeName completes a command's one argument with the running servers' names, and with any that stored returns.
func (a *app) completeName(stored func(stateDir string) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		f, err := a.fleet()
		if len(args) > 0 || err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		gateways, _ := f.Gateways(cmd.Context(), briefWait) // a Tab has nowhere to show an error
		names := labelsIn(gateways)
		if stored != nil {
			names = append(names, stored(f.StateDir)...)
		}
		return nameList(names), cobra.ShellCompDirectiveNoFileComp
	}
}

func (a *app) gatewayFlag(cmd *cobra.Command, pid *int) {
	cmd.Flags().IntVar(pid, "gateway", 0, "only the gateway with this process `id`, as status shows it")
	complete := func(cmd *cobra.Command, _ []string, _ string) (pids []string, _ cobra.ShellCompDirective) {
		gateways, _ := a.gateways(cmd.Context(), 0, briefWait)
		for _, g := range gateways {
			pids = append(pids, fmt.Sprintf("%d\t%s", g.PID, cell(g.Name+" "+shortFolder(g.Folder))))
		}
		return pids, cobra.ShellCompDirectiveNoFileComp
	}
	_ = cmd.RegisterFlagCompletionFunc("gateway", complete) // the flag exists
}

// gatewayChoices has a line for each row, with the flag that picks it.
func gatewayChoices(rows []fleet.Row) (lines string) {
	for _, row := range rows {
		lines += fmt.Sprintf("\n  --gateway %d  %s: %s", row.Gateway, whose(row), cell(row.Endpoint))
	}
	return lines
}

func whose(row fleet.Row) string {
	where := "in " + shortFolder(row.Folder)
	if row.Client != "" {
		where = "for " + row.Client + " " + where
	}
	return cell(where)
}

// follow calls look again and again, until Ctrl-C.
func follow(ctx context.Context, look func() error) error {
	ticker := time.NewTicker(followEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		if err := look(); err != nil {
			return err
		}
	}
}

func shortFolder(folder string) string {
	home, _ := os.UserHomeDir()
	if rest, err := filepath.Rel(home, folder); err == nil && filepath.IsLocal(rest) {
		return filepath.Join("~", rest)
	}
	return folder
}

// roughly rounds a time as the status page does.
func roughly(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d < 2*time.Minute:
		return fmt.Sprintf("%d s", d.Round(time.Second)/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d.Round(time.Minute)/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h", d.Round(time.Hour)/time.Hour)
	}
	return fmt.Sprintf("%d days", d.Round(day)/day)
}
