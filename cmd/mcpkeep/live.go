package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/control"
	"github.com/mcpkeep/mcpkeep/debugpage"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

// live is what the commands that stay up have in common.
type live struct {
	// name is the command's, for mcpkeep status.
	name    string
	config  *config.Config
	options *mcpkeep.Options
	// debugAddr, if set, is where the status page is served.
	debugAddr string
}

func debugFlag(cmd *cobra.Command, addr *string) {
	cmd.Flags().StringVar(addr, "debug-addr", "",
		"serve a live status page at this loopback `address`, or a bare port")
}

// superviseLive is supervise, with the user able to reach it and the config's file followed while use runs.
// It starts no server unless the page's address can be had, and prints only to stderr.
func (a *app) superviseLive(ctx context.Context, l live, use func(*mcpkeep.Supervisor) error) error {
	m, err := a.newMonitor(ctx, l.debugAddr, l.options, control.Options{Name: l.name})
	if err != nil {
		return err
	}
	defer m.close(ctx)
	return supervise(ctx, l.config, l.options, func(sup *mcpkeep.Supervisor) error {
		var background sync.WaitGroup
		defer background.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()

		a.reportInvalid(sup)
		m.show(ctx, func() *mcpkeep.Supervisor { return sup })
		if l.config.Path != "" {
			apply := func(next *config.Config) error {
				defer a.reportInvalid(sup)
				return sup.Apply(ctx, next)
			}
			background.Go(func() { a.followFile(ctx, l.config, m, apply) })
		}
		return use(sup)
	})
}

// followFile applies each edit until ctx ends.
func (a *app) followFile(ctx context.Context, cfg *config.Config, m *monitor, apply func(*config.Config) error) {
	for next, err := range cfg.Watch(ctx) {
		m.refusal.Store(&err)
		if err != nil {
			a.reportErrors(fmt.Errorf("%w; the last good config stays in force", err))
			continue
		}
		a.errs.line("applying " + cell(next.Path))
		a.warnAbout(next)
		if err := apply(next); err != nil && ctx.Err() == nil {
			a.reportErrors(err)
		}
	}
}

// reportInvalid covers the entries that have no transitions to show.
func (a *app) reportInvalid(sup *mcpkeep.Supervisor) {
	for _, status := range sup.Status() {
		if status.Cause == fault.InvalidConfig && status.Dials == 0 {
			a.errs.fail(block(status.Error))
		}
	}
}

// A monitor is how the user sees into a command that stays up: its socket, its call log and any status page.
// followFile writes refusal, and requests read it.
type monitor struct {
	errs        *console
	host        *control.Host
	hasStateDir bool
	page        *statusPage // nil if none was asked for
	refusal     atomic.Pointer[error]
	serving     sync.WaitGroup
}

// newMonitor adds the call log to opts. The caller must close the monitor, after the supervisor.
func (a *app) newMonitor(ctx context.Context, debugAddr string, opts *mcpkeep.Options, own control.Options) (m *monitor, err error) {
	m = &monitor{errs: a.errs, hasStateDir: opts.StateDir != ""}
	m.refusal.Store(new(error))
	own.ConfigError = func() error { return *m.refusal.Load() }
	m.host = control.Attach(opts, own)
	if debugAddr != "" {
		m.page, err = a.listenForPage(ctx, debugAddr)
	}
	return m, err
}

// show begins to answer. supervisor returns nil while a gateway has yet to start one.
// A socket that cannot be had is only a warning, since the servers work without it.
func (m *monitor) show(ctx context.Context, supervisor func() *mcpkeep.Supervisor) {
	if err := m.host.Listen(ctx, supervisor); err != nil && m.hasStateDir && ctx.Err() == nil {
		m.errs.warn("mcpkeep status and restart cannot reach this process: " + block(err.Error()))
	}
	if m.page != nil {
		m.serving.Go(func() { m.page.serve(ctx, m.host) })
	}
}

func (m *monitor) close(ctx context.Context) {
	if m.page != nil {
		_ = m.page.listener.Close() // serve may have closed it
	}
	m.serving.Wait()
	if err := m.host.Close(context.WithoutCancel(ctx)); err != nil {
		m.errs.warn(block(err.Error()))
	}
}

// A statusPage has its address before it has anything to show.
type statusPage struct {
	listener net.Listener
	host     string // as the user named it
}

func (a *app) listenForPage(ctx context.Context, addr string) (*statusPage, error) {
	page, err := listenOnLoopback(ctx, addr)
	if err != nil {
		return nil, fmt.Errorf("--debug-addr: %w", err)
	}
	a.errs.line("status page: http://" + page.listener.Addr().String() + "/")
	return page, nil
}

func listenOnLoopback(ctx context.Context, addr string) (*statusPage, error) {
	host, port := splitAddress(addr)
	// The name is resolved first, and once, so that what is checked is what is listened on.
	resolved, err := net.ResolveTCPAddr("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, err
	}
	if !resolved.IP.IsLoopback() {
		return nil, fmt.Errorf("%s is not a loopback address, and the page shows servers' stderr with no login; "+
			"give a bare port, and reach it through a tunnel such as ssh -L", cell(host))
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", resolved.String())
	return &statusPage{listener, host}, err
}

// splitAddress puts a bare port on loopback.
func splitAddress(addr string) (host, port string) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		host, port = "", addr
	}
	return cmp.Or(host, "127.0.0.1"), port
}

// serve returns when ctx ends.
func (p *statusPage) serve(ctx context.Context, page http.Handler) {
	const patience = 10 * time.Second
	server := &http.Server{Handler: debugpage.OnlyHosts(page, p.host), ReadTimeout: patience, WriteTimeout: patience}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_ = server.Serve(p.listener) // it retries what can pass, and so ends only with Close
}
