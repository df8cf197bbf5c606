package client

import (
	"context"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/states/handshakes"
)

// Open connects and shakes hands, as the handshake's table directs. If it fails it leaves nothing behind.
func Open(ctx context.Context, cfg Config) (*Client, *fault.Error) {
	h := &handshake{ctx: ctx, cfg: cfg, memory: &cfg.Memory.era, version: jsonrpc.LastLegacyVersion}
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
// It runs on the dial's goroutine, apart from the probe.
type handshake struct {
	ctx    context.Context
	cfg    Config
	memory *era

	client *Client // on the connection that is open, if one is
	probe  *probe
	// version is the one to greet with, and offered the one that the server would take instead.
	version, offered string
	steppedDown      bool

	// failure is the latest step's. The other two are earlier ones that may explain more: a denial or a 5xx
	// for the probe, and what led to a fall back to SSE that has not yet found a stream.
	failure, probeFailure, beforeSSE *fault.Error
}

func (h *handshake) holds(guard handshakes.Guard) bool {
	server := &h.cfg.Server
	negotiates := server.Protocol == ""
	switch guard {
	case handshakes.UsesSSE:
		return server.Transport == config.SSE || h.memory.overSSE
	case handshakes.KnownLegacy:
		return server.Protocol == config.Legacy || negotiates && time.Now().Before(h.memory.legacyUntil)
	case handshakes.KnownModern:
		return h.memory.modern
	case handshakes.PrefersLegacy:
		return negotiates && !h.memory.modern && h.cfg.Inbound.Hosts()[0].PrefersLegacy
	case handshakes.ModernOnly:
		return server.Protocol == config.Modern
	case handshakes.Suspected:
		return h.memory.suspected
	case handshakes.Remote:
		return server.URL != ""
	case handshakes.FirstDial:
		return h.cfg.FirstDial
	case handshakes.ProbeAnswered:
		return h.probe.discovered()
	case handshakes.VersionOffered:
		return h.offered != "" && !h.steppedDown
	case handshakes.MayFallBack:
		return server.Transport == "" && server.Protocol != config.Modern
	}
	return false
}

// carryOut returns the event that the effects end in, if they end in one.
func (h *handshake) carryOut(effects []handshakes.Effect) handshakes.Event {
	for _, effect := range effects {
		switch effect {
		case handshakes.Open, handshakes.OpenSSE:
			if !h.open(effect == handshakes.OpenSSE) {
				return h.eventOfFailure()
			}
		case handshakes.Probe:
			return h.sendProbe()
		case handshakes.Greet:
			return h.greet()
		case handshakes.Confirm:
			h.confirm()
		case handshakes.StepDown:
			h.version, h.steppedDown = h.offered, true
			h.cfg.Tolerated.Add(jsonrpc.VersionRefused)
		case handshakes.Respawn:
			h.cfg.DialHooks.Respawned()
		default:
			h.remember(effect)
		}
	}
	return ""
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
	case handshakes.Acquit:
		h.memory.suspected = false
	case handshakes.Forget:
		*h.memory = era{}
	default:
	}
}

func (h *handshake) open(overSSE bool) (ok bool) {
	h.discard()
	if overSSE {
		h.beforeSSE = h.failure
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
