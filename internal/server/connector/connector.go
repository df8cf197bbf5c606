// Package connector is one server's side of the real world: it resolves the entry, dials it, and
// keeps what is learnt from one dial to the next. It implements driver.World.
package connector

import (
	"context"
	"log/slog"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/child/osv"
	"github.com/mcpkeep/mcpkeep/internal/child/stderrlog"
	"github.com/mcpkeep/mcpkeep/internal/protocol/inbound"
	"github.com/mcpkeep/mcpkeep/internal/protocol/session"
	"github.com/mcpkeep/mcpkeep/transport"
)

// Shared is what all the servers of one supervisor have in common. The functions may be nil.
type Shared struct {
	Waits             *timing.Waits
	Client            *mcp.Implementation
	Profile, StateDir string
	IgnoreCache       bool // lazy servers are dialled, and still write it
	SignIn            SignIn
	OSV               *osv.Checker
	Transport         func(ctx context.Context, server string) (mcp.Transport, error)
	Resolve           func(ctx context.Context, name string, server config.Server) (config.Server, error)
}

// The steps of a dial.
const (
	StepConfig    = "config"
	StepSpawn     = "spawn"
	StepHandshake = "handshake"
	StepAuth      = "auth"
	StepList      = "list"
)

// Info describes the latest dial.
type Info struct {
	// Step is the one under way, or the one that failed. It is empty after success.
	Step                   string
	Transport              config.Transport
	Identity               string
	Protocol, Instructions string
	PID                    int
}

// Connector is safe for concurrent use, but makes one dial at a time.
type Connector struct {
	*Shared
	Owner   Owner // set before the first dial
	Inbound *inbound.Handler
	Stderr  *stderrlog.Log
	Secrets *redact.Redactor
	// Skipped counts the lines and events that were not JSON-RPC.
	Skipped atomic.Int64

	// current returns the entry as its source has it now, and whether it is still enabled there.
	current func() (config.Server, bool)
	name    string
	server  config.Server
	logger  *slog.Logger
	quirks  session.Quirks

	mu   sync.Mutex
	info Info

	auth authState

	// These belong to the dial under way.
	dialled, preflighted bool
	useSSE               bool
	legacyUntil          time.Time
	learntAbout          string // the URL or command that the above are about
}

// New returns a connector for an entry that has its defaults filled in.
func New(shared *Shared, name string, server config.Server, current func() (config.Server, bool), logger *slog.Logger) *Connector {
	c := &Connector{current: current, Shared: shared, name: name, server: server, logger: logger, Secrets: redact.New(secretsOf(server)...)}
	logPath := ""
	if shared.StateDir != "" {
		logPath = filepath.Join(shared.StateDir, "logs", statefile.Name(name)+".log")
	}
	c.Stderr = stderrlog.New(logPath, c.Secrets)
	c.Inbound = &inbound.Handler{Server: server, Logger: logger, Secrets: c.Secrets}
	c.info.Transport = TransportOf(server)
	return c
}

// TransportOf returns the transport that an entry is tried with first.
func TransportOf(server config.Server) config.Transport {
	if server.Transport == "" {
		return config.HTTP
	}
	return server.Transport
}

func secretsOf(server config.Server) []string {
	secrets := slices.Concat(redact.InEndpoint(server.URL, server.Args, server.Env, server.Headers), server.Secrets)
	if h := server.IdentityHeader; !h.FromProfile {
		secrets = append(secrets, redact.InSetting(h.Name, h.Value)...)
	}
	return append(secrets, oauthSecrets(server)...)
}

// Info returns what is known of the latest dial.
func (c *Connector) Info() Info {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.info
}

func (c *Connector) update(change func(*Info)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.info)
}

func (c *Connector) enter(step string) { c.update(func(i *Info) { i.Step = step }) }

// Enabled implements driver.World.
func (c *Connector) Enabled() bool {
	_, enabled := c.current()
	return enabled
}

// resolve returns the entry as the config's source and the host's resolver have it now.
func (c *Connector) resolve(ctx context.Context, refresh bool) (config.Server, *fault.Error) {
	server := c.server
	if refresh {
		server, _ = c.current()
	}
	if c.Resolve != nil {
		var err error
		if server, err = c.Resolve(ctx, c.name, server.WithDefaults()); err != nil {
			return server, session.OnDial(fault.From(err, fault.Lost, fault.ResolveFailed))
		}
	}
	server = WithProfile(server.WithDefaults(), c.Profile)
	if !reflect.DeepEqual(server, c.server) {
		c.Secrets.Learn(secretsOf(server)...)
	}
	return server, nil
}

// WithProfile fills in an identity header that takes its value from the profile.
func WithProfile(server config.Server, profile string) config.Server {
	if server.IdentityHeader.FromProfile {
		server.IdentityHeader.Value = profile
	}
	return server
}

func (c *Connector) newLink(ctx context.Context, server config.Server) (transport.Link, *fault.Error) {
	if server.Transport != config.Custom {
		link, err := transport.New(server)
		if err != nil {
			return nil, fault.From(err, fault.Fatal, fault.InvalidConfig)
		}
		return link, nil
	}
	t, err := c.Transport(ctx, c.name)
	if err != nil {
		return nil, session.OnDial(fault.From(err, fault.Lost, fault.ConnectionBroken))
	} else if t == nil {
		return nil, fault.New(fault.Fatal, fault.InvalidConfig, "Options.Transport returned no transport")
	}
	return transport.Wrap(t), nil
}

// cacheKey covers all that the list depends on: who answers, who asks, and the filters.
func (c *Connector) cacheKey(server config.Server, identity string) string {
	if server.Transport == config.Custom {
		identity = statefile.Digest(c.name)
	}
	owner := c.listOwner(server)
	t := server.Tools
	return statefile.Digest(identity, owner, strconv.FormatBool(t.Include == nil), statefile.Digest(t.Include...), statefile.Digest(t.Exclude...))
}

// Cached implements driver.World.
func (c *Connector) Cached(ctx context.Context) *listing.Listing {
	if !c.server.Lazy || c.StateDir == "" || c.IgnoreCache {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.server.ConnectTimeout)
	defer cancel()
	server, failure := c.resolve(ctx, false)
	if failure != nil {
		return nil
	}
	identity := ""
	if server.Transport != config.Custom {
		link, err := transport.New(server)
		if err != nil {
			return nil
		}
		identity = link.Identity()
	}
	c.update(func(i *Info) { i.Identity = identity })
	c.recallLogin(ctx, server)
	return listing.Load(c.StateDir, c.cacheKey(server, identity))
}

// Close implements driver.World.
func (c *Connector) Close() { c.closeAuth() }
