// Package gateway serves supervised MCP servers as one MCP server, over stdio or Streamable HTTP, to
// clients of both protocol eras. A client's connection outlives any number of the servers' crashes.
//
// It passes messages on as they were written, and leaves every decision about a server's life to a
// [mcpkeep.Supervisor]. docs/gateway.md is its manual.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

// Options configure a gateway. Every field is optional.
type Options struct {
	// Server names the one entry to stand in for, under its own names, capabilities and instructions.
	// Empty offers all the entries as one server, whose tools and prompts are named SERVER__NAME.
	Server string
	// Supervisor is given to each supervisor that the gateway starts. Relay, Approve and OnNotification
	// are the gateway's own, and are replaced.
	Supervisor mcpkeep.Options
}

// Gateway is an MCP server in front of supervised ones. Serve it with either [Gateway.ServeStdio] or
// [Gateway.Handler]. Its methods are safe for concurrent use.
type Gateway struct {
	opts Options
	// life ends at Close, which then waits for every job of the workers. A job must end with it.
	life    context.Context
	end     context.CancelFunc
	workers *workers

	held     heldCalls
	metadata metadataCache

	// There is an upstream, which is a supervisor and its clients, for each era spoken to servers.
	// mu guards the config and that set. applying is taken before it, and keeps configs in order.
	applying  sync.Mutex
	mu        sync.Mutex
	cfg       *config.Config
	upstreams map[config.Protocol]*upstream
	latest    *upstream
}

var errClosed = errors.New("the gateway is closed")

// New returns a gateway for the servers of cfg. It starts none yet, since what it tells them depends on
// its clients. opts may be nil. The caller must Close it.
func New(cfg *config.Config, opts *Options) (*Gateway, error) {
	g := &Gateway{cfg: cfg, workers: newWorkers(), upstreams: map[config.Protocol]*upstream{}}
	if opts != nil {
		g.opts = *opts
	}
	if cfg == nil {
		g.cfg = &config.Config{}
	}
	if _, known := g.cfg.Servers[g.opts.Server]; g.standsIn() && !known {
		return nil, fmt.Errorf("the config has no server %q", g.opts.Server)
	}
	g.life, g.end = context.WithCancel(context.Background())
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
	upstreams := slices.Collect(maps.Values(g.upstreams))
	g.mu.Unlock()
	var errs []error
	for _, u := range upstreams {
		errs = append(errs, u.apply(ctx, cfg))
	}
	return errors.Join(errs...)
}

// Supervisor returns the supervisor that was started last, for its status, or nil if none has been.
func (g *Gateway) Supervisor() *mcpkeep.Supervisor {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.latest == nil {
		return nil
	}
	return g.latest.sup
}

// Close ends every client's requests, and stops the servers as [mcpkeep.Supervisor.Close] does.
func (g *Gateway) Close(ctx context.Context) error {
	g.mu.Lock()
	g.end()
	upstreams := slices.Collect(maps.Values(g.upstreams))
	g.mu.Unlock()
	errs := make([]error, len(upstreams))
	var closing sync.WaitGroup
	for i, u := range upstreams {
		closing.Go(func() { errs[i] = u.close(ctx) })
	}
	closing.Wait()
	return errors.Join(errors.Join(errs...), g.awaitWork(ctx))
}

// awaitWork gives up on a job that is blocked in a write to the client on stdio.
func (g *Gateway) awaitWork(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, errandWait)
	defer cancel()
	if err := g.workers.stop(ctx); err != nil {
		return fmt.Errorf("gateway: a message to a client is still being written: %w", err)
	}
	return nil
}

// sharedUpstream returns the upstream for the HTTP clients of an era. Merged servers are started only
// once, and in the era in which they can ask questions of any client.
func (g *Gateway) sharedUpstream(era config.Protocol) (*upstream, error) {
	if !g.standsIn() {
		era = config.Legacy
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if u := g.upstreams[era]; u != nil {
		return u, nil
	}
	return g.startLocked(introduction{era: era, capabilities: sharedCapabilities})
}

// ownUpstream returns the upstream of the client on stdio, which introduces itself to the servers. One
// that goes on in the other era, as it may after a probe, gets the servers started afresh.
func (g *Gateway) ownUpstream(as introduction) (*upstream, error) {
	g.mu.Lock()
	old := g.latest
	g.mu.Unlock()
	if old != nil && old.era == as.era {
		return old, nil
	}
	if old != nil {
		_ = old.close(g.life) // the stopping goes on, and Close reports what is left
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.startLocked(as)
}

func (g *Gateway) startLocked(as introduction) (*upstream, error) {
	if g.life.Err() != nil {
		return nil, errClosed
	}
	u, err := newUpstream(g, g.cfg, as)
	if err != nil {
		return nil, err
	}
	g.upstreams[as.era], g.latest = u, u
	g.workers.start(u.watchLists)
	g.workers.start(u.notifyServers)
	return u, nil
}
