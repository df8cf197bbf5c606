package mcpkeep

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/states/calls"
)

// A failed call is one of these, by [errors.Is]. One that is neither is the server's own JSON-RPC
// error, which [errors.As] finds as a [*jsonrpc.Error].
var (
	// ErrNotSent means that the call did not run. Making it again is safe.
	ErrNotSent = fault.ErrNotSent
	// ErrOutcomeUnknown means that the call may have run. Making it again may run it twice.
	ErrOutcomeUnknown = fault.ErrOutcomeUnknown
)

// Error is a failure that concerns one server. Its text is redacted, and safe to log.
type Error struct {
	// Server is empty if no server has the tool. Tool is empty unless a tool was called.
	Server, Tool string
	// State is the server's when the error was made.
	State states.State
	// Cause is a stable code, listed in docs/failures.md.
	Cause string
	// NextAttempt is when the server will next be dialled, or will take calls again; zero if not known.
	NextAttempt time.Time
	Err         error

	outcome     error
	serverError *jsonrpc.Error
}

func (e *Error) Error() string {
	text := "mcpkeep"
	if e.Server != "" {
		text = fmt.Sprintf("server %q", e.Server)
	}
	if e.State == states.Parked {
		text += " (parked)"
	}
	if e.Tool != "" {
		text += fmt.Sprintf(": tool %q", e.Tool)
	}
	if e.outcome != nil {
		text += ": " + e.outcome.Error()
	}
	return fmt.Sprintf("%s: %v", text, e.Err)
}

// Unwrap returns Err, the call's outcome and the server's JSON-RPC error, as far as there are any.
func (e *Error) Unwrap() (errs []error) {
	if e.serverError != nil {
		errs = append(errs, e.serverError)
	}
	for _, err := range []error{e.outcome, e.Err} {
		if err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

func stoppedError(server string, failure *fault.Error) *Error {
	return &Error{Server: server, State: states.Stopped, Cause: failure.Cause, Err: failure}
}

func closedError(server string) *Error {
	return stoppedError(server, fault.New(fault.Request, fault.Closed, "the supervisor is closed"))
}

func unknownServer(server string) *Error {
	return &Error{Server: server, Cause: fault.UnknownName, Err: errors.New("no such server")}
}

func (e *Error) notSent(tool string) *Error {
	e.Tool, e.outcome = tool, ErrNotSent
	return e
}

func (e *entry) errorOf(failure *fault.Error) *Error {
	d := e.lease.Driver
	snapshot := d.Snapshot()
	err := &Error{
		Server: e.name, State: snapshot.State, Cause: failure.Cause, NextAttempt: snapshot.NextAttempt,
		Err: e.lease.Connector.Explain(failure),
	}
	for _, at := range []time.Time{d.ThrottledUntil(), d.BreakerOpenUntil()} {
		if at.After(err.NextAttempt) {
			err.NextAttempt = at
		}
	}
	return err
}

// callError is the error of a call that ended in that state of the call's table. own may be nil.
func (e *entry) callError(tool string, failure *fault.Error, own *jsonrpc.Error, state calls.State) *Error {
	err := e.errorOf(failure)
	err.Tool = tool
	switch state {
	case calls.Answered:
	case calls.NotSent:
		err.outcome = ErrNotSent
	default:
		err.outcome = ErrOutcomeUnknown
	}
	if own != nil {
		const longest = 16 << 10
		secrets := e.lease.Connector.Secrets
		err.serverError = &jsonrpc.Error{Code: own.Code, Message: secrets.Excerpt(own.Message, longest)}
		// The data is for programs, and may hold a link that must stay whole.
		if data := []byte(secrets.Known(string(own.Data))); json.Valid(data) {
			err.serverError.Data = data
		}
	}
	return err
}

// A hostError is one that a function of the host's returned. It may hold another call's error, whose
// outcome must not pass for this call's.
type hostError struct{ err error }

func (h hostError) Error() string        { return h.err.Error() }
func (h hostError) Is(target error) bool { return !fault.IsOutcome(target) && errors.Is(h.err, target) }
func (h hostError) As(target any) bool   { return errors.As(h.err, target) }

// forDial readies an error that a function of the host's has returned to a dial. The host may classify
// its failure with a transport.Error, but one inside an [*Error] is a verdict on some other server.
func forDial(err error) error {
	if _, isAnothers := errors.AsType[*Error](err); isAnothers {
		return errors.New(err.Error())
	}
	return err
}
