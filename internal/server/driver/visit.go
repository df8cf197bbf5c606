package driver

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/protocol/course"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/transport"
)

var errTimeout = errors.New("timeout")

// A visit is one call's stay on one link, through all its rounds and polls. Its context ends with the
// caller's, at its timeout, or when the link is dropped.
type visit struct {
	context.Context
	cancel context.CancelCauseFunc
	link   *link
	call   *call
	peer   inbound.Peer
	ended  bool

	// timeout is the plan's, and total is how far progress may extend this visit.
	deadline       timing.Deadline
	timeout, total time.Duration

	// The call writes these under link.mu. sentAt is zero until a request has had its turn.
	sentAt time.Time
	onWire bool
	// outlasted is set, under link.mu, if a whole drain has waited for it in vain.
	outlasted bool
}

// beginVisit reports false if the link's gate turns the call away.
func (c *call) beginVisit(l *link, limit, total time.Duration) bool {
	v := &visit{link: l, call: c, peer: c.plan.For, timeout: c.plan.Timeout, total: total}
	v.Context, v.cancel = context.WithCancelCause(c.ctx)
	v.peer.Context, v.peer.Pauses = c.ctx, &v.deadline.Own
	if report := v.peer.Progress; report != nil || total > limit {
		v.peer.Progress = func(params json.RawMessage) {
			v.progressed()
			if report != nil {
				report(params)
			}
		}
	}
	l.deadlines.Start(&v.deadline, limit, v.cancel, errTimeout)
	if !l.enter(v) {
		l.deadlines.Stop(&v.deadline)
		v.cancel(nil)
		return false
	}
	c.visit = v
	return true
}

// end may be called again.
func (v *visit) end() {
	if v.ended {
		return
	}
	v.ended = true
	v.link.leave(v)
	v.link.deadlines.Stop(&v.deadline)
	v.cancel(errDropped)
}

func (v *visit) leg() course.Leg {
	l := v.link
	return course.Leg{
		Context: v.Context, Conn: l.conn, Peer: &v.peer, Waits: l.server.cfg.Waits,
		Tools: l.tools.Load().Listing, Report: v.report,
	}
}

// allowed is how long the server may work on the call.
func (v *visit) allowed() time.Duration { return max(v.timeout, v.total) }

func (v *visit) timedOut() bool { return errors.Is(context.Cause(v.Context), errTimeout) }

func (v *visit) progressed() {
	l := v.link
	l.mu.Lock()
	l.lastAnswer = time.Now()
	l.mu.Unlock()
	l.deadlines.Extend(&v.deadline, v.timeout, v.total)
}

func (v *visit) sleep(wait time.Duration) { timing.Sleep(v.Context, wait) }

func (v *visit) markSent(onWire bool) {
	l := v.link
	l.mu.Lock()
	defer l.mu.Unlock()
	v.sentAt, v.onWire = time.Now(), onWire
	l.watchSilence(l.server.cfg.Waits.Silence)
}

// sendInTurn takes a request through the slots and the breaker. It is not admitted if the link failed, a
// Retry-After began or the policy changed while it waited: the caller must then begin again.
func (v *visit) sendInTurn(request client.Request) (reply client.Reply, admitted bool) {
	l := v.link
	if v.call.plan.Unqueued {
		return v.send(request), true
	}
	taken, waited := l.takeSlot(v.Context)
	if !taken {
		return v.gaveUpWaiting()
	}
	if l.failure.Load() != nil || l.server.throttledFor() > 0 || v.call.planIsOutdated() {
		l.freeSlot()
		return reply, false
	}
	permit, allowed := l.breaker.Allow()
	if !allowed {
		l.freeSlot()
		reply.Failure = fault.New(fault.Request, fault.BreakerOpen, "calls are paused after repeated failures")
		return reply, true
	}
	reply = v.sendWithPermit(request, permit, waited)
	if reply.SessionInDoubt && l.sessionProvesLost(v.Context) {
		reply = client.Reply{Delivery: transport.Refused, Failure: l.failure.Load()}
	}
	return reply, true
}

func (v *visit) gaveUpWaiting() (reply client.Reply, admitted bool) {
	switch ctx := v.call.ctx; {
	case ctx.Err() != nil:
		reply.Failure = course.ContextFailure(ctx, "while the call waited for its turn")
	case v.timedOut():
		reply.Failure = fault.New(fault.Request, fault.Busy,
			"earlier requests went unanswered for %s, so no slot came free (max_concurrent_calls is %d): %w",
			v.timeout, cap(v.link.slots), context.DeadlineExceeded)
	}
	return reply, reply.Failure != nil
}

// sendWithPermit frees the slot and reports to the breaker, even if the host's function panics.
func (v *visit) sendWithPermit(request client.Request, permit retry.Permit, waitedForSlot bool) client.Reply {
	verdict := retry.Inconclusive
	defer func() {
		v.link.freeSlot()
		permit.Report(verdict)
	}()
	reply := v.send(request)
	verdict = v.verdictOf(&reply, waitedForSlot)
	return reply
}

func (v *visit) send(request client.Request) (reply client.Reply) {
	v.markSent(true)
	if run := v.call.plan.Run; run != nil {
		reply = run(v.leg())
	} else {
		request.Peer = &v.peer
		request.Timeout = min(v.allowed(), v.call.plan.Due) // a caller's own may be a day
		reply = v.link.conn.Send(v.Context, request)
	}
	if v.wasCutShort(&reply) {
		reply.Failure = v.ending()
	}
	v.link.mu.Lock()
	v.onWire = false
	v.link.mu.Unlock()
	v.report(&reply)
	return reply
}

// wasCutShort reports whether a failure is only the end of the visit's own context.
func (v *visit) wasCutShort(reply *client.Reply) bool {
	if reply.Failure == nil || v.Err() == nil {
		return false
	}
	switch reply.Failure.Cause {
	case fault.Timeout, fault.Cancelled, fault.CallerDeadline, fault.HostError:
		return true
	}
	return false
}

// ending says why the visit's context has ended.
func (v *visit) ending() *fault.Error {
	switch cause := context.Cause(v.Context); {
	case errors.Is(cause, errTimeout):
		return timeoutFailure(v.timeout)
	case errors.Is(cause, errDropped) && v.call.ctx.Err() == nil:
		return v.link.dropReason
	}
	return course.ContextFailure(v.call.ctx, "while the call was under way")
}

func timeoutFailure(timeout time.Duration) *fault.Error {
	return fault.New(fault.Request, fault.Timeout,
		"no answer within %s (timeout): %w", timeout, context.DeadlineExceeded)
}

// report adds a reply to the link's evidence, and raises what it says of the connection.
func (v *visit) report(reply *client.Reply) {
	l, f := v.link, reply.Failure
	hasAnswer := reply.Result != nil || reply.Error != nil
	answered := reply.Delivery == transport.MayHaveRun && hasAnswer && reply.Answered()
	abandoned := reply.Delivery == transport.MayHaveRun && v.wasCutShort(reply)
	l.mu.Lock()
	if answered {
		l.callAnswers++
		l.noteAnswer(v.sentAt)
		if !v.call.plan.Unqueued {
			l.timeouts = streak{}
		}
	} else if abandoned {
		l.noteAbandoned(v)
	}
	isShut := l.gate == shut
	l.mu.Unlock()
	switch {
	case isShut:
	case f == nil:
		isProof := answered && !v.call.plan.Unqueued // a ping's answer says nothing of calls
		if isProof && !l.served.Load() && l.served.CompareAndSwap(false, true) {
			l.server.raise(event{name: states.CallServed, epoch: l.epoch})
		}
	case f.Class != fault.Request:
		l.Failed(f)
	case f.Cause != fault.BadArguments && f.Cause != fault.HostError:
		l.Doubt()
	}
}

// verdictOf says what a reply shows of the server's health, for the breaker.
func (v *visit) verdictOf(reply *client.Reply, waitedForSlot bool) retry.Verdict {
	f := reply.Failure
	switch {
	case f == nil:
		return retry.Answered
	case f.Cause == fault.Timeout:
		return v.verdictOfTimeout(waitedForSlot)
	case f.Status == http.StatusBadGateway && !v.link.isNewBreak(v):
		return retry.Inconclusive
	case f.Status >= http.StatusInternalServerError:
		return retry.Failed
	case f.Status != 0, reply.Error != nil, f.Cause == fault.BadReply:
		return retry.Answered
	case f.Cause == fault.ConnectionBroken && v.link.isNewBreak(v):
		return retry.Failed
	case f.Cause == fault.DNS, f.Cause == fault.NotMCP, f.Cause == fault.Redirected, f.Cause == fault.TokenUnavailable:
		return retry.Failed
	}
	return retry.Inconclusive
}

func (v *visit) verdictOfTimeout(waitedForSlot bool) retry.Verdict {
	switch {
	case !v.timedOut(), v.timeout < v.call.plan.Due: // the caller gave the server less than it is due
		return retry.Inconclusive
	case !waitedForSlot:
		v.link.noteTimeout(v)
	case !v.link.addsUpToATimeout(v):
		return retry.Inconclusive
	}
	return retry.Failed
}
