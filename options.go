package mcpkeep

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/testhook"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/internal/server"
)

// Options configure a supervisor. Every field is optional. The functions may be called
// concurrently, may call the supervisor, and must return when their context ends. A panic in one is
// recovered, and fails only what it was called for. That does not hold for Intercept and OnCall, which
// run on the caller's goroutine.
type Options struct {
	// Logger gets mcpkeep's log and the servers' own log messages. Nil logs nothing.
	Logger *slog.Logger
	// StateDir is where tool caches, tokens, pins, locks and stderr logs are kept. Empty writes no file.
	StateDir string
	// KeepRecords gives every server a record in StateDir, and not only a lazy one. The server is still dialled at once,
	// but until it connects it offers the tools of its last start, and [Status.FailedBefore] is known.
	KeepRecords bool
	// Stderr returns where a child's stderr is passed on, or nil. It is asked once for each instance, at its first dial.
	// The text is redacted, and a line with no end comes after 200 ms. Writes are made behind a queue of 1 MiB, so one
	// that blocks holds up nothing but Close, and that for a second.
	Stderr func(server string) io.Writer
	// OnTransition hears of every step, from the first, in order for each server. It runs on a
	// goroutine of its own, behind a queue of 4,096; see [Transition.Missed]. Close waits for it and for
	// OnNotification, except for the one that has called Close.
	OnTransition func(Transition)
	// OnNotification hears the servers' notifications, other than progress, in order for each instance. It
	// runs on a goroutine of its own, behind a queue of 256 for each; see [Notification.Missed].
	OnNotification func(Notification)
	// Client is how the host introduces itself to servers.
	Client *mcp.Implementation

	// Transport makes the transport of an entry whose Transport is [config.Custom], once for each dial.
	Transport func(ctx context.Context, server string) (mcp.Transport, error)
	// Resolve may change where an entry connects to (its command, args, env and cwd, or its URL,
	// headers and TLS) before each dial: for endpoints that rotate, or to give a user's instance that user's
	// headers or environment. See [UserOf] and [ErrLoginNeeded].
	Resolve func(ctx context.Context, name string, server config.Server) (config.Server, error)
	// SetUp runs on each new connection, before its tools are listed and any call is let through: to log in,
	// or choose a project. It must use the session as [Supervisor.Do]'s function does, and is bounded by
	// connect_timeout. An error fails the dial, with the cause set_up_failed. A call to that server through
	// the supervisor would wait for SetUp itself.
	SetUp func(ctx context.Context, server string, session *mcp.ClientSession) error

	// Approve is asked about each call to an untrusted server, and about each of its sampling requests. It is
	// also asked about Do, and about any other request but a listing or bookkeeping. An error, or a nil Approve,
	// refuses. See [Approval.ReadOnly] for the one approval that covers later calls.
	Approve func(ctx context.Context, request Approval) error
	// Sample runs the host's model for a server. Nil offers no sampling.
	Sample func(ctx context.Context, request SamplingRequest) (*mcp.CreateMessageWithToolsResult, error)
	// Elicit puts a server's question, a form or a URL, to a person. Nil offers no elicitation.
	// Here and in Sample and Approve, ctx has the values of the call that led to the question, if one did.
	Elicit func(ctx context.Context, server string, params *mcp.ElicitParams) (*mcp.ElicitResult, error)
	// Relay, for a proxy, takes the servers' requests in place of Sample and Elicit.
	Relay *Relay

	// Login shows a person an OAuth authorization URL. It returns "" to have mcpkeep wait for the
	// browser to reach its loopback callback, or else the address that the browser was sent to.
	// It is called only for [Supervisor.Login], a server's first dial and [Supervisor.Reconnect],
	// never by a timer, and never for a user's instance. With neither this nor DeviceLogin, nobody is present.
	Login func(ctx context.Context, server, authURL string) (redirect string, err error)
	// DeviceLogin shows a person the code of a device login, which needs no browser on this machine, and
	// may return at once. It is called when Login would be: for an entry whose flow is [config.Device],
	// and for any other login if Login is nil.
	DeviceLogin func(ctx context.Context, server string, code DeviceCode) error
	// Tokens keeps OAuth tokens. Nil means files under StateDir or, without one, memory.
	Tokens TokenStore

	// Profile names this supervisor, for identity headers and to keep its tokens apart ("default").
	Profile string
	// Pool shares connections with the other supervisors that are given it.
	Pool *Pool
	// Intercept wraps every request that the host or a gateway's client makes, once its server is known. It may
	// change the request, refuse it, or answer it itself. An error of its own making reaches the caller inside
	// an [*Error] with the cause host_error, as [ErrNotSent] unless the request may have run.
	Intercept func(ctx context.Context, request *Request, next Handler) (*Response, error)
	// OnCall hears of each such request when it has ended, refused ones included. The caller waits for it.
	OnCall func(ctx context.Context, record CallRecord)

	overrides   testhook.Overrides
	ignoreCache bool
}

func init() {
	testhook.Of = func(options any) *testhook.Overrides { return &options.(*Options).overrides }
}

// Relay hands the servers' requests on to a client of the host's own, as they were written. The entry can
// still disable sampling and elicitation, an untrusted server's sampling still needs approval, and the
// entry's roots come first. The other limits on sampling, and the servers' log level, are the client's business.
//
// With a Relay, a progress token that the host puts into a request's _meta stays there, and
// [Options.OnNotification] hears its progress in the call's place. And text goes to a child unescaped,
// except on Windows.
type Relay struct {
	// Capabilities is what to advertise: a JSON object, as in the protocol's clientCapabilities.
	Capabilities json.RawMessage
	// PreferLegacy speaks the legacy era to a server that has both, since only there can it send requests.
	// A server that refuses that era is still used, and an entry's own Protocol comes first.
	PreferLegacy bool
	// Answer returns the result of one request. It has the elicitation timeout, and its ctx is as Elicit's.
	// The code of a [*jsonrpc.Error] reaches the server.
	Answer func(ctx context.Context, server, method string, params json.RawMessage) (json.RawMessage, error)
}

func (r Relay) checked() (*server.Relay, error) {
	if r.Answer == nil {
		return nil, errors.New("it needs an Answer")
	}
	capabilities, err := jsonrpc.EncodeObject("capabilities", r.Capabilities)
	r.Capabilities = bytes.Clone(capabilities)
	return (*server.Relay)(&r), err
}

// Approval is what an untrusted server is about to be sent, or has asked for. Tool, Method and Sampling
// are all empty for [Supervisor.Do].
type Approval struct {
	// Instance is as in [Status].
	Server, Instance string
	// Tool is the server's own name for the tool, and Arguments exactly what it will be sent.
	Tool      string
	Arguments json.RawMessage
	// ReadOnly is set if the server marks the tool read-only, and the entry is not AlwaysAsk. To approve the call is
	// then to believe the mark: the conversation's later calls of the tool are not asked about, until its
	// definition changes.
	ReadOnly bool
	// Method is set instead of Tool for any other [Supervisor.Request], whose params are then the Arguments.
	Method string
	// Sampling is set instead when the server asks to use the host's model.
	Sampling *mcp.CreateMessageWithToolsParams
}

// SamplingRequest is a server's request to the host's model, within the entry's limits.
type SamplingRequest struct {
	Server string
	// Model is the configured model, or else the server's hint. Empty leaves the choice to the host.
	Model  string
	Params *mcp.CreateMessageWithToolsParams
}

// Pool lets supervisors share one connection, and one machine, for entries that connect with the
// same inputs and have the same sampling and elicitation policy. Each keeps its own tools, filters,
// trust and call timeout; the other settings are those of the entry that came first. A pooled
// entry takes a new URL or headers only through Apply. Entries with OAuth, a custom transport, roots, a
// helper, a watch or instances for each caller are never pooled, nor are those of a supervisor with Resolve, SetUp or Relay,
// and a pooled entry never signs in. The zero value is ready to use.
type Pool struct{ instances server.Pool }

// TokenStore keeps OAuth records, which are opaque, versioned and secret. Keys are safe as file names.
// Each method has 20 s. A store that can tell of changes should be a [TokenWatcher] too.
// Load and Save are called while a lock is held; see [TokenLockLimiter]. keeptest.CheckTokenStore tests a store.
type TokenStore interface {
	// Load returns nil, and no error, for a key that has no record.
	Load(ctx context.Context, key string) ([]byte, error)
	// Save replaces a record atomically.
	Save(ctx context.Context, key string, record []byte) error
	// Delete is no error for a key that has no record.
	Delete(ctx context.Context, key string) error
	// Lock excludes everyone else who uses the store, in any process, from key. It is held for a
	// whole refresh, and must be freed if its holder dies.
	Lock(ctx context.Context, key string) (unlock func(), err error)
}
