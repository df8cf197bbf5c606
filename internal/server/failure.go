package server

import (
	"cmp"
	"errors"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/dial"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/states/calls"
)

// Failure becomes an mcpkeep.Error, which documents the fields. Its texts are redacted.
type Failure struct {
	Server, Instance string
	State            states.State
	Cause            string
	NextAttempt      time.Time
	Err              error
	// Outcome is fault.ErrNotSent or fault.ErrOutcomeUnknown for a call that got no answer, and otherwise nil.
	Outcome error
	// ServerError is the server's own, if it sent one.
	ServerError *jsonrpc.Error
}

func (f *Failure) Error() string { return f.Err.Error() }

// Stopped is the failure of a server that has no instance.
func Stopped(server string, why *fault.Error) *Failure {
	return &Failure{Server: server, State: states.Stopped, Cause: why.Cause, Err: why}
}

// Closed is the failure of any server, once the supervisor is closed.
func Closed(server string) *Failure {
	return Stopped(server, fault.New(fault.Request, fault.Closed, "the supervisor is closed"))
}

// Unknown is the failure of a name that no server has.
func Unknown(server string) *Failure {
	return &Failure{Server: server, Cause: fault.UnknownName, Err: errors.New("no such server")}
}

// notSent makes f the outcome of a call that never left.
func (f *Failure) notSent() *Failure {
	f.Outcome = fault.ErrNotSent
	return f
}

// Fail explains a failure to the host, or to a caller who has sent the instance a request, and adds the instance's state.
// It also ends a user's instance that has no login, so for a user's lease the registry's mu must not be held.
func (l *Lease) Fail(why *fault.Error) *Failure {
	return l.fail(why, l.Instance.audience.isMany.Load())
}

// failFor is Fail for a caller who may have sent the instance nothing.
func (l *Lease) failFor(c *Conversation, why *fault.Error) *Failure {
	return l.fail(why, l.Instance.audience.hasOtherThan(cmp.Or(c, l.registry().unnamed).partyOfCall()))
}

func (l *Lease) fail(why *fault.Error, hidesStderr bool) *Failure {
	in := l.Instance
	snapshot := in.Snapshot()
	explained := l.Connector.Explain(why)
	if hidesStderr {
		explained = dial.WithoutStderr(explained)
	}
	f := &Failure{
		Server: l.Definition.Name, Instance: l.Name, State: snapshot.State, Cause: why.Cause,
		NextAttempt: snapshot.NextAttempt, Err: explained,
	}
	for _, at := range []time.Time{in.ThrottledUntil(), in.BreakerOpenUntil()} {
		f.NextAttempt = later(f.NextAttempt, at)
	}
	if l.endIfTurnedAway() {
		f.NextAttempt = time.Time{}
	}
	return f
}

// failCall is the failure of a call that has ended so.
func (l *Lease) failCall(end ending) *Failure {
	f := l.Fail(end.Failure)
	switch end.state {
	case calls.Answered:
	case calls.NotSent:
		f.Outcome = fault.ErrNotSent
	default:
		f.Outcome = fault.ErrOutcomeUnknown
	}
	if end.Error != nil {
		f.ServerError = maskedError(l.Connector.Secrets, end.Error)
	}
	return f
}
