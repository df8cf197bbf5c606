// Package dial connects an instance to its server: it resolves the entry, logs in, shakes hands and lists the
// tools. It keeps what is learnt from one dial to the next, and a lazy server's record. It implements server.World.
//
// Each instance has one [Connector], whose dials never overlap. What [Shared] holds belongs to a whole supervisor.
package dial

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/filewatch"
	"github.com/mcpkeep/mcpkeep/internal/base/guard"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/child/osv"
	"github.com/mcpkeep/mcpkeep/internal/child/stderrlog"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// Shared is what all the servers of one supervisor have in common. The functions may be nil.
type Shared struct {
	Waits             *timing.Waits
	Client            *mcp.Implementation
	Profile, StateDir string
	KeepRecords       bool // of the servers that are not lazy too
	IgnoreCache       bool // lazy servers are dialled, and still write it
	SignIn            SignIn
	OSV               *osv.Checker
	StderrOf          func(server string) io.Writer
	Transport         func(ctx context.Context, server string) (mcp.Transport, error)
	Resolve           func(ctx context.Context, name string, server config.Server) (config.Server, error)

	starts starts
	files  filewatch.Group
}

// The steps of a dial.
const (
	StepConfig    = "config"
	StepSpawn     = "spawn"
	StepHandshake = "handshake"
	StepAuth      = "auth"
	StepSetUp     = "set_up"
	StepList      = "list"
)

// Info describes the latest dial.
type Info struct {
	// Step is the one under way, or the one that failed. It is empty after success.
	Step                   string
	Transport              config.Transport
	Identity               string
	Protocol, Instructions string
	// ServerInfo is the server's answer in the latest handshake that succeeded, as it was written.
	ServerInfo json.RawMessage
	PID        int
}

// Connector is safe for concurrent use, but makes one dial at a time.
type Connector struct {
	*Shared
	// These two, and Inbound.Hosts, are set before the first dial. SetUp may be nil.
	Owner Owner
	SetUp func(context.Context, *client.Client, *timing.Pauses) *fault.Error

	Inbound   *inbound.Handler
	Stderr    *stderrlog.Log
	Secrets   *redact.Redactor
	Tolerated jsonrpc.Tolerated
	// Skipped counts the lines and events that were not JSON-RPC.
	Skipped atomic.Int64

	// current returns the entry as its source has it now, and whether it is still enabled there.
	current func() (config.Server, bool)
	name    string
	server  config.Server
	logger  *slog.Logger

	mu   sync.Mutex
	info Info

	auth authState

	// These belong to the dial under way.
	dialled     bool
	timeouts    int // of dials, since the last that succeeded
	memory      *client.Memory
	memoryAbout string // the URL or command
}

// New returns a connector for an entry that has its defaults filled in.
func New(
	shared *Shared, name string, server config.Server, current func() (config.Server, bool), logger *slog.Logger,
) *Connector {
	c := &Connector{
		Shared: shared, current: current, name: name, server: server, logger: logger,
		Secrets: redact.New(server.AllSecrets()...),
	}
	c.Stderr = stderrlog.New(c.Secrets)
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

// Enabled implements server.World.
func (c *Connector) Enabled() bool {
	_, enabled := c.current()
	return enabled
}

// WatchFiles calls changed when the files of the entry's watch have changed, until stop is called.
// The instances of one server share the work.
func (c *Connector) WatchFiles(changed func()) (stop func()) {
	return c.files.Follow(c.server.Cwd, c.server.Watch, c.logger, changed)
}

// Subscriptions returns the URIs of the resources that any host wants updates of.
func (c *Connector) Subscriptions() (uris []string) {
	for _, host := range c.Inbound.Hosts() {
		uris = append(uris, host.SessionState().Subscriptions...)
	}
	slices.Sort(uris)
	return slices.Compact(uris)
}

// Subscribed implements server.World.
func (c *Connector) Subscribed() bool { return len(c.Subscriptions()) > 0 }

// resolve returns the entry as the config's source and the host's resolver have it now.
func (c *Connector) resolve(ctx context.Context, refresh bool) (config.Server, *fault.Error) {
	server := c.server
	if refresh {
		server, _ = c.current()
	}
	if c.Resolve != nil {
		given := server.WithDefaults()
		askHost := func() (config.Server, error) { return c.Resolve(WithUser(ctx, c.Owner.User), c.name, given) }
		resolved, err := guard.Await(ctx, c.Waits.HostGrace, askHost)
		if err != nil {
			return server, fault.OnDial(fault.From(err, fault.Lost, fault.ResolveFailed))
		}
		server = resolved
	}
	server, failure := c.identify(server.WithDefaults())
	if !reflect.DeepEqual(server, c.server) {
		c.Secrets.Learn(redact.FromEntry, server.AllSecrets()...)
	}
	return server, failure
}

// WithProfile fills in an identity header that takes its value from the profile.
func WithProfile(server config.Server, profile string) config.Server {
	if server.IdentityHeader.FromProfile {
		server.IdentityHeader.Value = profile
	}
	return server
}

// Close implements server.World.
func (c *Connector) Close() {
	c.SettleAuth(context.Background())
	c.Stderr.Close()
}
