package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/states/handshakes"
	"github.com/mcpkeep/mcpkeep/transport"
)

// This file sends the handshake's messages, and says which event each reply is.

// A probe is one server/discover. It has a goroutine of its own, since it stays open while initialize
// overtakes it: a late answer shows that the server was only slow.
type probe struct {
	cancel context.CancelFunc
	done   chan struct{}
	reply  Reply // set before done closes
	// overtaken is set if initialize was sent while it was unanswered.
	overtaken bool
}

func (p *probe) discovered() bool {
	if !timing.IsClosed(p.done) {
		return false
	}
	offered := versionsIn(rawjson.Get(p.reply.Result, "supportedVersions"))
	return slices.Contains(offered, jsonrpc.ModernVersion) && json.Valid(p.reply.Result)
}

func (p *probe) outcome() ProbeOutcome {
	switch {
	case p.overtaken:
		return ProbeDeclined
	case p.reply.Error == nil:
		return ProbeOther
	case p.reply.Error.Code == jsonrpc.CodeInvalidParams:
		return ProbeCalledInvalid
	}
	return ProbeDeclined
}

// ping finds out whether an HTTP server can be sent server/discover. Python's SDK 1.9.1, when it keeps no
// sessions, lets any request through, and stops for good at a method that it does not know.
func (h *handshake) ping() handshakes.Event {
	ctx, cancel := timing.WithTimeout(h.ctx, h.cfg.Waits.Discover)
	defer cancel()
	reply := h.client.Send(ctx, Request{Method: jsonrpc.Ping, terms: h.client.modernTerms(""), Uncancelled: true})
	f := reply.Failure
	h.failure = f
	switch {
	case f == nil && rawjson.Get(reply.Result, "resultType") != nil: // only a modern result has one
		return handshakes.Declined
	case f == nil, f.Cause == fault.Timeout && h.ctx.Err() == nil:
		return handshakes.NotDeclined
	case reply.Delivery == transport.NotSent, h.ctx.Err() != nil, f.RetryAfter > 0, f.Cause == fault.RateLimited:
		return h.eventOfFailure()
	case f.Class == fault.Request && isRefusal(&reply):
		return handshakes.Declined
	}
	return handshakes.NotDeclined
}

func (h *handshake) discover() handshakes.Event {
	c := h.client
	ctx, cancel := context.WithCancel(h.ctx)
	p := &probe{cancel: cancel, done: make(chan struct{})}
	h.probe = p
	h.discovers++
	request := Request{Method: jsonrpc.Discover, terms: c.modernTerms(""), Uncancelled: true}
	over := h.cfg.DialHooks.Probing()
	go func() {
		defer close(p.done)
		p.reply = c.Send(ctx, request)
		if invitesRetry(p.reply.Error) {
			p.reply = c.Send(ctx, request)
		}
	}()
	p.overtaken = !h.awaitProbe()
	over(p.outcome())
	if p.overtaken {
		return handshakes.Silence
	}
	return h.eventOfProbe()
}

// invitesRetry reports whether a server has refused the probe's version, and lists a modern one that we
// speak. The protocol has the request made again with that, and not initialize.
func invitesRetry(refusal *jsonrpc.Error) bool {
	return refusal != nil && refusal.Code == mcp.CodeUnsupportedProtocolVersion &&
		slices.Contains(versionsIn(rawjson.Get(refusal.Data, "supported")), jsonrpc.ModernVersion)
}

// awaitProbe gives the probe its time, which starts only once the server has read it. Only Linux shows that, so
// elsewhere a child that is slow to start is first offered the older protocol.
func (h *handshake) awaitProbe() (answered bool) {
	done := h.probe.done
	if h.expectsModern() {
		<-done // the dial's own deadline ends it
		return true
	}
	const poll = 50 * time.Millisecond
	for unread := true; unread; unread = h.client.unread() {
		if timing.Await(done, min(poll, h.cfg.Waits.Discover)) {
			return true
		}
	}
	patience, cancel := timing.WithTimeout(context.Background(), h.cfg.Waits.Discover)
	defer cancel()
	select {
	case <-done:
		return true
	case <-patience.Done():
		return false
	}
}

func (h *handshake) expectsModern() bool {
	return h.holds(handshakes.ModernOnly) || h.holds(handshakes.KnownModern)
}

func (h *handshake) endProbe() {
	if h.probe != nil {
		h.probe.cancel()
		<-h.probe.done
	}
}

func (h *handshake) eventOfProbe() handshakes.Event {
	reply := &h.probe.reply
	h.failure = reply.Failure
	if h.probe.discovered() {
		return handshakes.Discovered
	}
	if h.diedOnProbe() {
		return handshakes.Died
	}
	if f := reply.Failure; f != nil && !h.isRefusalOfProbe(f, reply.Delivery) {
		return h.eventOfFailure()
	}
	if f := reply.Failure; f != nil && (deniesAccess(f) || f.Status >= http.StatusInternalServerError) {
		h.probeFailure = f
	}
	if h.holds(handshakes.ModernOnly) {
		h.failure = fault.New(fault.Fatal, fault.NoCommonProtocol, "the server does not speak protocol %s", jsonrpc.ModernVersion)
	}
	return handshakes.Declined
}

func deniesAccess(f *fault.Error) bool {
	return f.Class == fault.AuthFailed || f.Cause == fault.Forbidden || f.Cause == fault.InsufficientScope
}

func (h *handshake) diedOnProbe() bool {
	reply := &h.probe.reply
	if reply.Failure == nil || reply.Delivery != transport.MayHaveRun || h.ctx.Err() != nil {
		return false
	}
	ended := reply.Failure.Cause == fault.ChildExited || reply.Failure.Cause == fault.ConnectionBroken
	return ended && !h.client.unread()
}

// isRefusalOfProbe reports whether a failure may be a legacy server's way of not knowing the method.
// Some give a 5xx for that, and some a 401.
func (h *handshake) isRefusalOfProbe(f *fault.Error, delivery transport.Delivery) bool {
	switch {
	case delivery == transport.NotSent, h.ctx.Err() != nil, f.RetryAfter > 0, f.Cause == fault.RateLimited:
		return false
	case f.Class == fault.AuthFailed, f.Status >= http.StatusInternalServerError:
		return !h.expectsModern()
	}
	return f.Class == fault.Request && f.Cause != fault.ConnectionBroken
}

// eventOfFailure tells a fault that says nothing of what the server speaks from a refusal.
func (h *handshake) eventOfFailure() handshakes.Event {
	f := h.failure
	timedOut := errors.Is(context.Cause(h.ctx), context.DeadlineExceeded)
	isRefusal := f.Status >= http.StatusBadRequest && f.Status < http.StatusInternalServerError &&
		f.Class == fault.Request && f.Cause != fault.RateLimited
	if timedOut || isRefusal || slices.Contains([]string{fault.ServerError, fault.BadReply, fault.NotMCP}, f.Cause) {
		return handshakes.Refused
	}
	return handshakes.Interrupted
}

func (h *handshake) initialize() handshakes.Event {
	c := h.client
	params, _ := rawjson.Encode(struct {
		ProtocolVersion string              `json:"protocolVersion"`
		ClientInfo      *mcp.Implementation `json:"clientInfo"`
		Capabilities    json.RawMessage     `json:"capabilities"`
	}{h.version, h.cfg.Client, h.capabilities}) // plain data
	reply := c.Send(h.ctx, Request{Method: jsonrpc.Initialize, Params: params, Uncancelled: true})
	h.failure = reply.Failure
	if p := h.probe; p != nil && p.overtaken {
		timing.Await(p.done, h.cfg.Waits.LateDiscover)
		h.endProbe()
		switch {
		case reply.Failure == nil:
		case p.discovered():
			h.failure = nil
			return handshakes.Discovered
		case h.diedOnProbe():
			return handshakes.Died
		}
	}
	if reply.Failure != nil {
		return h.eventOfRefusal(&reply)
	}
	return h.eventOfResult(reply.Result)
}

func (h *handshake) eventOfResult(result json.RawMessage) handshakes.Event {
	named := rawjson.TextAt(result, "protocolVersion")
	version := cmp.Or(named, h.version)
	switch {
	case !rawjson.IsObject(result) || !json.Valid(result):
		h.failure = fault.New(fault.Fatal, fault.NotMCP, "not an MCP server: its answer to initialize is not an object")
		return handshakes.Refused
	case !speaksLegacy(version):
		h.failure = fault.New(fault.Fatal, fault.NoCommonProtocol, "the server speaks only protocol %q", version)
		return handshakes.Refused
	case !slices.Contains(mcp.SupportedProtocolVersions(), named):
		h.cfg.Tolerated.Add(jsonrpc.OddVersion)
	}
	if version >= jsonrpc.ModernVersion { // it has only echoed a version that has no initialize
		version = jsonrpc.LastLegacyVersion
	}
	if h.probeFailure != nil && h.probeFailure.Class == fault.AuthFailed {
		h.cfg.Tolerated.Add(jsonrpc.ProbeUnauthorized)
	}
	if h.simplified {
		h.cfg.Tolerated.Add(jsonrpc.CapabilitiesRefused)
	}
	h.client.info = readServerInfo(result, version, h.cfg.Tolerated)
	return handshakes.Accepted
}

func (h *handshake) eventOfRefusal(reply *Reply) handshakes.Event {
	f := reply.Failure
	if refusal := reply.Error; refusal != nil {
		if offered, isAboutVersion := versionsOffered(refusal, h.version); isAboutVersion {
			h.hints.version = bestLegacy(offered, h.version)
			speaks := "it speaks " + strings.Join(offered, ", ")
			if len(offered) == 0 {
				h.hints.version, speaks = jsonrpc.FirstVersion, "it names none"
			}
			h.failure = fault.New(fault.Fatal, fault.NoCommonProtocol,
				"no common protocol version: %s (%s)", refusal.Message, speaks)
			return handshakes.Refused
		}
	}
	notHere := []int{http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed}
	h.hints.sse = f.Cause == fault.NotMCP || f.Class == fault.Request && slices.Contains(notHere, f.Status)
	if mayRefuseCapabilities(reply) {
		h.hints.capabilities = plainer(h.capabilities)
	}
	if h.hints.sse || h.hints.capabilities != nil {
		return handshakes.Refused
	}
	if f.Cause == fault.BadReply && h.holds(handshakes.Remote) {
		h.failure = fault.New(fault.Fatal, fault.NotMCP, "not an MCP server: %w", f)
	}
	return h.eventOfFailure()
}

// confirm ends a legacy handshake. If the server refuses the notice, the requests that follow will tell
// whether that matters.
func (h *handshake) confirm() {
	c := h.client
	c.terms.Store(newTerms(c.info.Version, nil))
	if web, ok := c.transport.(*transport.Streamable); ok {
		web.OpenStream(c.info.Version)
	}
	// The wait is long enough to find out a stream that blocks the server, which takes three steps.
	brief, cancel := timing.WithTimeout(h.ctx, 4*h.cfg.Waits.StreamBlock)
	defer cancel()
	failure := c.Notify(brief, Request{Method: jsonrpc.Initialized}).Failure
	wasIgnored := brief.Err() != nil && h.ctx.Err() == nil && h.holds(handshakes.Remote)
	switch {
	case failure == nil:
	case wasIgnored, failure.Status != 0 && !asksToComeBack(failure):
		h.cfg.Tolerated.Add(jsonrpc.InitializedRefused)
	default:
		h.failure = failure
		return
	}
	if level := h.cfg.Inbound.LogLevel(h.ctx); level != "" && c.info.Offers("logging") {
		ctx, cancel := context.WithTimeout(h.ctx, h.cfg.Waits.StreamOpen)
		defer cancel()
		c.SetLogLevel(ctx, level) // a server that sends no logs is still usable
	}
}

// asksToComeBack reports whether a status speaks of a passing state, and not of the message.
func asksToComeBack(f *fault.Error) bool {
	return f.RetryAfter > 0 || f.Status == http.StatusTooManyRequests || f.Status >= http.StatusBadGateway
}

// verdict returns the failure of the whole handshake.
func (h *handshake) verdict() *fault.Error {
	f := h.failure
	if h.beforeSSE != nil && f.Class != fault.AuthFailed {
		f = h.beforeSSE // SSE was only a guess
	}
	refusedAsMalformed := f.Cause == fault.NoCommonProtocol || f.Status == http.StatusBadRequest
	if refusedAsMalformed && h.probeFailure != nil {
		f = h.probeFailure // a modern server has only refused the initialize that it was offered instead
	}
	if f.Class == fault.Request && (f.Status == http.StatusNotFound || f.Status == http.StatusMethodNotAllowed) {
		missing := fault.New(fault.Fatal, fault.NotMCP, "there is no MCP endpoint at this URL: %w", f)
		missing.Status = f.Status
		return missing
	}
	return fault.OnDial(f)
}

// modernTerms is what each request must say on protocol 2026-07-28. Tasks are offered to a server that
// has said that it has them.
func (c *Client) modernTerms(logLevel string) *terms {
	capabilities := c.cfg.Inbound.Capabilities()
	hostChoseThem := c.cfg.Inbound.Hosts()[0].Capabilities != nil
	if c.info.Offers("extensions", jsonrpc.TasksExtension) && !hostChoseThem {
		capabilities = rawjson.With(capabilities, "extensions", []byte(`{"`+jsonrpc.TasksExtension+`":{}}`))
	}
	clientInfo, _ := rawjson.Encode(c.cfg.Client) // plain data
	meta := rawjson.With(nil, mcp.MetaKeyClientCapabilities, capabilities)
	meta = rawjson.With(meta, mcp.MetaKeyClientInfo, clientInfo)
	meta = rawjson.With(meta, mcp.MetaKeyProtocolVersion, rawjson.Quote(jsonrpc.ModernVersion))
	if logLevel != "" && c.info.Offers("logging") {
		meta = rawjson.With(meta, mcp.MetaKeyLogLevel, rawjson.Quote(logLevel))
	}
	return newTerms(jsonrpc.ModernVersion, meta)
}

func (c *Client) agreeModern(ctx context.Context, result json.RawMessage) {
	c.info = readServerInfo(result, jsonrpc.ModernVersion, c.cfg.Tolerated)
	c.terms.Store(c.modernTerms(c.cfg.Inbound.LogLevel(ctx)))
}

// SetLogLevel asks for the server's log messages from that level up.
func (c *Client) SetLogLevel(ctx context.Context, level string) Reply {
	if c.info.Modern {
		c.terms.Store(c.modernTerms(level))
		return Reply{Result: json.RawMessage("{}")}
	}
	params := rawjson.With(nil, "level", rawjson.Quote(level))
	return c.Send(ctx, Request{Method: jsonrpc.SetLogLevel, Params: params})
}
