// Package transport moves JSON-RPC messages over stdio, Streamable HTTP, SSE or any mcp.Transport, and
// reports what became of each. It knows no method's meaning, and repeats nothing that may have run.
//
// A message is sent on its sender's goroutine. Each connection owns the goroutines that read what arrives unasked,
// and they hand it to a [Sink]. Close ends them.
package transport

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// Dialer is a way to reach a server, with its inputs already resolved.
type Dialer interface {
	// Identity is the SHA-256, in hex, of those inputs.
	Identity() string
	// Open makes one connection. ctx bounds only the opening. If it fails, it leaves nothing behind.
	Open(ctx context.Context, env Env) (Transport, *fault.Error)
}

// NewDialer resolves an entry that has its defaults filled in, and a command or a URL. It starts nothing.
func NewDialer(server config.Server) (Dialer, error) {
	if server.URL != "" {
		return newWebDialer(server)
	}
	return newStdioDialer(server)
}

// Env is what a connection needs besides its dialer.
type Env struct {
	Waits      *timing.Waits
	MaxMessage int
	Stderr     io.Writer
	Auth       jsonrpc.Authorizer // nil without OAuth
	Tolerated  *jsonrpc.Tolerated
	Sink       Sink
	// Secrets, unless it is nil, learns the cookies that a server sets.
	Secrets *redact.Redactor
	// KeepsUTF8 sends a child text as it was written. Otherwise it is escaped, which any code page can read.
	KeepsUTF8 bool
}

// Sink hears what arrives on a connection. Its methods are called concurrently, and must not block.
type Sink interface {
	// Receive takes a message. during is the id of the request whose own stream carried it, or 0.
	Receive(m jsonrpc.Message, during int64)
	// Noise says that something that is not JSON-RPC was skipped.
	Noise()
	// Ended says that nothing more will arrive unasked.
	Ended(*fault.Error)
	// Doubt says that something failed that a keepalive should look into.
	Doubt()
	// Throttled passes on a Retry-After.
	Throttled(time.Duration)
	// Reopened says that notifications may have been missed.
	Reopened()
	// Blocked says that a request is slow, and that the notification stream may be what holds it up.
	Blocked()
}

// Transport is one connection. It is safe for concurrent use.
type Transport interface {
	// Send hands over one message, and returns by the end of ctx.
	Send(ctx context.Context, out Outgoing) SendResult
	// Close ends the connection and all that it started, within 10 s. It may be called again.
	Close() error
}

// WaitsForResponse reports whether a transport's Send lasts until the server responds over HTTP.
func WaitsForResponse(c Transport) bool {
	switch c.(type) {
	case *Streamable, *sse:
		return true
	}
	return false
}

// Child is a transport with a process behind it.
type Child interface {
	PID() int
	// Unread reports whether the child is known not to have read all that was written to it.
	Unread() bool
}

// Outgoing is one message to send.
type Outgoing struct {
	// Body is the message on one line. The transport owns it from now on.
	Body []byte
	// IsRequest is set if it expects an answer, and ID is then its id.
	IsRequest bool
	ID        int64

	// Header holds the protocol's own HTTP headers, and may be nil. The transport owns it too.
	Header http.Header
	// Stateless is set on protocol 2026-07-28, which has no sessions and resumes no stream.
	Stateless bool
	// Answered, if not nil, is set once the sink has been given something that answers the request.
	Answered *atomic.Bool
}

// Delivery is what is known of whether a request ran.
type Delivery int

// The deliveries. Only proof gives one of the first two.
const (
	NotSent    Delivery = iota // it never left
	Refused                    // it arrived, and was turned away unrun
	MayHaveRun                 // anything else, an answer included
)

// SendResult says what became of a message. If a request has neither an answer nor a failure yet, its
// answer will reach the sink.
type SendResult struct {
	Delivery Delivery
	// Answer is the response, if it came back on the request's own HTTP exchange.
	Answer *jsonrpc.Message
	// Failure may come with an answer, whose HTTP status it then explains.
	Failure *fault.Error
	// SessionInDoubt marks a 400 that some servers give for a session that they have forgotten.
	// If a keepalive shows that this one has, the request did not run.
	SessionInDoubt bool
	// Unanswerable, if not nil, is closed should it turn out that no stream can bring the answer.
	Unanswerable <-chan struct{}
}

// failed is the result for a message that met an error, which may be only the end of its context.
func failed(delivery Delivery, err error) SendResult {
	return SendResult{Delivery: delivery, Failure: fault.From(err, fault.Lost, fault.ConnectionBroken)}
}

// ErrClosed is the failure of whatever meets a connection that we have closed.
func ErrClosed() *fault.Error {
	return fault.New(fault.Lost, fault.ConnectionBroken, "the connection is closed")
}
