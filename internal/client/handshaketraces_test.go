package client

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/internal/tracetest"
	"github.com/mcpkeep/mcpkeep/states/handshakes"
	"github.com/mcpkeep/mcpkeep/transport"
)

type (
	handshakeTrace = check.Trace[handshakes.State, handshakes.Event, handshakes.Guard, handshakes.Effect]
	handshakeStep  = check.Step[handshakes.State, handshakes.Event, handshakes.Guard, handshakes.Effect]
)

// Each trace is one Open. The test plays the transport, and sets the entry and the memory that the facts presume.
func TestTheHandshakesTracesThroughOpen(t *testing.T) {
	tracetest.Each(t, handshakes.Table, "../../states/handshakes/testdata/generated", func(t *testing.T, trace *handshakeTrace) {
		synctest.Test(t, func(t *testing.T) { playHandshake(t, trace) })
	})
}

func playHandshake(t *testing.T, trace *handshakeTrace) {
	ctx, timeOut := context.WithCancelCause(t.Context())
	defer timeOut(nil)
	p := &tracedPeer{run: tracetest.Watch(t, &handshakes.Table, trace), timeOut: timeOut, overtaken: make(chan struct{})}
	cfg := configFor(trace.Steps[0].Facts)
	cfg.DialHooks = p
	memory := &cfg.Memory.era
	var before era // the last step
	p.run.AfterStep = func() {
		before = *memory
		switch p.run.Ahead(0).Guard {
		case handshakes.LikelyLegacy:
			memory.legacyUntil = time.Now().Add(time.Hour)
		case handshakes.KnownModern:
			memory.modern = true
		default:
		}
	}
	c, failure := Open(ctx, cfg)
	if failure == nil {
		defer func() { _ = c.Close() }()
	}
	p.run.Check(t)

	var want []handshakes.Effect
	for _, step := range trace.Steps {
		want = append(want, step.Effects...)
	}
	got, last := p.effects, trace.Steps[len(trace.Steps)-1]
	if lesson := lessonOf(before, *memory, last); lesson != "" {
		got = append(got, lesson)
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("carried out: %v\nwant: %v", got, want)
	}
	if (failure == nil) != (last.To == handshakes.Modern || last.To == handshakes.Legacy) ||
		failure == nil && c.ServerInfo().Modern != (last.To == handshakes.Modern) {
		t.Errorf("it ends in %s, and Open says: %v", last.To, failure)
	}
}

func configFor(facts []handshakes.Guard) Config {
	entry := config.Server{Command: "traced"}
	if slices.Contains(facts, handshakes.Remote) {
		entry = config.Server{URL: "http://127.0.0.1/mcp"}
	}
	entry = entry.WithDefaults()
	if slices.Contains(facts, handshakes.ModernOnly) {
		entry.Protocol = config.Modern
	}
	logger := slog.New(slog.DiscardHandler)
	host := &inbound.Host{
		Logger: logger, Capabilities: json.RawMessage(`{"elicitation":{"form":{},"url":{}}}`),
		Roots: func() []*mcp.Root { return nil }, SessionState: func() inbound.SessionState { return inbound.SessionState{} },
	}
	return Config{
		Server: entry, Client: &mcp.Implementation{Name: "traced"}, Waits: timing.Default(), Tolerated: &jsonrpc.Tolerated{},
		Inbound: &inbound.Handler{
			Server: entry, Logger: logger, Secrets: redact.New(), Hosts: func() []*inbound.Host { return []*inbound.Host{host} },
		},
		Memory:    &Memory{era: era{overSSE: slices.Contains(facts, handshakes.UsesSSE)}},
		FirstDial: slices.Contains(facts, handshakes.FirstDial),
	}
}

// lessonOf names the effect that the last step has had on the memory. One that changes nothing counts if it was due.
func lessonOf(before, after era, last handshakeStep) handshakes.Effect {
	for effect, shows := range map[handshakes.Effect]bool{
		handshakes.RememberModern: after == era{modern: true},
		handshakes.RememberLegacy: time.Until(after.legacyUntil) > time.Hour,
		handshakes.RememberSSE:    after == era{overSSE: true},
		handshakes.DoubtModern:    after.deaths > 0,
		handshakes.Suspect:        after.suspected,
		handshakes.Forget:         after == era{},
	} {
		if shows && (after != before || slices.Contains(last.Effects, effect)) {
			return effect
		}
	}
	return ""
}

// A tracedPeer is the dial's hooks, its dialer and each of its transports. It brings about whichever event is due,
// and notes the effects that reach it.
type tracedPeer struct {
	run     *tracetest.Run[handshakes.State, handshakes.Event, handshakes.Guard, handshakes.Effect]
	timeOut context.CancelCauseFunc
	client  *Client
	// overtaken is closed when initialize follows a server/discover that has had no answer.
	overtaken chan struct{}

	mu             sync.Mutex
	effects        []handshakes.Effect
	lastInitialize []byte // on this connection
}

func (p *tracedPeer) note(effect handshakes.Effect) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.effects = append(p.effects, effect)
}

func (p *tracedPeer) Dialer(_ context.Context, overSSE bool) (transport.Dialer, *fault.Error) {
	p.note(map[bool]handshakes.Effect{false: handshakes.Open, true: handshakes.OpenSSE}[overSSE])
	p.lastInitialize = nil
	if due := p.run.Ahead(0); due.From == handshakes.Opening && due.Event != handshakes.Opened {
		return nil, p.fail(due).Failure
	}
	return p, nil
}

func (p *tracedPeer) Open(_ context.Context, env transport.Env) (transport.Transport, *fault.Error) {
	p.client = env.Sink.(sink).client
	return p, nil
}

func (p *tracedPeer) Opened(int) {
	p.client.streamable = p.run.Ahead(0).Guard == handshakes.UnknownHTTP
}
func (p *tracedPeer) Respawned()                { p.note(handshakes.Respawn) }
func (*tracedPeer) Probing() func(ProbeOutcome) { return func(ProbeOutcome) {} }
func (*tracedPeer) Stderr() io.Writer           { return io.Discard }
func (*tracedPeer) Identity() string            { return "" }
func (*tracedPeer) Close() error                { return nil }
func (*tracedPeer) Discarded(error)             {}
func (*tracedPeer) Noise()                      {}

func (p *tracedPeer) Send(ctx context.Context, out transport.Outgoing) transport.SendResult {
	due := p.run.Ahead(0)
	switch rawjson.TextAt(out.Body, "method") {
	case jsonrpc.Ping:
		p.note(handshakes.Ping)
	case jsonrpc.Discover:
		p.note(handshakes.Discover)
		if due.Event == handshakes.Silence {
			return p.answerLate(ctx)
		}
	case jsonrpc.Initialize:
		p.noteInitialize(rawjson.Get(out.Body, "params"))
		if p.run.Ahead(-1).Event == handshakes.Silence {
			close(p.overtaken)
		}
		if due.Event == handshakes.Discovered { // the answer to server/discover says so
			return refuses(jsonrpc.CodeMethodNotFound, "")
		}
	case jsonrpc.Initialized:
		p.note(handshakes.Confirm)
		return transport.SendResult{Delivery: transport.MayHaveRun}
	}
	return p.reply(due)
}

func (p *tracedPeer) noteInitialize(params []byte) {
	p.note(handshakes.Initialize)
	for member, effect := range map[string]handshakes.Effect{"protocolVersion": handshakes.StepDown, "capabilities": handshakes.Simplify} {
		if p.lastInitialize != nil && !slices.Equal(rawjson.Get(params, member), rawjson.Get(p.lastInitialize, member)) {
			p.note(effect)
		}
	}
	p.lastInitialize = params
}

func (p *tracedPeer) answerLate(ctx context.Context) transport.SendResult {
	select {
	case <-p.overtaken:
	case <-ctx.Done():
	}
	switch due := p.run.Ahead(0); {
	case due.Guard == handshakes.DiscoveredLate:
		return p.reply(handshakeStep{Event: handshakes.Discovered})
	case due.Event == handshakes.Discovered, due.Event == handshakes.Died:
		return p.reply(due)
	}
	return transport.SendResult{Delivery: transport.MayHaveRun} // and no answer follows
}

func (p *tracedPeer) reply(due handshakeStep) transport.SendResult {
	switch cmp.Or(due.Event, handshakes.Interrupted) {
	case handshakes.Discovered:
		return answers(`{"resultType":"complete","supportedVersions":["2026-07-28"]}`)
	case handshakes.Declined:
		return refuses(jsonrpc.CodeMethodNotFound, "")
	case handshakes.NotDeclined:
		return answers(`{}`)
	case handshakes.Accepted:
		return answers(`{"protocolVersion":"2025-06-18"}`)
	case handshakes.Died:
		return transport.SendResult{Delivery: transport.MayHaveRun, Failure: fault.New(fault.Lost, fault.ChildExited, "it died")}
	default:
		return p.fail(due)
	}
}

func (p *tracedPeer) fail(due handshakeStep) transport.SendResult {
	switch {
	case due.Event != handshakes.Refused:
		return transport.SendResult{Failure: fault.New(fault.Lost, fault.ConnectionBroken, "it is not there")}
	case due.Guard == handshakes.VersionOffered:
		return refuses(mcp.CodeUnsupportedProtocolVersion, `{"supported":["2025-03-26"]}`)
	case due.Guard == handshakes.TooCapable:
		return refuses(jsonrpc.CodeInvalidParams, "")
	case due.Guard == handshakes.DiscoverUntried:
		return refuses(jsonrpc.CodeMethodNotFound, "")
	case due.Guard == handshakes.MayBeSSE:
		failure := fault.New(fault.Request, fault.ServerError, "HTTP 405")
		failure.Status = http.StatusMethodNotAllowed
		return transport.SendResult{Delivery: transport.Refused, Failure: failure}
	}
	p.timeOut(context.DeadlineExceeded) // the one refusal that leaves nothing to try, whatever was out
	return transport.SendResult{Delivery: transport.MayHaveRun, Failure: fault.New(fault.Request, fault.Timeout, "late")}
}

func answers(result string) transport.SendResult {
	return transport.SendResult{Delivery: transport.MayHaveRun, Answer: &jsonrpc.Message{Result: json.RawMessage(result)}}
}

func refuses(code int64, data string) transport.SendResult {
	refusal := &jsonrpc.Error{Code: code, Message: "no", Data: json.RawMessage(data)}
	return transport.SendResult{Delivery: transport.MayHaveRun, Answer: &jsonrpc.Message{Error: refusal}}
}
