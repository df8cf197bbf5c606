package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/debugpage"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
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
	return supervise(ctx, cfg, opts, func(sup *mcpkeep.Supervisor) error {
		stop, err := a.serveDebugPage(ctx, sup, debugAddr)
		if err != nil {
			return err
		}
		defer stop()
		a.reportInvalid(sup)
		for next, err := range cfg.Watch(ctx) {
			if err != nil {
				a.reportErrors(fmt.Errorf("%w; the last good config stays in force", err))
				continue
			}
			a.errs.line("applying " + cell(next.Path))
			a.warnAbout(next)
			if err := sup.Apply(ctx, next); err != nil && ctx.Err() == nil {
				a.reportErrors(err)
			}
			a.reportInvalid(sup)
		}
		return nil
	})
}

// reportInvalid covers the entries that have no transitions to show.
func (a *app) reportInvalid(sup *mcpkeep.Supervisor) {
	for _, status := range sup.Status() {
		if status.Cause == fault.InvalidConfig && status.Dials == 0 {
			a.errs.line(a.errs.paint(red, "error: ") + block(status.Error))
		}
	}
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

func debugFlag(cmd *cobra.Command, addr *string) {
	cmd.Flags().StringVar(addr, "debug-addr", "", "serve a live status page at this `address`; a bare port is on loopback")
}

func (a *app) serveDebugPage(ctx context.Context, sup *mcpkeep.Supervisor, addr string) (stop func(), _ error) {
	if addr == "" {
		return func() {}, nil
	}
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		host, port = "", addr
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
	if err != nil {
		return nil, fmt.Errorf("--debug-addr: %w", err)
	}
	const patience = 10 * time.Second
	server := &http.Server{Handler: debugpage.OnlyHosts(debugpage.Handler(sup), host), ReadTimeout: patience, WriteTimeout: patience}
	go func() { _ = server.Serve(listener) }() // it ends with stop
	a.errs.line("status page: http://" + listener.Addr().String() + "/")
	return func() { _ = server.Close() }, nil
}
