// Package fault is the vocabulary of failures: a class that picks the event, and a stable cause code.
package fault

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// Class says what a failure means for the connection.
type Class string

// The classes. The first three are named after the events that they raise.
const (
	Lost       Class = "lost"
	AuthFailed Class = "auth_failed"
	Fatal      Class = "fatal"
	// Request is the failure of one request on a connection that may well be healthy.
	Request Class = "request"
)

// Cause codes. They are public, through Status and Error, and docs/reference/errors.md lists them all.
const (
	Disabled          = "disabled"
	InvalidConfig     = "invalid_config"
	Removed           = "removed"
	Reconfigured      = "reconfigured"
	Closed            = "closed"
	Requested         = "requested"
	Recycled          = "recycled"
	Queued            = "queued"
	Idle              = "idle"
	ConversationEnded = "conversation_ended"

	CommandMissing    = "command_missing"
	CwdMissing        = "cwd_missing"
	SpawnFailed       = "spawn_failed"
	Malware           = "malware"
	ChildExited       = "child_exited"
	CertUnusable      = "cert_unusable"
	CertUntrusted     = "cert_untrusted"
	NotMCP            = "not_mcp"
	Redirected        = "redirected"
	NoCommonProtocol  = "no_common_protocol"
	ResolveFailed     = "resolve_failed"
	ConnectionRefused = "connection_refused"
	DNS               = "dns"
	ConnectionBroken  = "connection_broken"
	ConnectTimeout    = "connect_timeout"
	SessionLost       = "session_lost"
	Unresponsive      = "unresponsive"
	Stalled           = "stalled"
	SetUpFailed       = "set_up_failed"

	Unauthorized      = "unauthorized"
	LoginNeeded       = "login_needed"
	InsufficientScope = "insufficient_scope"
	TokenUnavailable  = "token_unavailable"
	Forbidden         = "forbidden"
	RateLimited       = "rate_limited"
	Rejected          = "rejected"
	HTTPServerError   = "http_server_error"
	BadReply          = "bad_reply"
	TooLarge          = "too_large"
	ServerError       = "server_error"
	TaskLost          = "task_lost"

	Timeout          = "timeout"
	Cancelled        = "cancelled"
	CallerDeadline   = "caller_deadline"
	HostError        = "host_error"
	Busy             = "busy"
	TooManyInstances = "too_many_instances"
	BreakerOpen      = "breaker_open"
	NotReady         = "not_ready"
	UnknownTool      = "unknown_tool"
	UnknownName      = "unknown_server"
	BadArguments     = "bad_arguments"
	NotApproved      = "not_approved"
	Withheld         = "withheld"
)

// Error is a classified failure.
type Error struct {
	Class Class
	// Cause is a stable code.
	Cause string
	// Status is the HTTP status, if there was one.
	Status int
	// RetryAfter is how long the server asked us to stay away.
	RetryAfter time.Duration
	Err        error
}

// New returns a failure with a formatted message. %w works as in fmt.Errorf.
func New(class Class, cause, format string, args ...any) *Error {
	return &Error{Class: class, Cause: cause, Err: fmt.Errorf(format, args...)}
}

func (e *Error) Error() string {
	if e.Err == nil {
		return e.Cause
	}
	return e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

// From returns the failure in err's chain, or else err with the given class and cause.
func From(err error, class Class, cause string) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	return &Error{Class: class, Cause: cause, Err: err}
}

// Reclass returns a copy of e in another class.
func Reclass(e *Error, class Class) *Error {
	changed := *e
	changed.Class = class
	return &changed
}

// OnDial returns what a failure means when it ends a dial, where no request fails alone.
func OnDial(f *Error) *Error {
	switch {
	case f.Class != Request:
		return f
	case f.Cause == InsufficientScope:
		return Reclass(f, AuthFailed)
	case f.Cause == Forbidden, f.Cause == NotMCP, f.Cause == Redirected:
		return Reclass(f, Fatal)
	}
	return Reclass(f, Lost)
}

// The two outcomes of a call that got no answer. Package mcpkeep makes them public.
var (
	ErrNotSent        = errors.New("not sent")
	ErrOutcomeUnknown = errors.New("outcome unknown")
)

// IsOutcome reports whether target is one of those two. An error that came of some other call, by way of
// a function of the host's, must not match them: they speak of the call that returns the error.
func IsOutcome(target error) bool {
	return target == ErrNotSent || target == ErrOutcomeUnknown //nolint:errorlint // a target is never wrapped
}

// BeforeStderr comes between a failure's text and the last that the child printed.
const BeforeStderr = "; stderr: "

// CutStderr parts the two again.
func CutStderr(text string) (message, stderr string) {
	message, stderr, _ = strings.Cut(text, BeforeStderr)
	return message, stderr
}
