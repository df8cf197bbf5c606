package client

import (
	"context"
	"io"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/transport"
)

// Config is what one dial needs.
type Config struct {
	// Server has its defaults filled in.
	Server    config.Server
	Client    *mcp.Implementation
	Waits     *timing.Waits
	Auth      jsonrpc.Authorizer
	Inbound   *inbound.Handler
	Tolerated *jsonrpc.Tolerated
	Memory    *Memory
	FirstDial bool
	DialHooks DialHooks
}

// DialHooks is the world as a handshake needs it.
type DialHooks interface {
	// Dialer resolves the entry for one more connection.
	Dialer(ctx context.Context, overSSE bool) (transport.Dialer, *fault.Error)
	// Opened is told of each connection, with the child's process id or 0.
	Opened(pid int)
	// Discarded is told of each that is closed again, with the error of closing it.
	Discarded(error)
	// Respawned is told before a second child is started.
	Respawned()
	// Stderr takes a child's. Probing is called as the probe leaves, and what it returns when that is over.
	Stderr() io.Writer
	Probing() (over func(ProbeOutcome))
	// Noise counts output that is not JSON-RPC.
	Noise()
}

// ProbeOutcome is what a server made of the probe, as far as that explains what it printed meanwhile.
type ProbeOutcome int

// The outcomes.
const (
	ProbeOther         ProbeOutcome = iota // it answered, or died
	ProbeDeclined                          // it refused or ignored the probe
	ProbeCalledInvalid                     // it refused the probe as malformed, which servers tend to log
)
