// Package transport connects to MCP servers over stdio, Streamable HTTP and SSE, as the supervisor does.
//
// Its links differ from the SDK's own transports in what supervision needs: every write honours its
// deadline, one bad message or request does not end the session, failures are typed, and Close is
// bounded and leaves no process behind. A link works with a bare [mcp.Client], and as what a
// supervisor's Options.Transport returns.
package transport

import (
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/protocol/carrier"
)

// Link is a transport for one connection. Connect may be called once.
type Link interface {
	mcp.Transport
	// Identity is the SHA-256, in hex, of the inputs that the link connects with.
	Identity() string
	// Close ends the connection and all that it started, within 10 s. It must be called once Connect
	// has been, even if that failed, and may be called again.
	Close() error

	sealed() // so that later releases can add methods
}

// New resolves an entry's inputs once, and returns a link that will connect with exactly those:
// its command, environment and cwd, or its URL, headers and certificates. It starts nothing.
// A URL is reached by Streamable HTTP unless the entry asks for SSE. The error is an [*Error].
func New(server config.Server) (Link, error) {
	if err := server.Validate(); err != nil {
		return nil, &Error{Class: ClassFatal, Cause: fault.InvalidConfig, Err: err}
	}
	server = server.WithDefaults()
	if server.Transport == config.Custom {
		return nil, fault.New(ClassFatal, fault.InvalidConfig, "a custom transport needs the host's factory")
	}
	route, err := carrier.NewRoute(server)
	if err != nil {
		return nil, err
	}
	return &link{Route: route, limit: server.MaxMessageBytes}, nil
}

// Wrap makes a link of any transport. The SDK's two HTTP transports keep their client, and gain all
// that [New] gives. With any other, a request counts as sent once its write has begun.
func Wrap(t mcp.Transport) Link {
	return &link{Route: carrier.RouteOf(t)}
}

// Error is a failure, classified by its type or HTTP status and never by its text. Its fields are
//
//	Class      Class
//	Cause      string        // a stable code, listed in docs/failures.md
//	Status     int           // the HTTP status, if there was one
//	RetryAfter time.Duration // how long the server asked us to stay away
//	Err        error
//
// A host's transport factory or resolver may return one; any other error counts as [ClassLost].
type Error = fault.Error

// Class says what a failure means for the connection.
type Class = fault.Class

// The classes.
const (
	ClassLost       Class = fault.Lost       // may pass: back off and dial again
	ClassAuthFailed Class = fault.AuthFailed // credentials are missing or were refused
	ClassFatal      Class = fault.Fatal      // retrying does not cure it: park
	ClassRequest    Class = fault.Request    // one request failed; the connection may be healthy
)
