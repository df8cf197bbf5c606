package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/transport"
)

var errTimeout = errors.New("timeout")

// An attempt is one call's stay on one connection, through all its rounds and polls. Its context ends with the
// caller's, at its timeout, or when the connection is dropped.
type attempt struct {
	context.Context
	cancel context.CancelCauseFunc
	client *client.Client
	// connection and call are nil in a set-up's attempt, which comes before there is a gate.
	connection *connection
	call       *call
	peer       inbound.Peer
	ended      bool

	// timeout is the call's, and total is how far progress may extend this attempt.
	deadline       timing.Deadline
	timeout, total time.Duration

	// The call writes these under connection.mu. sentAt is zero until a request has had its turn.
	sentAt time.Time
	onWire bool
	// outlasted is set, under connection.mu, if a whole drain has waited for it in vain.
	outlasted bool
}

// beginAttempt reports false if the connection's gate turns the call away.
func (c *call) beginAttempt(conn *connection, limit, total time.Duration) bool {
	a := &attempt{client: conn.client, connection: conn, call: c, peer: c.peer, timeout: c.out.Timeout, total: total}
	a.Context, a.cancel = context.WithCancelCause(c.ctx)
	a.peer.Context, a.peer.Pauses = c.ctx, &a.deadline.Own
	if report := a.peer.Progress; report != nil || total > limit {
		a.peer.Progress = func(params json.RawMessage) {
			a.progressed()
			if report != nil {
				report(params)
			}
		}
	}
	conn.deadlines.Start(&a.deadline, limit, a.cancel, errTimeout)
	if !conn.enter(a) {
		conn.deadlines.Stop(&a.deadline)
		a.cancel(nil)
		return false
	}
	c.attempt = a
	return true
}

// end may be called again.
func (a *attempt) end() {
	if a.ended {
		return
	}
	a.ended = true
	a.connection.leave(a)
	a.connection.deadlines.Stop(&a.deadline)
	a.cancel(errDropped)
}

// sendNow sends one request at once, with no gate before it, and reports what its reply shows of the connection.
func (a *attempt) sendNow(ctx context.Context, request client.Request) client.Reply {
	request.Peer = &a.peer
	if a.call != nil {
		request.Dispatched = a.call.request.Dispatched
	}
	reply := a.client.Send(ctx, request)
	if a.connection != nil {
		a.report(&reply)
	}
	return reply
}

// findTool returns nil during a dial, which has no list yet.
func (a *attempt) findTool(name string) *listing.Tool {
	if a.connection == nil {
		return nil
	}
	return a.connection.tools.Load().Find(name)
}

// conversation returns nil during a dial, which is nobody's.
func (a *attempt) conversation() *Conversation {
	if a.call == nil {
		return nil
	}
	return a.call.conversation
}

// allowed is how long the server may work on the call.
func (a *attempt) allowed() time.Duration { return max(a.timeout, a.total) }

func (a *attempt) timedOut() bool { return errors.Is(context.Cause(a.Context), errTimeout) }

func (a *attempt) progressed() {
	conn := a.connection
	conn.mu.Lock()
	conn.lastAnswer = time.Now()
	conn.mu.Unlock()
	conn.deadlines.Extend(&a.deadline, a.timeout, a.total)
}

func (a *attempt) markSent(onWire bool) {
	conn := a.connection
	conn.mu.Lock()
	defer conn.mu.Unlock()
	a.sentAt, a.onWire = time.Now(), onWire
	conn.watchSilence(conn.instance.cfg.Waits.Silence)
}

// sendInTurn takes a request through the slots and the breaker. It is not admitted if the connection failed, a
// Retry-After began or the policy changed while it waited: the caller must then begin again.
func (a *attempt) sendInTurn(request client.Request) (reply client.Reply, admitted bool) {
	conn := a.connection
	if a.call.out.unqueued {
		return a.send(request), true
	}
	if len(conn.slots) == cap(conn.slots) && a.client.WaitsOnCaller(a.Context, cap(conn.slots)) {
		reply.Failure = fault.New(fault.Request, fault.Busy, "this call was made while answering the server's own question, "+
			"whose call holds the slot that it needs (max_concurrent_calls is %d)", cap(conn.slots))
		return reply, true
	}
	taken, waited := conn.takeSlot(a.Context)
	if !taken {
		return a.gaveUpWaiting()
	}
	if conn.failure.Load() != nil || conn.instance.throttledFor() > 0 || a.call.policyHasChanged() {
		conn.freeSlot()
		return reply, false
	}
	permit, allowed := conn.breaker.Allow()
	if !allowed {
		conn.freeSlot()
		reply.Failure = fault.New(fault.Request, fault.BreakerOpen, "calls are paused after repeated failures")
		return reply, true
	}
	reply = a.sendWithPermit(request, permit, waited)
	if reply.SessionInDoubt && conn.sessionProvesLost(a.Context) {
		reply = client.Reply{Delivery: transport.Refused, Failure: conn.failure.Load()}
	}
	return reply, true
}

func (a *attempt) gaveUpWaiting() (reply client.Reply, admitted bool) {
	switch ctx := a.call.ctx; {
	case ctx.Err() != nil:
		reply.Failure = contextFailure(ctx, "while the call waited for its turn")
	case a.timedOut():
		reply.Failure = fault.New(fault.Request, fault.Busy,
			"earlier requests went unanswered for %s, so no slot came free (max_concurrent_calls is %d): %w",
			a.timeout, cap(a.connection.slots), context.DeadlineExceeded)
	}
	return reply, reply.Failure != nil
}

// sendWithPermit frees the slot and reports to the breaker, even if the host's function panics.
func (a *attempt) sendWithPermit(request client.Request, permit retry.Permit, waitedForSlot bool) client.Reply {
	verdict := retry.Inconclusive
	defer func() {
		a.connection.freeSlot()
		permit.Report(verdict)
	}()
	reply := a.send(request)
	verdict = a.verdictOf(&reply, waitedForSlot)
	return reply
}

func (a *attempt) send(request client.Request) (reply client.Reply) {
	a.markSent(true)
	if handle := a.call.out.handler; handle != nil {
		reply = handle(a)
	} else {
		request.Peer, request.Dispatched = &a.peer, a.call.request.Dispatched
		reply = a.client.Send(a.Context, request)
	}
	if a.wasCutShort(&reply) {
		reply.Failure = a.whyEnded()
	}
	if f := reply.Failure; reply.Quoted && f != nil && f.Cause == fault.Timeout {
		reply.Failure = fault.New(f.Class, f.Cause, "%w; what looked like the answer shared its line of stdout "+
			"with other text, and was taken for a log: have the server print to stderr", f.Err)
	}
	a.connection.mu.Lock()
	a.onWire = false
	a.connection.mu.Unlock()
	a.report(&reply)
	return reply
}

// wasCutShort reports whether a failure is only the end of the attempt's own context.
func (a *attempt) wasCutShort(reply *client.Reply) bool {
	if reply.Failure == nil || a.Err() == nil {
		return false
	}
	switch reply.Failure.Cause {
	case fault.Timeout, fault.Cancelled, fault.CallerDeadline, fault.HostError:
		return true
	}
	return false
}

// whyEnded says why the attempt's context has ended.
func (a *attempt) whyEnded() *fault.Error {
	switch cause := context.Cause(a.Context); {
	case errors.Is(cause, errTimeout):
		return timeoutFailure(a.timeout)
	case errors.Is(cause, errDropped) && a.call.ctx.Err() == nil:
		return a.connection.dropReason
	}
	return contextFailure(a.call.ctx, "while the call was under way")
}

func timeoutFailure(timeout time.Duration) *fault.Error {
	return fault.New(fault.Request, fault.Timeout,
		"no answer within %s (timeout): %w", timeout, context.DeadlineExceeded)
}

// report adds a reply to the connection's health, and raises what it says of the connection.
func (a *attempt) report(reply *client.Reply) {
	conn, f := a.connection, reply.Failure
	hasAnswer := reply.Result != nil || reply.Error != nil
	answered := reply.Delivery == transport.MayHaveRun && hasAnswer && reply.Answered()
	abandoned := reply.Delivery == transport.MayHaveRun && a.wasCutShort(reply)
	conn.mu.Lock()
	if answered {
		conn.callAnswers++
		conn.noteAnswer(a.sentAt)
		if !a.call.out.unqueued {
			conn.timeouts = streak{}
		}
	} else if abandoned {
		conn.noteAbandoned(a)
	}
	isShut := conn.gate == shut
	conn.mu.Unlock()
	switch {
	case isShut:
	case f == nil:
		isProof := answered && !a.call.out.unqueued // a ping's answer says nothing of calls
		if isProof && !conn.served.Load() && conn.served.CompareAndSwap(false, true) {
			conn.instance.raise(event{name: states.CallServed, epoch: conn.epoch})
		}
	case f.Class != fault.Request && hasAnswer:
		conn.Failed(withoutTheAnswer(f))
	case f.Class != fault.Request:
		conn.Failed(f)
	case f.Cause != fault.BadArguments && f.Cause != fault.HostError:
		conn.Doubt()
	}
}

// withoutTheAnswer leaves out what the server said to one call, since every caller is told why a connection failed.
func withoutTheAnswer(f *fault.Error) *fault.Error {
	told := *f
	told.Err = fmt.Errorf("the server answered a call with HTTP %d (%s)", f.Status, f.Cause)
	return &told
}

// verdictOf says what a reply shows of the server's health, for the breaker.
func (a *attempt) verdictOf(reply *client.Reply, waitedForSlot bool) retry.Verdict {
	f := reply.Failure
	switch {
	case f == nil:
		return retry.Answered
	case f.Cause == fault.Timeout:
		return a.verdictOfTimeout(waitedForSlot)
	case f.Status == http.StatusBadGateway && !a.connection.isNewBreak(a):
		return retry.Inconclusive
	case f.Status >= http.StatusInternalServerError:
		return retry.Failed
	case f.Status != 0, reply.Error != nil, f.Cause == fault.BadReply:
		return retry.Answered
	case f.Cause == fault.ConnectionBroken && a.connection.isNewBreak(a):
		return retry.Failed
	case f.Cause == fault.DNS, f.Cause == fault.NotMCP, f.Cause == fault.Redirected, f.Cause == fault.TokenUnavailable:
		return retry.Failed
	}
	return retry.Inconclusive
}

func (a *attempt) verdictOfTimeout(waitedForSlot bool) retry.Verdict {
	switch {
	case !a.timedOut(), a.timeout < a.call.out.due: // the caller gave the server less than it is due
		return retry.Inconclusive
	case !waitedForSlot:
		a.connection.noteTimeout(a)
	case !a.connection.addsUpToATimeout(a):
		return retry.Inconclusive
	}
	return retry.Failed
}
