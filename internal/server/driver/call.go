package driver

import (
	"context"
	"errors"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/protocol/session"
	"github.com/mcpkeep/mcpkeep/states"
)

// Caller is one call, as its supervisor sees it.
type Caller interface {
	// Prepare checks the call against the live server's tools, before each attempt, and may ask a person.
	Prepare(ctx context.Context, live *listing.Listing) (Plan, *fault.Error)
	// Interrupt is closed when the call should stop waiting for a connection.
	Interrupt() <-chan struct{}
}

// Plan is what to send.
type Plan struct {
	session.Request
	Timeout time.Duration
	// Safe allows a resend even if the first may have run.
	Safe bool
}

// Outcome says how a call failed. The zero Outcome means that it did not.
type Outcome struct {
	// Failure has not been explained yet.
	Failure *fault.Error
	// MayHaveRun is false only on proof.
	MayHaveRun bool
	// Answered is set if the failure is the server's own JSON-RPC error, and nothing else.
	Answered    bool
	ServerError *jsonrpc.Error
	// Interrupted calls were never sent, and may be made again on another server.
	Interrupted bool
}

// Call sends a call, and sends it once more only if it provably never ran or is safe.
func (s *Server) Call(ctx context.Context, caller Caller) (*mcp.CallToolResult, Outcome) {
	var first Outcome
	var waited time.Duration
	for {
		l, refusal := s.awaitLink(ctx, caller, &waited)
		var plan Plan
		if refusal.Failure == nil {
			plan, refusal.Failure = caller.Prepare(ctx, l.listing.Load())
		}
		if refusal.Failure == nil && first.MayHaveRun && !plan.Safe { // the new server no longer says that it is
			return nil, first
		}
		if refusal.Failure != nil {
			return nil, afterFirst(first, refusal)
		}
		result, outcome, then := l.attempt(ctx, plan)
		switch {
		case then == postponed:
			continue
		case then == turnedAway:
		case outcome.Failure == nil:
			return result, outcome
		case then == final || first.Failure != nil:
			return nil, afterFirst(first, outcome)
		default:
			first, waited = outcome, 0
		}
		if then == turnedAway || outcome.Failure.Class != fault.Request {
			select { // the loop is about to drop this link
			case <-l.epoch.ctx.Done():
			case <-ctx.Done():
			}
		}
	}
}

// afterFirst keeps the doubt of a first attempt that may have run.
func afterFirst(first, second Outcome) Outcome {
	if first.MayHaveRun && !second.MayHaveRun && !second.Answered {
		return first
	}
	second.Interrupted = second.Interrupted && first.Failure == nil
	return second
}

func contextFailure(ctx context.Context, while string) *fault.Error {
	cause := fault.Cancelled
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		cause = fault.CallerDeadline
	}
	return fault.New(fault.Request, cause, "%w %s", ctx.Err(), while)
}

// awaitLink returns the live link, once any Retry-After is over. It adds its time to waited.
func (s *Server) awaitLink(ctx context.Context, caller Caller, waited *time.Duration) (*link, Outcome) {
	for {
		snapshot, held := s.Snapshot(), s.heldFor()
		if ctx.Err() != nil {
			return nil, Outcome{Failure: contextFailure(ctx, "before the call was sent"+snapshot.Why())}
		}
		if snapshot.link != nil && held == 0 {
			return snapshot.link, Outcome{}
		}
		if snapshot.Refusing() {
			return nil, Outcome{Failure: snapshot.Refusal(), Interrupted: interrupted(caller)}
		} else if snapshot.State == states.Dormant {
			s.demand()
		}
		limit := s.Patience(snapshot)
		left := limit - *waited
		if deadline, ok := ctx.Deadline(); held > 0 && (held > left || ok && held > time.Until(deadline)) {
			failure := fault.New(fault.Request, fault.RateLimited, "the server asked for no requests for another %s", held.Round(time.Second))
			failure.RetryAfter = held
			return nil, Outcome{Failure: failure}
		}
		if left <= 0 {
			return nil, Outcome{Failure: fault.New(fault.Request, fault.NotReady, "no connection within %s%s", limit, snapshot.Why())}
		} else if held > 0 {
			left = held
		}
		timer, since := time.NewTimer(left), time.Now()
		select {
		case <-snapshot.Changed:
		case <-timer.C:
		case <-ctx.Done():
		case <-caller.Interrupt():
			timer.Stop()
			return nil, Outcome{Failure: fault.New(fault.Request, fault.Reconfigured, "the server was removed or reconfigured"), Interrupted: true}
		}
		if timer.Stop(); !snapshot.succeeding {
			*waited += time.Since(since)
		}
	}
}

// Patience is how long a call waits for a connection in the snapshot's state.
func (s *Server) Patience(snapshot *Snapshot) time.Duration {
	if snapshot.State == states.Connecting {
		return max(s.cfg.Waits.Connection, s.cfg.Server.ConnectTimeout)
	}
	return s.cfg.Waits.Connection
}

func interrupted(caller Caller) bool {
	select {
	case <-caller.Interrupt():
		return true
	default:
		return false
	}
}

// Ready reports whether the server is serving, or has its tools listed and will connect on a call.
func (s *Snapshot) Ready() bool {
	return s.State.Serving() || s.State == states.Dormant && s.Listing != nil
}

// Refusing reports whether calls fail at once.
func (s *Snapshot) Refusing() bool { return s.State == states.Parked || s.State == states.Stopped }

// Why returns the last failure as the end of a sentence, or "".
func (s *Snapshot) Why() string {
	if s.Failure == nil {
		return ""
	}
	return "; the last failure was: " + s.Failure.Error()
}

// Refusal says why a parked or stopped server takes no calls.
func (s *Snapshot) Refusal() *fault.Error {
	if s.Failure != nil {
		return s.Failure
	}
	return fault.New(fault.Request, s.Cause, "the server is stopped (%s)", s.Cause)
}
