package driver

import (
	"context"
	"errors"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/states"
)

var errTimeout = errors.New("timeout")

// A sequel is what may follow an attempt.
type sequel int

const (
	final      sequel = iota
	resend            // the resend rule allows one
	turnedAway        // the gate shut first, so this was no attempt at all
	postponed         // nor was this: a Retry-After began while it waited for a slot
)

func (l *link) attempt(ctx context.Context, plan Plan) (*mcp.CallToolResult, Outcome, sequel) {
	f := &flight{}
	f.Context, f.cancel = context.WithCancelCause(ctx)
	defer f.cancel(nil)
	f.receipt.Pauses = &f.deadline.Own
	l.deadlines.Start(&f.deadline, plan.Timeout, f.cancel, errTimeout)
	defer l.deadlines.Stop(&f.deadline)
	if !l.enter(f) {
		return nil, Outcome{}, turnedAway
	}
	queued := len(l.slots) == cap(l.slots)
	if !l.takeSlot(f) {
		l.leave(f, false, false)
		return l.neverSent(ctx, f, plan)
	}
	permit, refusal, then := l.lastCheck()
	if refusal != nil || then != final {
		l.freeSlot()
		l.leave(f, false, false)
		return nil, Outcome{Failure: refusal}, then
	}
	result, fate, err := l.send(f, plan, permit)
	if err == nil {
		permit.Report(retry.Answered)
		if fate.Answered && !l.served.Load() && l.served.CompareAndSwap(false, true) {
			l.server.raise(event{name: states.CallServed, epoch: l.epoch})
		}
		return result, Outcome{}, final
	}
	outcome, verdict := l.judge(ctx, f, plan, fate, err)
	if queued && outcome.Failure.Cause == fault.Timeout {
		verdict = retry.Inconclusive // the wait for a slot took some of its time
	}
	permit.Report(verdict)
	return nil, outcome, l.sequel(f, plan, fate, outcome.Failure)
}

// lastCheck comes after the wait for a slot, in which anything may have happened.
func (l *link) lastCheck() (retry.Permit, *fault.Error, sequel) {
	switch {
	case l.failure.Load() != nil:
		return retry.Permit{}, nil, turnedAway
	case l.server.heldFor() > 0:
		return retry.Permit{}, nil, postponed
	}
	permit, allowed := l.breaker.Allow()
	if !allowed {
		return permit, fault.New(fault.Request, fault.BreakerOpen, "calls are paused after repeated failures"), final
	}
	return permit, nil, final
}

// send frees the call's slot and place even if the host's function panics.
func (l *link) send(f *flight, plan Plan, permit retry.Permit) (result *mcp.CallToolResult, fate wire.Fate, err error) {
	l.sending(f)
	returned := false
	defer func() {
		fate = f.receipt.Settle()
		l.leave(f, fate.Answered, fate.Delivered > 0 && fate.Failure == nil && f.Err() != nil)
		if l.freeSlot(); !returned {
			permit.Report(retry.Inconclusive)
		}
	}()
	result, err = l.conn.Do(f, plan.Request)
	returned = true
	return result, fate, err
}

func (l *link) neverSent(ctx context.Context, f *flight, plan Plan) (*mcp.CallToolResult, Outcome, sequel) {
	switch cause := context.Cause(f); {
	case ctx.Err() != nil:
		return nil, Outcome{Failure: contextFailure(ctx, "while the call waited for its turn")}, final
	case errors.Is(cause, errDropped):
		return nil, Outcome{}, turnedAway
	}
	return nil, Outcome{Failure: fault.New(fault.Request, fault.Busy,
		"earlier requests went unanswered for %s, so no slot came free (max_concurrent_calls is %d): %w", plan.Timeout, cap(l.slots), context.DeadlineExceeded)}, final
}

// judge explains a failed call, and says what it shows of the server's health.
func (l *link) judge(ctx context.Context, f *flight, plan Plan, fate wire.Fate, err error) (Outcome, retry.Verdict) {
	outcome := Outcome{MayHaveRun: fate.Delivered > 0, ServerError: fate.ServerError}
	verdict := retry.Inconclusive
	switch cause := context.Cause(f); {
	case cause == nil || fate.Failure != nil || fate.ServerError != nil:
		failure := l.conn.Judge(fate, err)
		outcome.Failure, outcome.Answered = failure, failure.Cause == fault.ServerError
		switch {
		case failure.Status >= http.StatusInternalServerError:
			verdict = retry.Failed
		case failure.Status != 0 || fate.Answered:
			verdict = retry.Answered
		case failure.Cause != fault.BadArguments && failure.Cause != fault.TooLarge:
			verdict = retry.Failed
		}
	case errors.Is(cause, errTimeout):
		outcome.Failure = fault.New(fault.Request, fault.Timeout, "no answer within %s (timeout): %w", plan.Timeout, context.DeadlineExceeded)
		verdict = retry.Failed
	case errors.Is(cause, errDropped):
		outcome.Failure = l.dropReason
	default:
		outcome.Failure = contextFailure(ctx, "while the call was under way")
	}
	return outcome, verdict
}

// sequel raises what a failed call says about the connection, and applies the resend rule.
func (l *link) sequel(ctx context.Context, plan Plan, fate wire.Fate, failure *fault.Error) sequel {
	neverRan := fate.Delivered == 0
	switch {
	case failure.Class != fault.Request:
		if !l.isShut() {
			l.Failed(failure)
		}
		if neverRan || plan.Safe {
			return resend
		}
	case neverRan && fate.HadSession && failure.Status == http.StatusBadRequest:
		if l.sessionProvesLost(ctx) {
			return resend
		}
	case failure.Cause != fault.BadArguments:
		if l.Doubt(); failure.Cause == fault.ConnectionBroken && (neverRan || plan.Safe) {
			return resend
		}
	}
	return final
}

// sessionProvesLost waits for the verdict of a keepalive sent after this moment.
func (l *link) sessionProvesLost(ctx context.Context) bool {
	l.mu.Lock()
	if l.vouched == nil {
		l.vouched = make(chan struct{})
	}
	vouched := l.vouched
	l.mu.Unlock()
	l.Doubt()
	ctx, cancel := context.WithTimeout(ctx, l.server.cfg.Waits.Connection)
	defer cancel()
	select {
	case <-vouched:
	case <-ctx.Done():
	case <-l.epoch.ctx.Done():
	}
	failure := l.failure.Load()
	return failure != nil && failure.Class == fault.Lost && timing.Await(l.epoch.ctx.Done(), l.server.cfg.Waits.Connection)
}
