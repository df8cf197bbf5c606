// Package wire is what a transport and the session above it tell each other behind the SDK's back.
// The SDK's errors cannot say whether a request was sent, so these facts travel in contexts.
package wire

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// Hooks configure one connection, and hear about it. None of the functions may block.
type Hooks struct {
	Waits      *timing.Waits
	MaxMessage int
	Stderr     io.Writer
	Auth       Authorizer // nil without OAuth

	Lost       func(*fault.Error)  // the connection failed
	Doubt      func()              // something failed that a keepalive should look into
	Throttled  func(time.Duration) // the server sent Retry-After
	Reopened   func()              // notifications may have been missed
	LateAnswer func()              // an abandoned request was answered
	Progress   func(params []byte) // a progress notification arrived
	Noise      func()              // something that is not JSON-RPC was skipped
}

// Authorizer supplies credentials. It is used for the server's own origin only.
type Authorizer interface {
	// Authorize adds credentials to req, and returns the token that it used, or "".
	Authorize(req *http.Request) (token string, err error)
	// Answered sees every response. After a 401 or 403, again asks for the request to be authorized and sent once more;
	// retries counts how often that has happened to this request, and the transport allows 3 at most.
	Answered(ctx context.Context, token string, resp *http.Response, retries int) (again bool, err error)
}

// Child is the process behind a stdio link.
type Child interface {
	PID() int
	// Unread reports whether the child is known not to have read all that was written to it.
	Unread() bool
}

// NewHooks returns hooks with the default limits that ignore everything.
func NewHooks() *Hooks {
	const defaultMaxMessage = 64 << 20
	ignore := func() {}
	return &Hooks{
		Waits: timing.Default(), MaxMessage: defaultMaxMessage, Stderr: io.Discard,
		Lost: func(*fault.Error) {}, Throttled: func(time.Duration) {}, Progress: func([]byte) {},
		Doubt: ignore, Reopened: ignore, LateAnswer: ignore, Noise: ignore,
	}
}

type hooksKey struct{}

// WithHooks returns a context for a link's Connect.
func WithHooks(ctx context.Context, h *Hooks) context.Context {
	return context.WithValue(ctx, hooksKey{}, h)
}

// HooksFrom returns the context's hooks, or new ones.
func HooksFrom(ctx context.Context) *Hooks {
	if h, ok := ctx.Value(hooksKey{}).(*Hooks); ok {
		return h
	}
	return NewHooks()
}

// TooLarge is the failure of a message over the size limit.
func TooLarge(class fault.Class, limit int) *fault.Error {
	return fault.New(class, fault.TooLarge, "a message is larger than the limit of %d bytes (max_message_bytes)", limit)
}
