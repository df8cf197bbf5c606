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
	"github.com/mcpkeep/mcpkeep/debugpage"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

// live is what the commands that stay up have in common.
type live struct {
	config  *config.Config
	options *mcpkeep.Options
	// debugAddr, if set, is where the status page is served.
	debugAddr string
}

func debugFlag(cmd *cobra.Command, addr *string) {
	cmd.Flags().StringVar(addr, "debug-addr", "",
		"serve a live status page at this loopback `address`, or a bare port")
}

// superviseLive is supervise, with the status page served and the config's file followed while use runs.
// It starts no server unless the page's address can be had, and prints only to stderr.
func (a *app) superviseLive(ctx context.Context, l live, use func(*mcpkeep.Supervisor) error) error {
	page, err := listenForPage(ctx, l.debugAddr)
	if err != nil {
		return fmt.Errorf("--debug-addr: %w", err)
	}
	if page.listener != nil {
		defer func() { _ = page.listener.Close() }() // serve has closed it, unless it never ran
		a.errs.line("status page: http://" + page.listener.Addr().String() + "/")
	}
	return supervise(ctx, l.config, l.options, func(sup *mcpkeep.Supervisor) error {
		var background sync.WaitGroup
		defer background.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()

		a.reportInvalid(sup)
		if page.listener != nil {
			background.Go(func() { page.serve(ctx, func() *mcpkeep.Supervisor { return sup }) })
		}
		if l.config.Path != "" {
			apply := func(next *config.Config) error {
				defer a.reportInvalid(sup)
				return sup.Apply(ctx, next)
			}
			background.Go(func() { a.followFile(ctx, l.config, page, apply) })
		}
		return use(sup)
	})
}

// followFile applies each edit until ctx ends.
func (a *app) followFile(ctx context.Context, cfg *config.Config, page *statusPage, apply func(*config.Config) error) {
	for next, err := range cfg.Watch(ctx) {
		page.refusal.Store(&err)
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
			a.errs.line(a.errs.paint(red, "error: ") + block(status.Error))
		}
	}
}

// A statusPage has its address before it has a supervisor to show.
// followFile writes refusal, and the page's requests read it.
type statusPage struct {
	listener net.Listener // nil if no page was asked for
	host     string       // as the user named it
	refusal  atomic.Pointer[error]
}

func listenForPage(ctx context.Context, addr string) (*statusPage, error) {
	page := &statusPage{}
	page.refusal.Store(new(error))
	if addr == "" {
		return page, nil
	}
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
	page.host = host
	page.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", resolved.String())
	return page, err
}

// splitAddress puts a bare port on loopback.
func splitAddress(addr string) (host, port string) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		host, port = "", addr
	}
	return cmp.Or(host, "127.0.0.1"), port
}

// serve returns when ctx ends. supervisor returns the one to show, or nil if a gateway has yet to start one.
func (p *statusPage) serve(ctx context.Context, supervisor func() *mcpkeep.Supervisor) {
	const patience = 10 * time.Second
	page := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sup := supervisor()
		if sup == nil {
			http.Error(w, "No client has connected yet, so no server has been started.", http.StatusServiceUnavailable)
			return
		}
		debugpage.Page{Supervisor: sup, ConfigError: func() error { return *p.refusal.Load() }}.ServeHTTP(w, r)
	})
	server := &http.Server{Handler: debugpage.OnlyHosts(page, p.host), ReadTimeout: patience, WriteTimeout: patience}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_ = server.Serve(p.listener) // it retries what can pass, and so ends only with Close
}
