// Package inbound handles what a server asks of the host: sampling, elicitation and log messages.
package inbound

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

const (
	maxLogCharacters = 2000
	// maxOpenRequests bounds how many requests of one server can wait on the host at once.
	maxOpenRequests = 16
)

// Host is one supervisor's functions, bound to one server's name. Nil ones are not advertised.
type Host struct {
	Sample  func(ctx context.Context, model string, params *mcp.CreateMessageWithToolsParams) (*mcp.CreateMessageWithToolsResult, error)
	Approve func(ctx context.Context, params *mcp.CreateMessageWithToolsParams) error
	Elicit  func(ctx context.Context, params *mcp.ElicitParams) (*mcp.ElicitResult, error)
}

type hostKey struct{}

// WithHost says whose call a context belongs to, on a connection that supervisors share.
func WithHost(ctx context.Context, host *Host) context.Context {
	return context.WithValue(ctx, hostKey{}, host)
}

// Handler serves one server, across its connections.
type Handler struct {
	// Server has its defaults filled in.
	Server  config.Server
	Logger  *slog.Logger
	Secrets *redact.Redactor
	// Host serves the requests that cannot be tied to a call.
	Host atomic.Pointer[Host]

	Requests, Errors, ToolUses atomic.Int64 // of sampling

	open   atomic.Int32
	mu     sync.Mutex
	recent []time.Time // sampling requests within the last minute
}

// Options returns client options that advertise only what the host handles.
func (h *Handler) Options(connection *timing.Pauses) *mcp.ClientOptions {
	host, can := h.Host.Load(), &mcp.ClientCapabilities{}
	options := &mcp.ClientOptions{Capabilities: can, LoggingMessageHandler: h.log}
	if host.Sample != nil && !h.Server.Sampling.Disabled {
		if can.Sampling = (&mcp.SamplingCapabilities{}); *h.Server.Sampling.MaxToolRounds > 0 {
			can.Sampling.Tools = &mcp.SamplingToolsCapabilities{}
		}
		options.CreateMessageWithToolsHandler = func(ctx context.Context, req *mcp.CreateMessageWithToolsRequest) (*mcp.CreateMessageWithToolsResult, error) {
			return h.sample(ctx, req.Params, connection)
		}
	}
	if host.Elicit != nil && !h.Server.Elicitation.Disabled {
		can.Elicitation = &mcp.ElicitationCapabilities{Form: &mcp.FormElicitationCapabilities{}, URL: &mcp.URLElicitationCapabilities{}}
		options.ElicitationHandler = func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return h.elicit(ctx, req.Params, connection)
		}
	}
	return options
}

func (h *Handler) hostOf(ctx context.Context) *Host {
	if host, ok := ctx.Value(hostKey{}).(*Host); ok {
		return host
	}
	return h.Host.Load()
}

// pause stops the clock of the call that the request belongs to. In the older era that cannot be
// known, so it stops the clock of every call on the connection.
func pause(ctx context.Context, connection *timing.Pauses) (end func()) {
	if receipt := wire.ReceiptFrom(ctx); receipt != nil && receipt.Pauses != nil {
		return receipt.Pauses.Begin()
	}
	return connection.Begin()
}

// ask holds one of the host's functions to a time limit, whether or not it heeds its context.
func ask[T any](ctx context.Context, h *Handler, limit time.Duration, call func(context.Context) (T, error)) (T, error) {
	type answer struct {
		value T
		err   error
	}
	var none T
	if h.open.Add(1) > maxOpenRequests {
		h.open.Add(-1)
		return none, fmt.Errorf("more than %d requests are waiting on the host", maxOpenRequests)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	answers := make(chan answer, 1)
	go func() {
		value, err := call(ctx)
		h.open.Add(-1)
		answers <- answer{value, err}
	}()
	select {
	case a := <-answers:
		return a.value, a.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

func (h *Handler) elicit(ctx context.Context, params *mcp.ElicitParams, connection *timing.Pauses) (*mcp.ElicitResult, error) {
	defer pause(ctx, connection)()
	result, err := ask(ctx, h, h.Server.Elicitation.Timeout, func(ctx context.Context) (*mcp.ElicitResult, error) {
		return h.hostOf(ctx).Elicit(ctx, params)
	})
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return &mcp.ElicitResult{Action: "cancel"}, nil
	}
	return result, h.forServer(err)
}

// forServer redacts an error that is about to be sent to the server.
func (h *Handler) forServer(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(h.Secrets.Excerpt(err.Error(), maxLogCharacters))
}

func (h *Handler) log(ctx context.Context, req *mcp.LoggingMessageRequest) {
	level := slogLevel(string(req.Params.Level))
	if !h.Logger.Enabled(ctx, level) {
		return
	}
	text, isText := req.Params.Data.(string)
	if !isText {
		encoded, _ := json.Marshal(req.Params.Data) // it was JSON a moment ago
		text = string(encoded)
	}
	h.Logger.Log(ctx, level, "server log", "logger", h.Secrets.Excerpt(req.Params.Logger, 100), "text", h.Secrets.Excerpt(text, maxLogCharacters))
}

func slogLevel(name string) slog.Level {
	switch name {
	case "debug":
		return slog.LevelDebug
	case "warning":
		return slog.LevelWarn
	case "error", "critical", "alert", "emergency":
		return slog.LevelError
	}
	return slog.LevelInfo
}

// LogLevel returns the lowest level that the host's logger would keep, or "".
func (h *Handler) LogLevel(ctx context.Context) mcp.LoggingLevel {
	for _, name := range []string{"debug", "info", "warning", "error"} {
		if h.Logger.Enabled(ctx, slogLevel(name)) {
			return mcp.LoggingLevel(name)
		}
	}
	return ""
}
