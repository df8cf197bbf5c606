package connector

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/child/osv"
	"github.com/mcpkeep/mcpkeep/internal/protocol/session"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
	"github.com/mcpkeep/mcpkeep/internal/server/driver"
	"github.com/mcpkeep/mcpkeep/transport"
)

// Dial implements driver.World.
func (c *Connector) Dial(ctx context.Context, attended bool, pauses *timing.Pauses) (driver.Conn, *listing.Listing, *fault.Error) {
	first := !c.dialled
	c.dialled = true
	c.update(func(i *Info) { i.Step, i.PID = StepConfig, 0 })
	server, failure := c.resolve(ctx, !first)
	if failure == nil {
		failure = c.checkMalware(ctx, server, pauses)
	}
	if failure != nil {
		return nil, nil, failure
	}
	if target := cmp.Or(server.URL, server.Command); target != c.learntAbout {
		c.learntAbout, c.useSSE, c.legacyUntil, c.preflighted = target, false, time.Time{}, false
		c.quirks.Modern.Store(false)
	}
	if first {
		defer c.takeTurn(ctx, pauses)()
	}
	var live *conn
	var tools *listing.Listing
	failure = c.withLogin(ctx, server, attended, pauses, func(auth wire.Authorizer) (failure *fault.Error) {
		live, tools, failure = c.connect(ctx, server, auth)
		return failure
	})
	if failure != nil {
		return nil, nil, failure
	}
	c.enter("")
	return live, tools, nil
}

// takeTurn keeps processes that start together from all installing one package at once. It fails open.
func (c *Connector) takeTurn(ctx context.Context, pauses *timing.Pauses) (unlock func()) {
	if c.StateDir != "" {
		defer pauses.Begin()()
		ctx, cancel := context.WithTimeout(ctx, c.Waits.FirstDialLock)
		defer cancel()
		unlock, err := statefile.Lock(ctx, filepath.Join(c.StateDir, "locks", statefile.Name(c.name)+".lock"))
		if err == nil {
			return unlock
		}
		c.logger.Debug("dialling without the first-dial lock", "error", err)
	}
	return func() {}
}

func (c *Connector) checkMalware(ctx context.Context, server config.Server, pauses *timing.Pauses) *fault.Error {
	if !server.MalwareCheck || server.URL != "" {
		return nil
	}
	defer pauses.Begin()() // a slow OSV must not time the dial out
	ctx, cancel := context.WithTimeout(ctx, c.Waits.MalwareCheck)
	defer cancel()
	for _, p := range osv.Packages(server.Command, server.Args) {
		if advisory, err := c.OSV.Check(ctx, p); advisory != "" {
			return fault.New(fault.Fatal, fault.Malware, "package %s is known malware (%s), and was not run", p.Name, advisory)
		} else if err != nil {
			c.logger.Warn("the malware check failed, so the server starts unchecked", "error", c.Secrets.Text(err.Error()))
		}
	}
	return nil
}

// connect shakes hands and lists the tools.
func (c *Connector) connect(ctx context.Context, server config.Server, auth wire.Authorizer) (*conn, *listing.Listing, *fault.Error) {
	cfg := session.Config{
		Waits: c.Waits, Client: c.Client, MaxMessage: server.MaxMessageBytes, Stderr: c.Stderr, Noise: c.noise,
		Handlers: c.Inbound.Options, LogLevel: c.Inbound.LogLevel(ctx), Quirks: &c.quirks, Auth: auth,
	}
	s, failure := c.negotiate(ctx, server, cfg)
	if failure != nil {
		return nil, nil, failure
	}
	hello := s.Hello()
	const longestInstructions = 32 << 10
	instructions := c.Secrets.Excerpt(hello.Instructions, longestInstructions)
	c.update(func(i *Info) {
		i.Step, i.Protocol, i.Instructions = StepList, hello.ProtocolVersion, instructions
	})
	live := &conn{Session: s, connector: c, cacheKey: c.cacheKey(server, c.Info().Identity)}
	tools, failure := live.List(ctx)
	if failure == nil && s.Changed() { // servers often add tools just after the handshake
		tools, failure = live.List(ctx)
	}
	if failure != nil {
		c.discard(s)
		return nil, nil, session.OnDial(failure)
	}
	return live, tools, nil
}

// negotiate finds the era and the transport, with at most one more spawn, and remembers only what
// that try confirms.
func (c *Connector) negotiate(ctx context.Context, server config.Server, cfg session.Config) (*session.Session, *fault.Error) {
	mayFallBack := server.Transport == ""
	if mayFallBack && c.useSSE {
		server.Transport = config.SSE
	}
	if server.Protocol == "" && time.Now().Before(c.legacyUntil) {
		server.Protocol = config.Legacy
	}
	s, evidence, failure := c.shakeHands(ctx, server, cfg)
	if evidence == session.DiedOnDiscover && server.URL != "" { // one reset says nothing, and asking again is cheap
		s, evidence, failure = c.shakeHands(ctx, server, cfg)
	}
	switch {
	case failure == nil:
		if evidence == session.IgnoresDiscover {
			c.legacyUntil = time.Now().Add(c.Waits.EraMemory)
		}
		return s, nil
	case ctx.Err() != nil:
		return nil, failure
	case evidence == session.DiedOnDiscover && !c.quirks.Modern.Load():
		server.Protocol = config.Legacy
		if s, _, failure = c.shakeHands(ctx, server, cfg); failure == nil {
			c.legacyUntil = time.Now().Add(c.Waits.EraMemory)
		}
	case evidence == session.SlowDiscover:
		s, _, failure = c.shakeHands(ctx, server, cfg)
	case evidence == session.NotStreamable && mayFallBack && !c.useSSE && server.Protocol != config.Modern:
		server.Transport = config.SSE
		var sseFailure *fault.Error
		if s, _, sseFailure = c.shakeHands(ctx, server, cfg); sseFailure == nil || sseFailure.Class == fault.AuthFailed {
			c.useSSE, failure = true, sseFailure
		} else {
			c.update(func(i *Info) { i.Transport = config.HTTP })
		}
	case failure.Cause != fault.ConnectionRefused && failure.Class != fault.AuthFailed:
		// The server may have been replaced by one of another kind.
		c.useSSE, c.legacyUntil = false, time.Time{}
		if evidence == session.DiedOnDiscover {
			c.quirks.Modern.Store(false)
		}
	}
	return s, failure
}

type preflighter interface{ Preflight(context.Context) error }

func (c *Connector) shakeHands(ctx context.Context, server config.Server, cfg session.Config) (*session.Session, session.Evidence, *fault.Error) {
	if server.Transport == config.Stdio {
		c.enter(StepSpawn)
		c.Stderr.Reset()
	}
	link, failure := c.newLink(ctx, server)
	if failure != nil {
		return nil, session.NoEvidence, failure
	}
	c.update(func(i *Info) { i.Step, i.Transport, i.Identity = StepHandshake, TransportOf(server), link.Identity() })
	if failure := c.preflight(ctx, server, link); failure != nil {
		_ = link.Close() // it holds only idle sockets
		return nil, session.NoEvidence, failure
	}
	if cfg.Protocol = server.Protocol; server.Transport == config.SSE {
		cfg.Protocol = config.Legacy
	}
	s, evidence, failure := session.Open(ctx, link, cfg)
	child, isChild := link.(wire.Child)
	switch {
	case failure == nil && isChild:
		c.update(func(i *Info) { i.PID = child.PID() })
	case failure == nil:
	case isChild && child.PID() == 0:
		c.enter(StepSpawn)
		fallthrough
	default:
		if c.discard(s); ctx.Err() != nil {
			c.quirks.Modern.Store(false) // it may have been replaced by a server that ignores server/discover
		}
		return nil, evidence, failure
	}
	return s, evidence, nil
}

func (c *Connector) preflight(ctx context.Context, server config.Server, link transport.Link) *fault.Error {
	checker, isHTTP := link.(preflighter)
	if !isHTTP || c.preflighted || server.SkipPreflight || c.usesOAuth() || TransportOf(server) != config.HTTP {
		return nil
	}
	hooks := wire.NewHooks()
	hooks.Waits = new(*c.Waits)
	hooks.Waits.Preflight = min(c.Waits.Preflight, server.ConnectTimeout/2)
	if err := checker.Preflight(wire.WithHooks(ctx, hooks)); err != nil {
		return fault.From(err, fault.Fatal, fault.NotMCP)
	}
	c.preflighted = true
	return nil
}

func (c *Connector) discard(s *session.Session) {
	if err := s.Close(); err != nil {
		c.logger.Warn("a failed dial did not close cleanly", "error", err)
	}
	c.Stderr.Flush()
}

func (c *Connector) noise() {
	if c.Skipped.Add(1) == 1 {
		c.logger.Warn("the server sends output that is not JSON-RPC; it is skipped, and counted in status")
	}
}

// A conn is a session whose tool lists are logged and cached.
type conn struct {
	*session.Session
	connector *Connector
	cacheKey  string
}

func (k *conn) List(ctx context.Context) (*listing.Listing, *fault.Error) {
	tools, failure := k.Session.List(ctx)
	if failure != nil {
		return nil, failure
	}
	c := k.connector
	for i, reason := range tools.Dropped {
		tools.Dropped[i] = c.Secrets.Text(reason)
	}
	if c.server.Lazy && c.StateDir != "" {
		if err := listing.Save(c.StateDir, k.cacheKey, tools); err != nil {
			c.logger.Warn("the tool cache could not be written", "error", err)
		}
	}
	return tools, nil
}

func (k *conn) Close() error {
	err := k.Session.Close()
	k.connector.Stderr.Flush()
	k.connector.update(func(i *Info) { i.PID = 0 })
	return err
}
