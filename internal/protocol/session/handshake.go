package session

import (
	"bytes"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

const (
	firstModernVersion = "2026-07-28"
	lastLegacyVersion  = "2025-11-25"

	methodDiscover    = "server/discover"
	methodInitialize  = "initialize"
	methodInitialized = "notifications/initialized"
)

// Evidence is what a handshake showed about the server's era or transport.
type Evidence int

// The kinds of evidence. A slow start or a passing fault gives none.
const (
	NoEvidence      Evidence = iota
	IgnoresDiscover          // it answered initialize, which was sent later
	DiedOnDiscover           // it ended after reading the request
	SlowDiscover             // it answered in the end, and then refused initialize
	NotStreamable            // it refused the POST of initialize as such
)

// A handshake watches the SDK's negotiation from its sending middleware. The SDK would wait for
// server/discover for ever, and falls back to the old era on any failure at all.
type handshake struct {
	session  *Session
	over     bool
	evidence Evidence
	// failure ends the handshake, and keeps the SDK from sending anything more.
	failure *fault.Error
	// refusal is why server/discover did not succeed.
	refusal    *fault.Error
	offered    bool // the server named its versions
	unanswered *discovery
}

type discovery struct {
	done    chan struct{}
	cancel  context.CancelFunc
	result  mcp.Result
	err     error
	fate    wire.Fate
	failure *fault.Error
}

func (h *handshake) run(ctx context.Context, client *mcp.Client) *fault.Error {
	s := h.session
	var options mcp.ClientSessionOptions
	if s.cfg.Protocol == config.Legacy {
		options.ProtocolVersion = lastLegacyVersion
	}
	sdk, err := client.Connect(ctx, s.link, &options)
	h.over = true
	if err != nil {
		if h.failure == nil {
			h.failure = fault.From(err, fault.Lost, fault.ConnectionBroken)
		}
		return h.classify(h.failure)
	}
	hello := sdk.InitializeResult()
	if s.sdk, s.modern = sdk, hello.ProtocolVersion >= firstModernVersion; hello.Capabilities != nil {
		s.offers = *hello.Capabilities
	}
	return nil
}

func (h *handshake) send(ctx context.Context, method string, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error) {
	if method == methodDiscover {
		return h.discover(ctx, req, next)
	}
	if h.failure == nil && h.session.cfg.Protocol == config.Modern {
		h.failure = h.refusal
		if h.refusal == nil || h.refusal.Status < http.StatusInternalServerError {
			h.failure = fault.New(fault.Fatal, fault.NoCommonProtocol, "the server does not speak protocol %s", firstModernVersion)
		}
	}
	if h.failure != nil {
		return nil, h.failure
	}
	var result mcp.Result
	var fate wire.Fate
	fate, h.failure = h.session.exchange(ctx, false, func(ctx context.Context) (err error) {
		if result, err = next(ctx, method, req); method == methodInitialized && err != nil {
			wire.ReceiptFrom(ctx).Fail(fault.From(err, fault.Lost, fault.ConnectionBroken)) // a notification has no fate
		}
		return err
	})
	if method == methodInitialize {
		if h.checkInitialize(result, fate); h.unanswered != nil {
			h.weighSilence(ctx, h.failure == nil) // now, since the SDK's cleanup would wait for it
		}
	}
	if h.failure != nil {
		return nil, h.failure
	}
	return result, nil
}

func (h *handshake) checkInitialize(result mcp.Result, fate wire.Fate) {
	if hello, ok := result.(*mcp.InitializeResult); ok && !slices.Contains(mcp.SupportedProtocolVersions(), hello.ProtocolVersion) {
		h.failure = fault.New(fault.Fatal, fault.NoCommonProtocol, "the server speaks only protocol %q", hello.ProtocolVersion)
	}
	switch refusal := fate.ServerError; {
	case h.failure == nil:
	case refusal != nil && (h.offered || refusal.Code == mcp.CodeUnsupportedProtocolVersion ||
		refusal.Code == jsonrpc.CodeInvalidParams && bytes.Contains(refusal.Data, []byte(`"supported"`))):
		h.failure = fault.New(fault.Fatal, fault.NoCommonProtocol, "no common protocol version: %s %s", refusal.Message, refusal.Data)
	case h.failure.Cause == fault.NotMCP, h.failure.Status == http.StatusBadRequest,
		h.failure.Status == http.StatusNotFound, h.failure.Status == http.StatusMethodNotAllowed:
		h.evidence = NotStreamable
	case h.failure.Cause == fault.BadReply:
		h.failure = fault.New(fault.Fatal, fault.NotMCP, "not an MCP server: %w", h.failure)
	}
}

func (h *handshake) discover(ctx context.Context, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error) {
	s := h.session
	d := &discovery{done: make(chan struct{})}
	requestCtx, cancel := context.WithCancel(ctx)
	d.cancel = cancel
	s.background.Go(func() {
		defer close(d.done)
		d.fate, d.failure = s.exchange(requestCtx, false, func(ctx context.Context) error {
			d.result, d.err = next(ctx, methodDiscover, req)
			return d.err
		})
	})
	if !h.await(d) {
		h.unanswered = d // left open: a late answer shows that the server was only slow
		return nil, context.DeadlineExceeded
	}
	cancel()
	h.refusal = d.failure
	h.offered = d.failure == nil || d.fate.ServerError != nil && d.fate.ServerError.Code == mcp.CodeUnsupportedProtocolVersion
	switch f := d.failure; {
	case f == nil:
		s.cfg.Quirks.Modern.Store(true)
	case f.Cause == fault.ChildExited || f.Cause == fault.ConnectionBroken:
		if h.failure = f; d.fate.Delivered > 0 && !h.unread() && s.cfg.Protocol == "" {
			h.evidence = DiedOnDiscover
		}
	case f.Class != fault.Request, f.RetryAfter > 0, f.Cause == fault.RateLimited, f.Cause == fault.Timeout,
		f.Status == 0 && !d.fate.Answered && d.fate.Delivered == 0,
		f.Status >= http.StatusInternalServerError && s.cfg.Quirks.Modern.Load():
		h.failure = f // initialize would fare no better, or would land in the wrong era
	}
	return d.result, d.err
}

// await gives server/discover its time, which starts only once the server has read the request.
func (h *handshake) await(d *discovery) (answered bool) {
	cfg := h.session.cfg
	if cfg.Protocol == config.Modern || cfg.Quirks.Modern.Load() {
		<-d.done // the dial's own deadline ends it
		return true
	}
	const poll = 50 * time.Millisecond
	for waiting := true; waiting; waiting = h.unread() {
		if timing.Await(d.done, min(poll, cfg.Waits.Discover)) {
			return true
		}
	}
	return timing.Await(d.done, cfg.Waits.Discover)
}

func (h *handshake) unread() bool {
	child, ok := h.session.link.(wire.Child)
	return ok && child.Unread()
}

// weighSilence tells a server that ignores server/discover from one that was slow.
func (h *handshake) weighSilence(ctx context.Context, connected bool) {
	d := h.unanswered
	timing.Await(d.done, h.session.cfg.Waits.LateDiscover)
	d.cancel()
	<-d.done
	switch {
	case d.failure == nil:
		if h.session.cfg.Quirks.Modern.Store(true); !connected {
			h.evidence = SlowDiscover
		}
	case connected && d.failure.Cause == fault.Timeout:
		h.evidence = IgnoresDiscover
	case !connected && ctx.Err() == nil && d.failure.Cause == fault.ChildExited && !h.unread():
		h.evidence = DiedOnDiscover
	}
}

func (h *handshake) classify(f *fault.Error) *fault.Error {
	if f.Class == fault.Request && (f.Status == http.StatusNotFound || f.Status == http.StatusMethodNotAllowed) {
		missing := fault.New(fault.Fatal, fault.NotMCP, "there is no MCP endpoint at this URL: %w", f)
		missing.Status = f.Status
		return missing
	}
	return OnDial(f)
}

// OnDial returns what a failure means when it ends a dial, where no request fails alone.
func OnDial(f *fault.Error) *fault.Error {
	switch {
	case f.Class != fault.Request:
		return f
	case f.Cause == fault.InsufficientScope:
		return fault.Reclass(f, fault.AuthFailed)
	case f.Cause == fault.Forbidden, f.Cause == fault.NotMCP, f.Cause == fault.Redirected:
		return fault.Reclass(f, fault.Fatal)
	}
	return fault.Reclass(f, fault.Lost)
}
