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
// Each server's lifecycle is the transition table in [github.com/mcpkeep/mcpkeep/states].
package mcpkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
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
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
)

// Supervisor keeps a set of servers working. Its methods are safe for concurrent use.
type Supervisor struct {
	opts         Options
	shared       *dial.Shared
	table        *lifecycle.Table
	catalog      *catalog.Catalog
	logs         pump.Logs
	observers    observers
	conversation Conversation // of the calls that name none
	// tellNotice runs a call's progress or log function, and survives its panic.
	tellNotice func(tell func(), missed int)
	// life ends at Close.
	life context.Context
	end  context.CancelFunc

	// changeMu makes Apply, Add, Remove, SetRoots and Close take turns, and is taken before mu.
	// Either is enough to read entries. Calls need only mu.
	changeMu sync.Mutex
	mu       sync.RWMutex
	entries  map[string]*entry
	leaving  map[*entry]struct{}
	// vacated holds, by name, the end of a connection that its successor must wait for.
	vacated map[string]<-chan struct{}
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
	if o.Relay != nil {
		relay, err := o.Relay.checked()
		if err != nil {
			return nil, fmt.Errorf("mcpkeep: Options.Relay: %w", err)
		}
		o.Relay = relay
	}
	s := &Supervisor{
		opts: o, table: lifecycle.NewTable(), logs: pump.NewLogs(o.Logger),
		entries: map[string]*entry{}, leaving: map[*entry]struct{}{}, vacated: map[string]<-chan struct{}{},
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.shared = &dial.Shared{
		Waits:   cmp.Or(o.overrides.Waits, timing.Default()),
		Profile: cmp.Or(o.Profile, "default"), StateDir: o.StateDir, IgnoreCache: o.ignoreCache,
		Client: cmp.Or(o.Client, &mcp.Implementation{Name: "mcpkeep", Version: version.Get()}),
		OSV:    &osv.Checker{Endpoint: cmp.Or(o.overrides.OSVEndpoint, osv.Endpoint)},
	}
	s.bindDialFunctions()
	s.catalog = catalog.Open(s.shared.StateDir, s.shared.Profile)
	s.shared.SignIn = signInOf(o, s.shared.Waits)
	s.tellNotice = pump.Guarded(func(tell func(), _ int) { tell() }, s.logPanic("a call's progress or log function"))
	s.observers.start(o.OnTransition, s.logPanic("OnTransition"))
	return s, nil
}

func (s *Supervisor) bindDialFunctions() {
	if transport := s.opts.Transport; transport != nil {
		s.shared.Transport = func(ctx context.Context, name string) (mcp.Transport, error) {
			made, err := transport(ctx, name)
			return made, forDial(err)
		}
	}
	if resolve := s.opts.Resolve; resolve != nil {
		s.shared.Resolve = func(ctx context.Context, name string, server config.Server) (config.Server, error) {
			resolved, err := resolve(ctx, name, server)
			return resolved, forDial(err)
		}
	}
}

// WaitReady returns once each named server, or with no names each enabled one, is serving or has
// its tools listed and will connect on a call. It does not wait for one that is parked, invalid,
// stopped or unknown: each gives an [*Error], as does each that is not ready when ctx ends, all joined.
func (s *Supervisor) WaitReady(ctx context.Context, names ...string) error {
	if len(names) == 0 {
		for _, e := range s.sortedEntries() {
			if !e.config().Disabled {
				names = append(names, e.name)
			}
		}
	}
	var errs []error
	for _, name := range names {
		errs = append(errs, s.waitReady(ctx, name))
	}
	return errors.Join(errs...)
}

func (s *Supervisor) waitReady(ctx context.Context, name string) error {
	for {
		e, err := s.running(name)
		if err != nil {
			return err
		}
		snapshot := e.lease.Driver.Snapshot()
		switch {
		case snapshot.Ready():
			return nil
		case snapshot.Refusing() && !e.isRetired():
			return e.errorOf(snapshot.Refusal())
		case ctx.Err() != nil:
			return e.errorOf(fault.New(fault.Request, fault.NotReady, "not ready: %w%s", ctx.Err(), snapshot.Why()))
		}
		select {
		case <-snapshot.Changed:
		case <-e.retired:
		case <-ctx.Done():
		}
	}
}

// Reconnect drops a server's connection, failing its calls in flight, and dials afresh, whatever
// state it is in. It returns without waiting for the dial. A stopped or unknown server is an [*Error].
func (s *Supervisor) Reconnect(name string) error {
	e, err := s.running(name)
	if err != nil {
		return err
	}
	e.lease.Driver.Reconnect()
	return nil
}

// Close stops every server, and fails the calls in flight. It returns within 10 s, or when ctx
// ends; its error names whatever had not stopped by then, and the stopping goes on. It may be called again.
// At shutdown the program's own context has often ended already, so give Close a fresh one.
func (s *Supervisor) Close(ctx context.Context) error {
	leaving := s.retireAll()
	ctx, cancel := context.WithTimeout(ctx, s.shared.Waits.Close)
	defer cancel()
	err := awaitGone(ctx, leaving)
	err = errors.Join(err, s.catalog.Close(ctx))
	allHeard := s.observers.close(ctx)
	for _, e := range leaving {
		allHeard = allHeard && (e.notifications == nil || e.notifications.Flush(ctx.Done()))
	}
	if !allHeard || !s.logs.Flush(ctx.Done()) {
		stuck := fmt.Errorf("mcpkeep: OnTransition, OnNotification or the logger has not returned: %w", ctx.Err())
		err = errors.Join(err, stuck)
	}
	return err
}

// retireAll returns every entry that has yet to go.
func (s *Supervisor) retireAll() []*entry {
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.isClosed() {
		s.end()
		for _, e := range s.entries {
			s.retire(e, fault.Closed)
			e.standing.close()
			s.catalog.Set(e.name, e.config(), nil, e.logger)
		}
	}
	return slices.Collect(maps.Keys(s.leaving))
}

func (s *Supervisor) isClosed() bool { return timing.IsClosed(s.life.Done()) }

func (s *Supervisor) sortedEntries() []*entry {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedFunc(maps.Values(s.entries), func(a, b *entry) int { return cmp.Compare(a.name, b.name) })
}

// running returns the entry of a server that has a machine.
func (s *Supervisor) running(name string) (*entry, *Error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.runningLocked(name)
}

func (s *Supervisor) runningLocked(name string) (*entry, *Error) {
	switch e := s.entries[name]; {
	case s.isClosed():
		return nil, closedError(name)
	case e == nil:
		return nil, unknownServer(name)
	case e.problem != nil:
		return nil, stoppedError(name, e.problem)
	default:
		return e, nil
	}
}
