package mcpkeep

import (
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/server"
	"github.com/mcpkeep/mcpkeep/states"
)

// A failed call is one of these, by [errors.Is]. One that is neither is the server's own JSON-RPC
// error, which [errors.As] finds as a [*jsonrpc.Error].
var (
	// ErrNotSent means that the call did not run. Making it again is safe.
	ErrNotSent = fault.ErrNotSent
	// ErrOutcomeUnknown means that the call may have run. Making it again may run it twice.
	ErrOutcomeUnknown = fault.ErrOutcomeUnknown
)

// ErrLoginNeeded is found by [errors.Is] in any [*Error] whose cause is login_needed. [Options.Resolve] may
// return it, wrapped or not, for a user who has given the host no credentials yet.
var ErrLoginNeeded = errors.New("not logged in")

// Error is a failure that concerns one server. Its text is redacted, and safe to log.
type Error struct {
	// Server is empty if no server has the tool. Tool is empty unless a tool was called.
	Server, Tool string
	// Instance is as in [Status].
	Instance string
	// State is the server's when the error was made.
	State states.State
	// Cause is a stable code, listed in docs/reference/errors.md.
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

// Is finds [ErrLoginNeeded].
func (e *Error) Is(target error) bool {
	return target == ErrLoginNeeded && e.Cause == fault.LoginNeeded
}

// errorOf makes a failure public. tool may be empty.
func errorOf(f *server.Failure, tool string) *Error {
	return &Error{
		Server: f.Server, Instance: f.Instance, Tool: tool, State: f.State, Cause: f.Cause, NextAttempt: f.NextAttempt,
		Err: f.Err, outcome: f.Outcome, serverError: f.ServerError,
	}
}

// publicError turns a failure of the registry's into an [*Error], and returns any other error as it is.
func publicError(err error) error {
	if f, ok := errors.AsType[*server.Failure](err); ok {
		return errorOf(f, "")
	}
	return err
}

func badReply(why string) *fault.Error {
	return fault.New(fault.Request, fault.BadReply, "the reply could not be used: %s", why)
}

// unusable is the error of a request that has run, and whose response is of no use.
func unusable(name, tool string, response *Response, why *fault.Error) *Error {
	f := &server.Failure{Server: name, Cause: why.Cause, Err: why}
	if l := response.source.Lease; l != nil {
		f = l.Fail(why)
	}
	f.Outcome = ErrOutcomeUnknown
	return errorOf(f, tool)
}

// A hostError is one that a function of the host's returned. It may hold another call's error, whose
// outcome must not pass for this call's.
type hostError struct{ err error }

func (h hostError) Error() string        { return h.err.Error() }
func (h hostError) Is(target error) bool { return !fault.IsOutcome(target) && errors.Is(h.err, target) }
func (h hostError) As(target any) bool   { return errors.As(h.err, target) }

// forDial readies an error that a function of the host's has returned to a dial. The class of
// a failure inside an [*Error] is a verdict on some other server.
func forDial(err error) error {
	if _, isAnothers := errors.AsType[*Error](err); isAnothers {
		return errors.New(err.Error())
	}
	if errors.Is(err, ErrLoginNeeded) {
		return &fault.Error{Class: fault.AuthFailed, Cause: fault.LoginNeeded, Err: err}
	}
	return err
}
