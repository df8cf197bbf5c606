// Package gateway serves supervised MCP servers as one MCP server, over stdio or Streamable HTTP, to
// clients of both protocol eras. A client's connection outlives any number of the servers' crashes.
//
// It passes messages on as they were written, and leaves every decision about a server's life to a
// [mcpkeep.Supervisor]. docs/reference/gateway.md is its manual.
//
// Inside, an upstream holds the supervisor, and what is known of the servers. A conversation is one caller to that
// supervisor, with its own instances and tasks. A client is one peer, whose transport (stdio.go or http.go) reads its
// messages in order. Each request is then an exchange, which runs on a goroutine of its own. The upstream, each
// conversation and each client guard their own fields with a lock, which is never held while the supervisor is called.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

// Options configure a gateway. Every field is optional.
type Options struct {
	// Server names the one entry to stand in for, under its own names, capabilities and instructions.
	// Empty offers all the entries as one server, whose tools and prompts are named SERVER__NAME.
	Server string
	// Unnamed is set if Server is only a label, which a person did not choose. A model is then told the server's own name.
	Unnamed bool
	// MaxNameLength bounds the names of merged tools. The default is 50, and the least 16.
	MaxNameLength int
	// StartWait, if it is set, is how long merged servers that are still starting may hold up those that are ready.
	// The latecomers are announced. By default only a client that is known to give up early is answered early, and with a
	// negative value none is.
	StartWait time.Duration
	// AllowOrigins are those of the web pages that may call [Gateway.Handler], such as http://localhost:6274.
	AllowOrigins []string
	// Instance is for the entries that have none of their own. The zero value gives each HTTP client its own.
	Instance config.Instance
	// Supervisor is given to the gateway's supervisor. Relay, Approve and OnNotification
	// are the gateway's own, and are replaced.
	Supervisor mcpkeep.Options
}

// Gateway is an MCP server in front of supervised ones. Serve it with either [Gateway.ServeStdio] or
// [Gateway.Handler]. Its methods are safe for concurrent use.
type Gateway struct {
	opts Options
	// life ends at Close, which then waits for every job. A job must end with it.
	life context.Context
	end  context.CancelCauseFunc
	jobs jobs
	held heldCalls
	work work
	// ownName is what the server that it stands in for calls itself, if that is Unnamed.
	ownName atomic.Pointer[string]

	// mu guards the config and the upstream, which is nil until the servers are started.
	// applying is taken before it, and keeps configs in order.
	applying sync.Mutex
	mu       sync.Mutex
	cfg      *config.Config
	up       *upstream
}

// errClosed is also the cause with which requests end that are still to be answered.
var errClosed = errors.New("the gateway is closed")

// New returns a gateway for the servers of cfg. It starts none yet, since what it tells them depends on
// its clients. opts may be nil. The caller must Close it.
func New(cfg *config.Config, opts *Options) (*Gateway, error) {
	g := &Gateway{cfg: cfg}
	if opts != nil {
		g.opts = *opts
	}
	if cfg == nil {
		g.cfg = &config.Config{}
	}
	if _, known := g.cfg.Servers[g.opts.Server]; g.standsIn() && !known {
		return nil, fmt.Errorf("the config has no server %q", g.opts.Server)
	}
	if kind := g.opts.Instance; kind != "" && kind != config.Shared && !kind.IsPersonal() {
		return nil, fmt.Errorf("the instance %q is not shared, user or conversation", kind)
	}
	if g.longestToolName() < leastNameLength {
		return nil, fmt.Errorf("the limit on a tool's name must be at least %d", leastNameLength)
	}
	for _, origin := range g.opts.AllowOrigins {
		if err := checkOrigin(origin); err != nil {
			return nil, err
		}
	}
	g.life, g.end = context.WithCancelCause(context.Background())
	return g, nil
}

// standsIn reports whether the gateway passes for one server, and does not merge several.
func (g *Gateway) standsIn() bool { return g.opts.Server != "" }

// Apply makes cfg the gateway's config, as [mcpkeep.Supervisor.Apply] does. Clients stay connected, and
// are told that the lists have changed.
func (g *Gateway) Apply(ctx context.Context, cfg *config.Config) error {
	if cfg == nil {
		cfg = &config.Config{}
	}
	g.applying.Lock()
	defer g.applying.Unlock()
	g.mu.Lock()
	g.cfg = cfg
	u := g.up
	g.mu.Unlock()
	if u == nil {
		return nil
	}
	return u.apply(ctx, cfg)
}

// Supervisor returns the gateway's supervisor, for its status. It is nil until the servers are started.
func (g *Gateway) Supervisor() *mcpkeep.Supervisor {
	if u := g.upstream(); u != nil {
		return u.sup
	}
	return nil
}

func (g *Gateway) upstream() *upstream {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.up
}

// Close ends every client's requests, and stops the servers as [mcpkeep.Supervisor.Close] does.
func (g *Gateway) Close(ctx context.Context) (err error) {
	g.end(errClosed)
	if u := g.upstream(); u != nil {
		err = u.close(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, sideWait) // a job may be blocked in a write to the client on stdio
	defer cancel()
	if stuck := g.jobs.stop(ctx); stuck != nil {
		err = errors.Join(err, fmt.Errorf("gateway: a message to a client is still being written: %w", stuck))
	}
	return err
}

// startForHTTP starts the servers, unless that has been done.
func (g *Gateway) startForHTTP() (*upstream, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.up == nil {
		return g.startLocked(nil, introduction{})
	}
	if g.up.sole != nil {
		return nil, errors.New("the gateway serves a client on stdio, which has the servers to itself")
	}
	return g.up, nil
}

// joinOnStdio starts the servers for their one client. If that goes on in the other era, as it may after a
// probe, they are started afresh.
func (g *Gateway) joinOnStdio(c *client, as introduction) (*conversation, error) {
	if old := g.upstream(); old != nil {
		_ = old.close(g.life) // the stopping goes on in any case
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	u, err := g.startLocked(c, as)
	if err != nil {
		return nil, err
	}
	return u.sole, nil
}

func (g *Gateway) startLocked(sole *client, as introduction) (*upstream, error) {
	if g.life.Err() != nil {
		return nil, errClosed
	}
	u, err := newUpstream(g, g.cfg, sole, as)
	if err != nil {
		return nil, err
	}
	g.up = u
	g.jobs.start(u.watchLists)
	return u, nil
}
