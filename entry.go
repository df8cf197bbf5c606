package mcpkeep

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/dial"
	driver "github.com/mcpkeep/mcpkeep/internal/server"
	"github.com/mcpkeep/mcpkeep/internal/server/pool"
)

// An entry is one server as one supervisor has it configured. A change of policy is made in place, and
// any other makes a new entry.
//
// Its plain fields are set before anyone else can see it. The server's loop calls Tools and Stepped.
type entry struct {
	sup    *Supervisor
	name   string
	server atomic.Pointer[config.Server] // with defaults
	source atomic.Pointer[config.Config]
	logger *slog.Logger
	since  time.Time

	host             *inbound.Host
	standing         *standing
	notifications    *pump.Pump[Notification] // nil if the host hears none
	rootsUnannounced atomic.Bool

	// An entry has either a lease on a connection, or a problem: it is disabled or invalid.
	lease   *pool.Lease
	problem *fault.Error
	poolKey string

	// An entry ends in three steps: it is retired, and takes no new calls; it is released, which ends those
	// that are left; and it is gone.
	calls    sync.WaitGroup
	retired  chan struct{}
	released context.Context
	release  context.CancelFunc
	gone     chan struct{}
	stopErr  error // set before gone closes

	// toolsMu keeps a retired entry from overwriting its successor's tools.
	toolsMu sync.Mutex
	offered *listing.Listing
}

// newEntry takes over what the host has set up with the server of that name. The caller holds changeMu.
func (s *Supervisor) newEntry(name string, server config.Server, source *config.Config) *entry {
	e := &entry{
		sup: s, name: name, logger: s.logs.Logger.With("server", name), since: time.Now(), standing: &standing{},
		retired: make(chan struct{}), gone: make(chan struct{}), problem: s.problemWith(name, server),
	}
	e.server.Store(&server)
	e.source.Store(source)
	e.released, e.release = context.WithCancel(context.Background())
	if old := s.entries[name]; old != nil {
		e.standing = old.standing
	}
	if e.problem != nil {
		if !server.Disabled {
			e.logger.Warn("server not started", "error", e.problem)
		}
		return e
	}
	e.host, e.notifications = e.newHost(), e.newNotifications()
	if s.opts.Pool != nil && s.opts.SetUp == nil {
		e.poolKey = pool.Key(server, s.shared, e.host)
	}
	return e
}

// config returns the entry's settings, which must not be changed.
func (e *entry) config() *config.Server { return e.server.Load() }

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
	text := redact.New(server.Secrets...).Text(err.Error())
	return &fault.Error{Class: fault.Fatal, Cause: fault.InvalidConfig, Err: invalid{err, text}}
}

// invalid keeps a config's problems within reach of errors.As.
type invalid struct {
	error
	text string
}

func (i invalid) Error() string { return i.text }
func (i invalid) Unwrap() error { return i.error }

func (e *entry) start(predecessor <-chan struct{}) {
	connections := &pool.Pool{}
	if shared := e.sup.opts.Pool; shared != nil {
		connections = &shared.connections
	}
	if joined := connections.Acquire(e.poolKey, e, e.build, predecessor); joined {
		e.bringSubscriptions()
	}
}

// build fills in a connection of which this entry is the first member.
func (e *entry) build(c *pool.Connection) {
	s, server, pooled := e.sup, *e.config(), e.poolKey != ""
	current := e.current
	if pooled { // one member's file must not redirect the others
		current = func() (config.Server, bool) { return server, c.Enabled() }
	}
	c.Connector = dial.New(s.shared, e.name, server, current, e.logger)
	c.Connector.Owner = dial.Owner{Config: e.source.Load, Pooled: pooled}
	if s.opts.SetUp != nil {
		c.Connector.SetUp = e.setUp
	}
	c.Driver = driver.New(driver.Config{
		Server: server, Table: s.table, Waits: s.shared.Waits, World: c.Connector, Logger: e.logger,
	})
}

func (e *entry) current() (config.Server, bool) { return e.source.Load().Refresh(e.name, *e.config()) }

// Bind, Host and Enabled implement pool.Member.
func (e *entry) Bind(lease *pool.Lease) { e.lease = lease }

func (e *entry) Host() *inbound.Host { return e.host }

func (e *entry) Enabled() bool {
	_, enabled := e.current()
	return enabled
}

func (e *entry) isRetired() bool { return timing.IsClosed(e.retired) }

// Tools implements driver.Listener.
func (e *entry) Tools(list *listing.Listing) {
	e.toolsMu.Lock()
	defer e.toolsMu.Unlock()
	e.offered = list
	e.publishTools()
}

// publishTools offers the latest list under the entry's filters. The caller holds toolsMu.
func (e *entry) publishTools() {
	if !e.isRetired() {
		e.sup.catalog.Set(e.name, e.config(), e.offered, e.logger)
	}
}

// Stepped implements driver.Listener.
func (e *entry) Stepped(r driver.Record) {
	e.announceRoots()
	e.sup.observers.publish(transitionOf(e.name, r))
}
