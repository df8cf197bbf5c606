package systems

import (
	"slices"

	"github.com/mcpkeep/mcpkeep/fsm/check"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/states/handshakes"
)

// A serverKind is how a server shakes hands once the world has run out of faults.
type serverKind string

const (
	modern  serverKind = "is modern only"
	legacy  serverKind = "declines server/discover"
	deaf    serverKind = "ignores server/discover"
	fragile serverKind = "dies of server/discover"
	ancient serverKind = "wants an older version"
	sseOnly serverKind = "speaks only SSE"
)

func handshakeLinks() []check.Link {
	begin := string(handshakes.Begin)
	return []check.Link{
		{From: lifecycle, Effect: string(states.Dial), To: handshake, Event: begin, Fresh: true},
		{From: lifecycle, Effect: string(states.DialAttended), To: handshake, Event: begin, Fresh: true},
		{From: handshake, Effect: string(handshakes.Respawn), To: lifecycle, Event: string(states.Respawned)},
		{From: handshake, Enters: string(handshakes.Modern), To: lifecycle, Event: string(states.DialOK)},
		{From: handshake, Enters: string(handshakes.Legacy), To: lifecycle, Event: string(states.DialOK)},
		{From: handshake, Enters: string(handshakes.Failed), To: lifecycle, Event: string(states.Lost)},
	}
}

// A dial is the world of the handshakes: the one under way, and what earlier ones have left in memory.
// Its facts are a model of holds in internal/client/handshake.go.
type dial struct {
	exchange
	memory
	dialled bool
}

type exchange struct {
	awaits                    awaited
	first, wasSuspected       bool
	overSSE, steppedDown      bool
	discoverOut, discoverLost bool
	discovers                 int8
}

// awaited is what the latest effect has asked of the server.
type awaited uint8

const (
	noReply awaited = iota
	opening
	pingReply
	discoverReply
	initializeReply
)

type memory struct {
	modern, legacy, sse, suspected bool
	deaths                         int8
}

// deathsToDoubt is as in internal/client.
const deathsToDoubt = 3

func (w *world) handshakeFacts() names {
	d, remote := &w.dial, w.setup.remote
	return slices.Clip(slices.Concat(
		fact("uses_sse", d.sse), fact("over_sse", d.overSSE), fact("known_modern", d.modern),
		fact("likely_legacy", d.overSSE || d.wasSuspected || d.legacy),
		fact("unknown_http", remote && !d.modern), fact("remote", remote),
		fact("first_reset", remote && d.discovers == 1), fact("first_dial", d.first),
		fact("discover_lost", d.wasSuspected || d.discoverLost),
		fact("discover_untried", d.discovers == 0 && !d.overSSE && !d.wasSuspected),
	))
}

func (w *world) offerHandshake(o *offers) {
	d := &w.dial
	o.sent(lifecycle, handshake, names{"begin"}, fact("uses_sse", d.sse))
	if o.Waiting(handshake) > 0 || d.awaits == noReply {
		return
	}
	facts := w.handshakeFacts()
	event, more := w.properReply()
	o.will(true, handshake, event, append(facts, more...)...)
	if !w.mayFail() {
		return
	}
	// A fault is any reply at all, as from another server at the same address.
	facts = slices.Clip(append(facts, byFault))
	may := func(possible bool, event string, more ...string) {
		o.may(possible, handshake, event, append(facts, more...)...)
	}
	initializing := d.awaits == initializeReply
	may(true, "interrupted")
	may(true, "refused")
	may(d.awaits == opening, "opened")
	may(d.awaits == pingReply, "not_declined")
	may(d.awaits == pingReply || d.awaits == discoverReply, "declined")
	may(d.awaits == discoverReply && !d.modern, "silence")
	may(d.discoverOut, "discovered")
	may(d.discoverOut, "died")
	may(initializing, "accepted")
	may(initializing && d.discoverOut, "accepted", "discovered_late")
	may(initializing && !d.steppedDown, "refused", "version_offered")
	may(initializing && w.setup.remote && !d.overSSE, "refused", "may_be_sse")
}

// properReply is what the server says when nothing goes wrong.
func (w *world) properReply() (event string, facts names) {
	d, kind := &w.dial, w.setup.server
	switch {
	case d.overSSE && kind != sseOnly:
		return "refused", nil
	case d.awaits == opening:
		return "opened", nil
	case d.awaits == pingReply:
		return "declined", nil
	case d.discoverOut && kind == modern:
		return "discovered", nil
	case d.discoverOut && kind == fragile:
		return "died", nil
	case d.awaits == discoverReply && kind == deaf && d.modern:
		return "refused", nil // the answer is waited for until the dial's time is up
	case d.awaits == discoverReply && kind == deaf:
		return "silence", nil
	case d.awaits == discoverReply:
		return "declined", nil
	case kind == modern:
		return "refused", nil
	case kind == sseOnly && !d.overSSE:
		return "refused", names{"may_be_sse"}
	case kind == ancient && !d.steppedDown:
		return "refused", names{"version_offered"}
	}
	return "accepted", nil
}

func (w *world) afterHandshake(s *step) {
	d := &w.dial
	if s.Event == "begin" {
		d.exchange = exchange{first: !d.dialled, wasSuspected: d.suspected}
		d.dialled, d.suspected = true, false
	}
	d.awaits, d.discoverOut = noReply, s.Event == "silence"
	d.discoverLost = d.discoverLost || s.Event == "silence" || s.Event == "died"
	for _, effect := range s.Effects {
		d.apply(handshakes.Effect(effect))
	}
	if slices.Contains(s.Effects, string(handshakes.Respawn)) {
		w.instance.queued++
	}
	isOver := handshakes.State(s.To).Final()
	if isOver {
		w.instance.queued++
	}
	if isOver || !w.instance.dialling { // a dial that was dropped before it began gets no further
		d.exchange = exchange{}
	}
}

func (d *dial) apply(effect handshakes.Effect) {
	switch effect {
	case handshakes.Open, handshakes.OpenSSE:
		d.awaits, d.overSSE = opening, effect == handshakes.OpenSSE
	case handshakes.Ping:
		d.awaits = pingReply
	case handshakes.Discover:
		d.awaits, d.discoverOut = discoverReply, true
		d.discovers++
	case handshakes.Initialize:
		d.awaits = initializeReply
	case handshakes.StepDown:
		d.steppedDown = true
	case handshakes.RememberModern:
		d.memory = memory{modern: true}
	case handshakes.RememberLegacy:
		d.memory = memory{legacy: true} // for 24 h, which no recovery should have to wait for
	case handshakes.RememberSSE:
		d.memory = memory{sse: true}
	case handshakes.DoubtModern:
		d.deaths++
		d.modern = d.deaths < deathsToDoubt
	case handshakes.Suspect:
		d.suspected = true
	case handshakes.Forget:
		d.memory = memory{}
	default:
	}
}
