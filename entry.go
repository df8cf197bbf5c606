package mcpkeep

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/protocol/inbound"
	"github.com/mcpkeep/mcpkeep/internal/server/connector"
	"github.com/mcpkeep/mcpkeep/internal/server/driver"
	"github.com/mcpkeep/mcpkeep/internal/server/pool"
)

// An entry is one server as one supervisor has it configured. A change makes a new entry.
type entry struct {
	sup    *Supervisor
	name   string
	server config.Server // with defaults
	source atomic.Pointer[config.Config]
	logger *slog.Logger
	since  time.Time
	host   *inbound.Host
	// An entry has either a lease on a connection, or a problem: it is disabled or invalid.
	lease   *pool.Lease
	problem *fault.Error
	poolKey string

	calls sync.WaitGroup
	// released ends this entry's calls on a connection that other supervisors keep open.
	released context.Context
	release  context.CancelFunc
	retired  chan struct{}
	gone     chan struct{}
	stopErr  error // set before gone closes

	// toolsMu keeps a retired entry from overwriting its successor's tools.
	toolsMu sync.Mutex
	offered *listing.Listing
}

func (s *Supervisor) newEntry(name string, server config.Server) *entry {
	e := &entry{
		sup: s, name: name, server: server, logger: s.logs.Logger.With("server", name), since: time.Now(),
		retired: make(chan struct{}), gone: make(chan struct{}), problem: s.problemWith(name, server),
	}
	if e.released, e.release = context.WithCancel(context.Background()); e.problem == nil {
		if e.host = s.hostFor(name); s.opts.Pool != nil {
			e.poolKey = pool.Key(server, s.shared, e.host)
		}
	} else if !server.Disabled {
		e.logger.Warn("server not started", "error", e.problem)
	}
	return e
}

func (s *Supervisor) problemWith(name string, server config.Server) *fault.Error {
	err := server.Validate()
	switch {
	case server.Disabled:
		return fault.New(fault.Fatal, fault.Disabled, "the server is disabled")
	case strings.TrimSpace(name) == "":
		err = errors.New("a server needs a name")
	case err == nil && server.Transport == config.Custom && s.opts.Transport == nil:
		err = errors.New("a custom transport needs Options.Transport")
	case err == nil:
		return nil
	}
	return &fault.Error{Class: fault.Fatal, Cause: fault.InvalidConfig, Err: invalid{err, redact.New(server.Secrets...).Text(err.Error())}}
}

// invalid keeps a config's problems within reach of errors.As.
type invalid struct {
	error
	text string
}

func (i invalid) Error() string { return i.text }
func (i invalid) Unwrap() error { return i.error }

func (s *Supervisor) hostFor(name string) *inbound.Host {
	host := &inbound.Host{Approve: func(ctx context.Context, params *mcp.CreateMessageWithToolsParams) error {
		return s.approve(ctx, Approval{Server: name, Sampling: params})
	}}
	if sample := s.opts.Sample; sample != nil {
		host.Sample = func(ctx context.Context, model string, params *mcp.CreateMessageWithToolsParams) (*mcp.CreateMessageWithToolsResult, error) {
			return sample(ctx, SamplingRequest{name, model, params})
		}
	}
	if elicit := s.opts.Elicit; elicit != nil {
		host.Elicit = func(ctx context.Context, params *mcp.ElicitParams) (*mcp.ElicitResult, error) {
			return elicit(ctx, name, params)
		}
	}
	return host
}

func (s *Supervisor) approve(ctx context.Context, request Approval) error {
	if s.opts.Approve == nil {
		return errors.New("the server is untrusted, and this program has no way to ask for approval")
	}
	return s.opts.Approve(ctx, request)
}

func (e *entry) start(predecessor <-chan struct{}) {
	s, connections := e.sup, &pool.Pool{}
	if s.opts.Pool != nil {
		connections = &s.opts.Pool.connections
	}
	connections.Acquire(e.poolKey, e, func(c *pool.Connection) {
		current := e.current
		if e.poolKey != "" { // one member's file must not redirect the others
			current = func() (config.Server, bool) { return e.server, c.Enabled() }
		}
		c.Connector = connector.New(s.shared, e.name, e.server, current, e.logger)
		c.Connector.Owner = connector.Owner{Config: e.source.Load, Pooled: e.poolKey != ""}
		c.Driver = driver.New(driver.Config{Server: e.server, Table: s.table, Waits: s.shared.Waits, World: c.Connector, Logger: e.logger})
	}, predecessor)
}

func (e *entry) current() (config.Server, bool) { return e.source.Load().Refresh(e.name, e.server) }

// Bind, Host and Enabled implement pool.Member.
func (e *entry) Bind(lease *pool.Lease) { e.lease = lease }

func (e *entry) Host() *inbound.Host { return e.host }

func (e *entry) Enabled() bool {
	_, enabled := e.current()
	return enabled
}

func (e *entry) isRetired() bool { return isClosed(e.retired) }

// Tools implements driver.Listener.
func (e *entry) Tools(list *listing.Listing) {
	e.toolsMu.Lock()
	defer e.toolsMu.Unlock()
	if !e.isRetired() {
		e.sup.catalog.Set(e.name, &e.server, list, e.logger)
		e.offered = list
	}
}

// Stepped implements driver.Listener.
func (e *entry) Stepped(r driver.Record) { e.sup.observers.publish(transitionOf(e.name, r)) }
