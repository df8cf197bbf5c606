package client

import (
	"context"
	"encoding/json"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/states/handshakes"
)

// Open connects and shakes hands, as the handshake's table directs. If it fails it leaves nothing behind.
func Open(ctx context.Context, cfg Config) (*Client, *fault.Error) {
	h := &handshake{ctx: ctx, cfg: cfg, memory: &cfg.Memory.era, version: jsonrpc.LastLegacyVersion}
	h.capabilities = cfg.Inbound.Capabilities()
	h.suspected, h.memory.suspected = h.memory.suspected, false
	machine := handshakes.Table.Start()
	for event := handshakes.Begin; !machine.State().Final(); {
		step, err := machine.Fire(event, h.holds)
		if err != nil {
			h.failure = fault.From(err, fault.Lost, fault.ConnectionBroken)
			break
		}
		event = h.carryOut(step.Effects)
	}
	if h.failure != nil {
		h.discard()
		return nil, h.verdict()
	}
	h.endProbe()
	if machine.State() == handshakes.Modern {
		h.client.agreeModern(ctx, h.probe.reply.Result)
	}
	h.client.listenForChanges(ctx)
	return h.client, nil
}

// A handshake carries out the table's effects, and turns what comes back into its events.
// It runs on the dial's goroutine, apart from server/discover.
type handshake struct {
	ctx    context.Context
	cfg    Config
	memory *era
	// suspected is set if the server died on the previous dial's server/discover.
	suspected bool

	client  *Client // on the connection that is open, if one is
	overSSE bool
	probe   *probe
	// discovers counts the probes sent, and discoverLost is set once the server has ignored one or died on it.
	discovers    int
	discoverLost bool

	// version and capabilities are what initialize says.
	version                 string
	capabilities            json.RawMessage
	steppedDown, simplified bool
	hints                   hints

	// failure is the latest step's. The other two are earlier ones that may explain more: a denial or a 5xx
	// for the probe, and what led to a fall back to SSE that has not yet found a stream.
	failure, probeFailure, beforeSSE *fault.Error
}

// hints are what the latest refusal of initialize suggests trying instead.
type hints struct {
	version      string
	capabilities json.RawMessage
	sse          bool
}

func (h *handshake) holds(guard handshakes.Guard) bool {
	server := &h.cfg.Server
	negotiates := server.Protocol == ""
	switch guard {
	case handshakes.UsesSSE:
		return server.Transport == config.SSE || h.memory.overSSE
	case handshakes.LikelyLegacy:
		prefers := !h.memory.modern && h.cfg.Inbound.Hosts()[0].PrefersLegacy
		guessed := h.suspected || prefers || time.Now().Before(h.memory.legacyUntil)
		return h.overSSE || server.Protocol == config.Legacy || negotiates && guessed
	case handshakes.UnknownHTTP:
		return h.client.streamable && !h.expectsModern()
	case handshakes.KnownModern:
		return h.memory.modern
	case handshakes.ModernOnly:
		return server.Protocol == config.Modern
	case handshakes.Remote:
		return server.URL != ""
	case handshakes.FirstReset:
		return server.URL != "" && h.discovers == 1
	case handshakes.FirstDial:
		return h.cfg.FirstDial
	case handshakes.OverSSE:
		return h.overSSE
	case handshakes.DiscoveredLate:
		return h.probe != nil && h.probe.discovered()
	case handshakes.DiscoverLost:
		return h.suspected || h.discoverLost
	case handshakes.VersionOffered:
		return h.hints.version != "" && !h.steppedDown
	case handshakes.TooCapable:
		return h.hints.capabilities != nil
	case handshakes.DiscoverUntried:
		return negotiates && h.discovers == 0 && !h.overSSE && !h.suspected && h.ctx.Err() == nil
	case handshakes.MayBeSSE:
		return h.hints.sse && !h.overSSE && server.Transport == "" && server.Protocol != config.Modern
	}
	return false
}

// carryOut returns the event that the effects end in, if they end in one.
func (h *handshake) carryOut(effects []handshakes.Effect) (event handshakes.Event) {
	hinted := h.hints
	h.hints = hints{}
	for _, effect := range effects {
		switch effect {
		case handshakes.Open, handshakes.OpenSSE:
			if !h.open(effect == handshakes.OpenSSE) {
				return h.eventOfFailure()
			}
			event = handshakes.Opened
		case handshakes.Ping:
			event = h.ping()
		case handshakes.Discover:
			event = h.discover()
		case handshakes.Initialize:
			event = h.initialize()
		case handshakes.Confirm:
			h.confirm()
		case handshakes.StepDown:
			h.version, h.steppedDown = hinted.version, true
			h.cfg.Tolerated.Add(jsonrpc.VersionRefused)
		case handshakes.Simplify:
			h.capabilities, h.simplified = hinted.capabilities, true
		case handshakes.Respawn:
			h.cfg.DialHooks.Respawned()
		default:
			h.remember(effect)
		}
	}
	h.discoverLost = h.discoverLost || event == handshakes.Silence || event == handshakes.Died
	return event
}

func (h *handshake) remember(effect handshakes.Effect) {
	switch effect {
	case handshakes.RememberModern:
		*h.memory = era{modern: true}
	case handshakes.RememberLegacy:
		*h.memory = era{legacyUntil: time.Now().Add(h.cfg.Waits.EraMemory)}
		h.cfg.Tolerated.Add(jsonrpc.ProbeUnanswered)
	case handshakes.RememberSSE:
		*h.memory = era{overSSE: true}
	case handshakes.DoubtModern:
		h.memory.deaths++
		h.memory.modern = h.memory.deaths < deathsToDoubt
	case handshakes.Suspect:
		h.memory.suspected = true
	case handshakes.Forget:
		*h.memory = era{}
	default:
	}
}

func (h *handshake) open(overSSE bool) (ok bool) {
	h.discard()
	h.overSSE = overSSE
	if overSSE { // whatever refused the POST says nothing of the capabilities
		h.beforeSSE, h.capabilities, h.simplified = h.failure, h.cfg.Inbound.Capabilities(), false
	}
	dialer, failure := h.cfg.DialHooks.Dialer(h.ctx, overSSE)
	if failure == nil {
		h.client, failure = connect(h.ctx, dialer, h.cfg)
	}
	h.failure = failure
	if failure == nil {
		h.beforeSSE = nil
		h.cfg.DialHooks.Opened(h.client.PID())
	}
	return failure == nil
}

func (h *handshake) discard() {
	h.endProbe()
	if h.client != nil {
		h.cfg.DialHooks.Discarded(h.client.Close())
	}
	h.client, h.probe = nil, nil
}
