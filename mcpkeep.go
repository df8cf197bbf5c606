// Package mcpkeep connects to MCP servers over stdio, Streamable HTTP and SSE, offers their tools,
// and keeps them working for months.
//
// A program needs only [New], [Supervisor.Tools], [Supervisor.Call] and [Supervisor.Close]. It gets:
//
//   - A call never runs twice behind its back. One that got no answer is [ErrNotSent] or [ErrOutcomeUnknown].
//   - A server always comes back unaided, at a bounded cost in dials.
//   - Every deadline holds, and one sick server never delays another.
//   - No phantom tools, and no orphan processes, even after SIGKILL.
//
// A [Supervisor] is safe for concurrent use. A call runs on its caller's goroutine, and [Options] says where each of
// the host's functions runs. Each server's lifecycle is the transition table in
// [github.com/mcpkeep/mcpkeep/states].
package mcpkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/base/version"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/child/osv"
	"github.com/mcpkeep/mcpkeep/internal/dial"
	"github.com/mcpkeep/mcpkeep/internal/server"
)

// Supervisor keeps a set of servers working. Its methods are safe for concurrent use.
type Supervisor struct {
	opts      Options
	servers   *server.Registry
	logs      pump.Logs
	observers observers
}

// New starts supervising the servers of cfg, and returns at once. Both arguments may be nil.
// A bad entry is no error here: it shows in [Supervisor.Status], and the others run.
// The caller must Close the supervisor.
func New(cfg *config.Config, opts *Options) (*Supervisor, error) {
	s, err := newSupervisor(opts)
	if err != nil {
		return nil, err
	}
	return s, s.Apply(context.Background(), cmp.Or(cfg, &config.Config{}))
}

func newSupervisor(opts *Options) (*Supervisor, error) {
	o := *cmp.Or(opts, &Options{})
	if o.StateDir != "" {
		var err error
		if o.StateDir, err = filepath.Abs(o.StateDir); err != nil {
			return nil, fmt.Errorf("mcpkeep: state directory: %w", err)
		}
	}
	s := &Supervisor{opts: o, logs: pump.NewLogs(o.Logger)}
	host, err := s.host()
	if err != nil {
		return nil, err
	}
	shared := o.forDials()
	s.servers = server.NewRegistry(server.Config{
		Dial: shared, Catalog: catalog.Open(shared.StateDir, shared.Profile), Host: host, Logger: s.logs.Logger,
	})
	if o.Pool != nil {
		s.servers.Pool = &o.Pool.instances
	}
	s.observers.start(o.OnTransition, s.servers.LogPanic("OnTransition"))
	return s, nil
}

// host returns the options' functions, as the registry takes them.
func (s *Supervisor) host() (host server.Host, err error) {
	o := &s.opts
	host = server.Host{
		Elicit: o.Elicit, SetUp: o.SetUp, OnNotification: hearing(o.OnNotification),
		OnStep: func(l *server.Lease, r server.Record) { s.observers.publish(transitionOf(l, r)) },
	}
	if o.Approve != nil {
		host.Approve = func(ctx context.Context, request server.Approval) error { return o.Approve(ctx, Approval(request)) }
	}
	if o.Sample != nil {
		host.Sample = func(
			ctx context.Context, name, model string, params *mcp.CreateMessageWithToolsParams,
		) (*mcp.CreateMessageWithToolsResult, error) {
			return o.Sample(ctx, SamplingRequest{name, model, params})
		}
	}
	if o.Relay != nil {
		if host.Relay, err = o.Relay.checked(); err != nil {
			return host, fmt.Errorf("mcpkeep: Options.Relay: %w", err)
		}
	}
	return host, nil
}

func (o *Options) forDials() *dial.Shared {
	shared := &dial.Shared{
		Waits:   cmp.Or(o.overrides.Waits, timing.Default()),
		Profile: cmp.Or(o.Profile, "default"), StateDir: o.StateDir, KeepRecords: o.KeepRecords, IgnoreCache: o.ignoreCache,
		Client: cmp.Or(o.Client, &mcp.Implementation{Name: "mcpkeep", Version: version.Get()}),
		OSV:    &osv.Checker{Endpoint: cmp.Or(o.overrides.OSVEndpoint, osv.Endpoint)}, StderrOf: o.Stderr,
	}
	shared.SignIn = signInOf(*o, shared.Waits)
	if transport := o.Transport; transport != nil {
		shared.Transport = func(ctx context.Context, name string) (mcp.Transport, error) {
			made, err := transport(ctx, name)
			return made, forDial(err)
		}
	}
	if resolve := o.Resolve; resolve != nil {
		shared.Resolve = func(ctx context.Context, name string, entry config.Server) (config.Server, error) {
			resolved, err := resolve(ctx, name, entry)
			return resolved, forDial(err)
		}
	}
	return shared
}

// Apply makes cfg the whole set of servers. It starts new entries and leaves unchanged ones alone.
// A removed entry is stopped, and a changed one started again with its new settings, once its calls
// have finished (30 s at most); its tools stay listed, and new calls wait for it. A change only to an
// entry's tools, trust, max_timeout, max_instances or roots applies at once, with no restart.
//
// Apply returns when the old connections are gone. If ctx ends first it returns an error, and the
// change still completes. As in [New], a bad entry is no error; it stops the server that it replaces.
func (s *Supervisor) Apply(ctx context.Context, cfg *config.Config) error {
	if cfg == nil {
		return errors.New("mcpkeep: Apply needs a config; an empty one removes every server")
	}
	for _, warning := range cfg.Warnings {
		s.logs.Logger.Warn("config", "warning", warning.Error())
	}
	return publicError(s.servers.Apply(ctx, cfg, func(name string) bool {
		_, kept := cfg.Servers[name]
		return !kept
	}))
}

// Add is Apply for one entry, and leaves the others alone. Adding the same entry again does nothing,
// even to a parked server. An invalid entry is an [*Error], and is not added. A later Apply removes
// the entry unless its config has it.
func (s *Supervisor) Add(ctx context.Context, name string, entry config.Server) error {
	if problem := s.servers.ProblemWith(name, entry.WithDefaults()); problem != nil && !entry.Disabled {
		return errorOf(server.Stopped(name, problem), "")
	}
	return publicError(s.servers.Apply(ctx, &config.Config{Servers: map[string]config.Server{name: entry}}, nil))
}

// Remove is Apply without one entry. An unknown name is an [*Error].
func (s *Supervisor) Remove(ctx context.Context, name string) error {
	if _, failure := s.servers.Running(name); failure != nil && failure.Cause == fault.UnknownName {
		return errorOf(failure, "")
	}
	return publicError(s.servers.Apply(ctx, &config.Config{}, func(other string) bool { return other == name }))
}

// SetRoots replaces a server's roots, which are the folders that it is told it may work in, and tells
// each of its instances of the change. Each has a file:// URI, and there may be 1,000. They stand in place of
// the entry's own until the server is removed. SetRoots gives a connected server a moment to take them in.
//
// A server learns only in its handshake that it can ask for roots. So if it had none, SetRoots starts
// it again, as [Supervisor.Apply] does a changed entry; an entry with empty Roots that are not nil avoids that.
func (s *Supervisor) SetRoots(ctx context.Context, server string, roots ...*mcp.Root) error {
	return publicError(s.servers.SetRoots(ctx, server, roots))
}

// WaitReady returns once each named server, or with no names each enabled one, is serving or has
// its tools listed and will connect on a call. It does not wait for one that is parked, invalid,
// stopped or unknown: each gives an [*Error], as does each that is not ready when ctx ends, all joined.
func (s *Supervisor) WaitReady(ctx context.Context, names ...string) error {
	return s.waitForEach(names, func(name string) *server.Failure { return s.servers.WaitReady(ctx, name) })
}

// WaitReadyFor is [Supervisor.WaitReady] for one conversation, after which [Supervisor.ToolsFor] has all the tools
// that it can get. Where only its user's own instance can list them, it starts that. For a server that the user
// has to log in to, the error is [ErrLoginNeeded].
func (s *Supervisor) WaitReadyFor(ctx context.Context, c *Conversation, names ...string) error {
	return s.waitForEach(names, func(name string) *server.Failure { return s.servers.WaitReadyFor(ctx, name, c.inner()) })
}

func (s *Supervisor) waitForEach(names []string, wait func(name string) *server.Failure) error {
	if len(names) == 0 {
		for _, d := range s.servers.Definitions() {
			if !d.Entry().Disabled {
				names = append(names, d.Name)
			}
		}
	}
	errs := make([]error, len(names))
	var waits sync.WaitGroup
	for i, name := range names {
		waits.Go(func() {
			if failure := wait(name); failure != nil {
				errs[i] = errorOf(failure, "")
			}
		})
	}
	waits.Wait()
	return errors.Join(errs...)
}

// Reconnect drops a server's connections, failing their calls in flight, and dials afresh, whatever
// state it is in. It returns without waiting for the dial. A stopped or unknown server is an [*Error].
// Given a [Status.Label], it does so for that instance alone.
func (s *Supervisor) Reconnect(name string) error {
	if l := s.servers.Find(name); l != nil && l.Name != "" {
		l.Instance.Reconnect()
		return nil
	}
	d, failure := s.servers.Running(name)
	if failure != nil {
		return errorOf(failure, "")
	}
	for _, l := range d.Leases() {
		l.Instance.Reconnect()
	}
	return nil
}

// Close stops every server, and fails the calls in flight. It returns within 10 s, or when ctx
// ends; its error names whatever had not stopped by then, and the stopping goes on. It may be called again.
// [Supervisor.Shutdown] lets the calls finish first.
// At shutdown the program's own context has often ended already, so give Close a fresh one.
func (s *Supervisor) Close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.servers.Dial.Waits.Close)
	defer cancel()
	allHeard, err := s.servers.Close(ctx)
	if !s.observers.close(ctx) || !allHeard || !s.logs.Flush(ctx.Done()) {
		stuck := fmt.Errorf("mcpkeep: OnTransition, OnNotification or the logger has not returned: %w", ctx.Err())
		err = errors.Join(err, stuck)
	}
	return err
}
