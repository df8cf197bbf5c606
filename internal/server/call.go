package server

import (
	"context"
	"net/http"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/states/calls"
	"github.com/mcpkeep/mcpkeep/transport"
)

// Caller is one call, as its supervisor sees it.
type Caller interface {
	// Prepare checks the call against the live server, before each attempt, and may ask a person.
	Prepare(ctx context.Context, tools *listing.Listing, info *client.ServerInfo, plan *Plan) *fault.Error
	// Interrupt is closed when the call should stop waiting for a connection.
	Interrupt() <-chan struct{}
}

// Plan is what to send, and for whom.
type Plan struct {
	Call
	// Run, if not nil, makes the requests in place of Call's. Its reply sums them up.
	Run func(Leg) client.Reply
	// Unqueued requests are bookkeeping, which must not wait behind a call: they skip the slots and the breaker.
	Unqueued bool
	// Due is the timeout that the config gives the call, where Timeout may be the caller's own.
	// MaxTimeout, if longer than Timeout, is how far progress may extend it.
	Due, MaxTimeout time.Duration
	// For lacks its context and its clock, which each attempt has its own of.
	For inbound.Peer
}

// Outcome is how a call ended. Its failure has not been explained yet.
type Outcome struct {
	Ended
	// Connection is the id of the last one on which the call may have run, or 0. A later one's is higher.
	Connection uint64
	// Interrupted calls were never sent, and may be made again on the server that replaces this one.
	Interrupted bool
}

// Call makes a call, on the caller's goroutine.
func (in *Instance) Call(ctx context.Context, caller Caller) Outcome {
	c := &call{instance: in, ctx: ctx, caller: caller}
	defer c.endAttempt()
	outcome := Run(c, c.try(nil))
	return Outcome{
		Ended: outcome, Connection: c.ranOn,
		Interrupted: c.interrupted && outcome.State == calls.NotSent,
	}
}

// A call finds connections for one caller, as often as the call's table asks. It implements Line.
type call struct {
	instance *Instance
	ctx      context.Context
	caller   Caller
	plan     Plan
	// revision is that of the policy that the plan was made under. It binds until a later round has begun.
	revision     uint64
	inLaterRound bool

	// attempt is the latest, and is nil until a gate has let the call in.
	attempt *attempt
	ranOn   uint64
	// refused is set while the latest reply is a refusal of our own, and interrupted if it is that one.
	refused, interrupted bool
}

func (c *call) Call() *Call                            { return &c.plan.Call }
func (c *call) Resend(header http.Header) client.Reply { return c.try(header) }
func (c *call) LastLeg() Leg                           { return c.attempt.leg() }
func (c *call) Ending() *fault.Error                   { return c.attempt.ending() }
func (c *call) Progressed()                            { c.attempt.progressed() }

// Passing holds when the connection failed or the request broke. A 5xx or a timeout may only happen again.
func (c *call) Passing(reply *client.Reply) bool {
	f := reply.Failure
	return !c.refused && (f.Class != fault.Request || f.Cause == fault.ConnectionBroken)
}

func (c *call) endAttempt() {
	if c.attempt != nil {
		c.attempt.end()
	}
}

// try sends the call as its caller made it. Being turned away at a gate, and trying again, is no
// attempt: nothing has left.
func (c *call) try(header http.Header) client.Reply {
	isRepeat := c.ranOn != 0 && header == nil
	var waited time.Duration
	for {
		c.endAttempt()
		snapshot, failure := c.awaitConnection(&waited)
		if failure == nil {
			failure = c.prepare(snapshot.connection, header, isRepeat)
		}
		if failure != nil {
			c.refused = true
			return client.Reply{Failure: failure}
		}
		if !c.beginAttempt(snapshot.connection, c.plan.Timeout, c.plan.MaxTimeout) {
			c.awaitChange(snapshot, nil)
			continue
		}
		if reply, admitted := c.send(c.plan.Request); admitted {
			return reply
		}
	}
}

func (c *call) prepare(conn *connection, header http.Header, isRepeat bool) *fault.Error {
	c.plan, c.revision = Plan{}, c.instance.revision.Load()
	if failure := c.caller.Prepare(c.ctx, conn.usedTools(), conn.live.ServerInfo(), &c.plan); failure != nil {
		return failure
	}
	if isRepeat && !c.plan.Safe {
		return fault.New(fault.Request, fault.UnknownTool, "the server no longer says that the tool is safe to repeat")
	}
	if header != nil {
		c.plan.Header = header
	}
	return nil
}

func (c *call) planIsOutdated() bool {
	return !c.inLaterRound && c.revision != c.instance.revision.Load()
}

func (c *call) send(request client.Request) (reply client.Reply, admitted bool) {
	a := c.attempt
	reply, admitted = a.sendInTurn(request)
	c.refused = a.sentAt.IsZero()
	if reply.Delivery == transport.MayHaveRun {
		c.ranOn = a.connection.id
	}
	return reply, admitted
}

// Send sends a later round, on the connection of the last if that is still there.
func (c *call) Send(request client.Request) client.Reply {
	c.inLaterRound = true
	for {
		if _, failure := c.Leg(); failure != nil {
			return client.Reply{Failure: failure}
		}
		if reply, admitted := c.send(request); admitted {
			return reply
		}
		if wait := c.instance.throttledFor(); wait > 0 {
			c.attempt.sleep(wait)
		}
	}
}

// Leg carries a call that has begun over to a new connection, for as long as its timeout lasts.
// Even a parked server may come back with the call's task.
func (c *call) Leg() (Leg, *fault.Error) {
	last := c.attempt
	if last.Err() == nil && last.connection.usable() {
		return last.leg(), nil
	}
	left, used := last.connection.deadlines.Left(&last.deadline)
	if c.ctx.Err() != nil || last.timedOut() {
		return Leg{}, last.ending()
	}
	c.endAttempt()
	since := time.Now()
	timeout := time.NewTimer(left)
	defer timeout.Stop()
	for {
		snapshot, waited := c.instance.Snapshot(), time.Since(since)
		switch {
		case c.ctx.Err() != nil:
			return Leg{}, ContextFailure(c.ctx, "while the call waited for a new connection")
		case waited >= left:
			return Leg{}, timeoutFailure(c.plan.Timeout)
		case snapshot.State == states.Stopped:
			return Leg{}, snapshot.Refusal()
		case snapshot.State == states.Dormant:
			c.instance.demand()
		case snapshot.connection != nil && c.beginAttempt(snapshot.connection, left-waited, last.total-used-waited):
			c.attempt.markSent(false)
			c.ranOn = snapshot.connection.id
			return c.attempt.leg(), nil
		}
		select {
		case <-snapshot.Changed:
		case <-timeout.C:
		case <-c.ctx.Done():
		}
	}
}

// awaitConnection returns a snapshot that has a connection, once any Retry-After is over. It adds its time to waited.
func (c *call) awaitConnection(waited *time.Duration) (*Snapshot, *fault.Error) {
	in := c.instance
	for {
		snapshot, throttled := in.Snapshot(), in.throttledFor()
		switch {
		case c.ctx.Err() != nil:
			return nil, ContextFailure(c.ctx, "before the call was sent"+snapshot.Why())
		case snapshot.connection != nil && throttled == 0 && !snapshot.waitIsFree:
			return snapshot, nil
		case timing.IsClosed(c.caller.Interrupt()):
			c.interrupted = true
			return nil, fault.New(fault.Request, fault.Reconfigured, "the server was removed or reconfigured")
		case snapshot.Refusing():
			return nil, snapshot.Refusal()
		case snapshot.State == states.Dormant && throttled == 0:
			in.demand()
		}
		wait, failure := c.nextWait(snapshot, throttled, *waited)
		if failure != nil {
			return nil, failure
		}
		since, timer := time.Now(), time.NewTimer(wait)
		c.awaitChange(snapshot, timer.C)
		timer.Stop()
		if !snapshot.waitIsFree {
			*waited += time.Since(since)
		}
	}
}

// nextWait returns how long to wait before looking again, or why waiting is of no use.
func (c *call) nextWait(snapshot *Snapshot, throttled, waited time.Duration) (time.Duration, *fault.Error) {
	patience := c.instance.Patience(snapshot)
	left := patience - waited
	deadline, hasDeadline := c.ctx.Deadline()
	outlastsTheCall := throttled > left || hasDeadline && throttled > time.Until(deadline)
	switch {
	case throttled > 0 && outlastsTheCall:
		failure := fault.New(fault.Request, fault.RateLimited,
			"the server asked for no requests for another %s", throttled.Round(time.Second))
		failure.RetryAfter = throttled
		return 0, failure
	case throttled > 0:
		return throttled, nil
	case left <= 0:
		return 0, fault.New(fault.Request, fault.NotReady, "no connection within %s%s", patience, snapshot.Why())
	}
	return left, nil
}

// awaitChange returns when there is a newer snapshot, or at timeout. With no timeout the caller has been
// turned away at a gate, and so a newer one is on its way.
func (c *call) awaitChange(snapshot *Snapshot, timeout <-chan time.Time) {
	var interrupt <-chan struct{}
	if timeout != nil {
		interrupt = c.caller.Interrupt()
	}
	select {
	case <-snapshot.Changed:
	case <-timeout:
	case <-interrupt:
	case <-c.ctx.Done():
	}
}

// Patience is how long a call waits for a connection in the snapshot's state.
func (in *Instance) Patience(snapshot *Snapshot) time.Duration {
	if snapshot.State == states.Connecting {
		return max(in.cfg.Waits.Connection, in.cfg.Server.ConnectTimeout)
	}
	return in.cfg.Waits.Connection
}
