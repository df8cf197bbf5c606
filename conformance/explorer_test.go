package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/machines/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
)

// A configuration is the real core's memory, and what the effects so far have left outstanding.
// Time is abstracted away: any armed timer may fire next, and any fact may hold.
type configuration struct {
	core                                Checkpoint
	started, exhausted                  bool
	dialling, connected, served, gate   bool
	published, keepaliveOut, listingOut bool
	tick, retry, probe, expiry          bool // timers
	// unaidedDials counts dials since the last proof, self-probe or request of the host's.
	unaidedDials int
	probing      bool // that last thing was a self-probe
}

const maxUnaidedDials = 6

// inputs returns all that can happen next.
func (c configuration) inputs() (all []Input) {
	if c.exhausted {
		return []Input{{Event: states.BudgetExhausted}}
	}
	add := func(possible bool, event states.Event, guards ...states.Guard) {
		for subset := 0; possible && subset < 1<<len(guards); subset++ {
			in := Input{Event: event}
			for i, guard := range guards {
				if subset&(1<<i) != 0 {
					in.Facts = append(in.Facts, guard)
				}
			}
			all = append(all, in)
		}
	}
	add(!c.started, states.Start, states.Cached)
	add(true, states.Stop)
	add(c.started, states.Reconnect)
	add(c.started, states.Demand)
	add(c.dialling, states.DialOK)
	for _, event := range []states.Event{states.Lost, states.AuthFailed, states.Fatal, states.ToolsChanged} {
		add(c.dialling || c.connected, event)
	}
	add(c.gate && !c.served, states.CallServed)
	add(c.gate, states.Doubt)
	add(c.keepaliveOut, states.KeepaliveOK)
	add(c.keepaliveOut, states.KeepaliveFailed, states.Active)
	add(c.listingOut, states.ToolsListed)
	add(c.tick, states.Tick, states.Pingless, states.Active)
	add(c.retry, states.RetryDue)
	add(c.probe, states.SelfProbe, states.Enabled)
	add(c.expiry, states.Expire, states.Quiet)
	return all
}

func isProof(in Input) bool {
	return in.Event == states.CallServed || in.Event == states.KeepaliveOK || in.Event == states.Tick && slices.Contains(in.Facts, states.Pingless)
}

// consume removes what the event reports the end of.
func (c *configuration) consume(in Input) {
	switch c.exhausted = false; in.Event {
	case states.Start, states.Stop:
		c.started = true
	case states.DialOK:
		c.dialling, c.connected = false, true
	case states.CallServed:
		c.served = true
	case states.KeepaliveOK, states.KeepaliveFailed:
		c.keepaliveOut = false
	case states.ToolsListed:
		c.listingOut = false
	case states.Tick:
		c.tick = false
	case states.RetryDue:
		c.retry = false
	case states.SelfProbe:
		c.probe, c.probing, c.unaidedDials = false, true, 0
	case states.Expire:
		c.expiry = false
	case states.Lost, states.AuthFailed, states.Fatal:
		c.connected, c.dialling = true, false // what is left of it is held until it is dropped
	default:
	}
	if isProof(in) || in.Event == states.Reconnect || in.Event == states.Demand && c.core.State == states.Dormant {
		c.probing, c.unaidedDials = false, 0
	}
}

type violation struct {
	invariant int
	what      string
}

// apply carries out the effects, and checks the invariants that are about one of them.
func (c *configuration) apply(in Input, d lifecycle.Decision) *violation {
	for _, effect := range d.Effects {
		switch effect {
		case states.Dial, states.DialAttended:
			if c.dialling || c.connected {
				return &violation{2, "a dial starts while a connection is held"}
			} else if effect == states.DialAttended && in.Event != states.Start && in.Event != states.Reconnect {
				return &violation{7, "an attended dial that the host did not ask for"}
			}
			c.dialling, c.unaidedDials = true, c.unaidedDials+1
		case states.Drop:
			*c = configuration{core: c.core, started: true, published: c.published, unaidedDials: c.unaidedDials, probing: c.probing}
		case states.Admit:
			c.gate = true
		case states.Publish, states.Withdraw:
			c.published = effect == states.Publish
		case states.List:
			c.listingOut = true
		case states.Keepalive:
			c.keepaliveOut = true
		case states.ArmTick:
			c.tick = true
		case states.ArmExpiry:
			c.expiry = true
		case states.ArmProbe:
			c.probe = true
		case states.Charge, states.RetryNow, states.ArmRetry:
			c.retry, c.exhausted = !d.Exhausted, d.Exhausted
		case states.Refill:
			if !isProof(in) {
				return &violation{5, "the budget is refilled without proof"}
			}
		case states.Exhaust, states.SpendGrace, states.Regrace:
		}
	}
	return nil
}

// check holds the invariants that are about where a step leads.
func (c configuration) check(before configuration, in Input, d lifecycle.Decision) *violation {
	state, wasStopped := c.core.State, before.core.State == states.Stopped
	// Expiry does not count: with no recycling limit, that timer is never really armed.
	outstanding := c.dialling || c.keepaliveOut || c.tick || c.retry || c.probe || c.exhausted
	leftovers := outstanding || c.connected || c.gate || c.published || c.listingOut || c.expiry
	switch {
	case (in.Event == states.Stop || wasStopped) && (state != states.Stopped || leftovers):
		return &violation{8, "stop is not final, or leaves something behind"}
	case in.Event == states.Reconnect && !wasStopped && !slices.Contains(d.Effects, states.DialAttended):
		return &violation{7, "reconnect starts no fresh dial"}
	case c.gate != state.Serving():
		return &violation{2, "the gate is not open exactly while serving"}
	case state.Serving() && !c.published, c.published && (state == states.Parked || state == states.Stopped):
		return &violation{3, "tools are not published while serving, or are while parked or stopped"}
	case !outstanding && state != states.Dormant && state != states.Stopped:
		return &violation{4, "nothing is outstanding"}
	case c.unaidedDials > maxUnaidedDials:
		return &violation{5, "too many dials without proof"}
	case c.probing && c.unaidedDials > 1:
		return &violation{6, "a self-probe costs more than one dial"}
	}
	return nil
}

// A subject is a table to explore. rewrite lets a mutant distort the inputs that it sees.
type subject struct {
	table   *lifecycle.Table
	rewrite func(Checkpoint, Input) Input
}

func (s subject) distort(at Checkpoint, in Input) Input {
	if s.rewrite == nil {
		return in
	}
	return s.rewrite(at, in)
}

type question struct {
	at    Checkpoint
	event states.Event
	facts [2]states.Guard
}

type result struct {
	decision lifecycle.Decision
	after    Checkpoint
	err      error
}

type explorer struct {
	subject
	events  []states.Event
	results map[question]result
	arrived map[configuration]arrival
	order   []configuration
	fired   map[int]bool
	// sources holds, for each configuration, those that lead to it without a reconnect.
	sources map[configuration][]configuration
}

type arrival struct {
	from *configuration
	step Step
}

func (e *explorer) decide(at Checkpoint, in Input) result {
	key := question{at: at, event: in.Event}
	copy(key.facts[:], in.Facts)
	r, known := e.results[key]
	if !known {
		core, _ := lifecycle.Resume(e.table, lifecycle.DefaultPolicy(), at)
		r.decision, r.err = core.Step(e.distort(at, in))
		r.after = core.Checkpoint()
		r.after.RedialIn, r.decision.Delay = 0, nil
		e.results[key] = r
	}
	return r
}

// counterexample is a shortest one, since the search is breadth first.
type counterexample struct {
	violation
	trace *Trace
}

func (c *counterexample) String() string {
	return fmt.Sprintf("invariant %d: %s\n%s", c.invariant, c.what, c.trace)
}

func (e *explorer) refute(v violation, at configuration, last ...Step) *counterexample {
	steps := last
	for a := e.arrived[at]; a.from != nil; a = e.arrived[*a.from] {
		steps = slices.Insert(steps, 0, a.step)
	}
	return &counterexample{v, &Trace{Policy: lifecycle.DefaultPolicy(), Steps: steps}}
}

// explore visits every reachable configuration, and returns how many there are.
func explore(s subject) (int, *counterexample) {
	first := configuration{core: Checkpoint{State: states.Dormant}}
	e := &explorer{s, states.Spec().Events, map[question]result{}, map[configuration]arrival{first: {}}, []configuration{first}, map[int]bool{}, map[configuration][]configuration{}}
	staleChecked := map[Checkpoint]bool{}
	for i := 0; i < len(e.order); i++ {
		at := e.order[i]
		for _, in := range at.inputs() {
			if found := e.follow(at, in); found != nil {
				return len(e.order), found
			}
		}
		if !staleChecked[at.core] {
			staleChecked[at.core] = true
			if found := e.checkStale(at); found != nil {
				return len(e.order), found
			}
		}
	}
	return len(e.order), e.checkWhole()
}

func (e *explorer) follow(at configuration, in Input) *counterexample {
	r, next := e.decide(at.core, in), at
	step := Step{Input: in, Outcome: r.decision.Outcome}
	if r.err != nil {
		return e.refute(violation{1, r.err.Error()}, at, step)
	}
	e.fired[r.decision.Row] = true
	next.consume(in)
	next.core = r.after
	v := next.apply(in, r.decision)
	if v == nil {
		v = next.check(at, in, r.decision)
	}
	if v != nil {
		return e.refute(*v, at, step)
	}
	if next == at {
		return nil
	}
	if _, seen := e.arrived[next]; !seen {
		e.arrived[next], e.order = arrival{new(at), step}, append(e.order, next)
	}
	if in.Event != states.Reconnect && in.Event != states.Stop {
		e.sources[next] = append(e.sources[next], at)
	}
	return nil
}

func (e *explorer) checkStale(at configuration) *counterexample {
	core, _ := lifecycle.Resume(e.table, lifecycle.DefaultPolicy(), at.core)
	for _, event := range e.events {
		in := Input{Event: event, Stale: true}
		if d, _ := core.Step(e.distort(at.core, in)); !d.Ignored || core.Checkpoint() != at.core {
			return e.refute(violation{10, "a stale event is acted on"}, at, Step{Input: in, Outcome: d.Outcome})
		}
	}
	return nil
}

// checkWhole holds the invariants that need the whole graph.
func (e *explorer) checkWhole() *counterexample {
	recovers := map[configuration]bool{}
	queue := slices.DeleteFunc(slices.Clone(e.order), func(c configuration) bool { return c.core.State != states.Proven })
	for ; len(queue) > 0; queue = queue[1:] {
		if c := queue[0]; !recovers[c] {
			recovers[c], queue = true, append(queue, e.sources[c]...)
		}
	}
	for _, c := range e.order {
		if !recovers[c] && c.core.State != states.Stopped {
			return e.refute(violation{9, "proven cannot be reached from here without a reconnect"}, c)
		}
	}
	for i := range e.table.Spec().Rows {
		if !e.fired[i] {
			return e.refute(violation{1, fmt.Sprintf("row %d never fires", i+1)}, e.order[0])
		}
	}
	return nil
}

func TestInvariants(t *testing.T) {
	count, found := explore(subject{table: lifecycle.NewTable()})
	if found != nil {
		t.Fatal(found)
	}
	t.Logf("configurations explored: %d; all ten invariants hold", count)
}
