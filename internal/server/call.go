package server

import (
	"context"
	"net/http"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/transport"
)

// A call is one request on one instance, from its first wait to its outcome. It stays on the caller's goroutine.
type call struct {
	instance     *Instance
	ctx          context.Context
	lease        *Lease
	conversation *Conversation
	request      *Request
	// peer has no context and no clock. Each attempt copies it, and adds its own.
	peer inbound.Peer
	// interrupt is closed when the call should stop waiting for a connection.
	interrupt <-chan struct{}
	// authorize checks the call against the live server before each attempt, and fills in out. It may ask a person.
	authorize func(*call, *connection) *fault.Error
	approved  bool
	// traceless is set if the server is lazy, and the request leaves nothing in it.
	traceless bool

	out outgoing
	// revision is that of the policy that out was made under. It binds until a later round has begun.
	revision     uint64
	inLaterRound bool
	// attempt is the latest, and is nil until a gate has let the call in. A nested call is made within
	// another's attempt, and so has that one connection, and no gate before it.
	attempt *attempt
	nested  bool
	// waited is the time spent waiting for the latest connection.
	waited time.Duration
	// ranOn is the id of the last connection on which the call may have run, or 0, and protocol its version.
	ranOn    uint64
	protocol string
	// refused is set while the latest reply is a refusal of our own, and interrupted if it is that one.
	refused, interrupted bool

	following
}

// outgoing is what to send, and how far to follow it.
type outgoing struct {
	client.Request
	// handler, if not nil, makes the requests in place of Request. Its reply sums them up.
	handler func(*attempt) client.Reply
	// safe allows a resend even if the first may have run.
	safe bool
	// pinned forbids a resend under a definition that was fetched just for it.
	pinned bool
	// unqueued is as in jsonrpc.Method.
	unqueued bool
	// A result that asks for input, or that is a task, is the answer if these are set.
	keepsInput, keepsTasks bool
	Timeout                time.Duration
	// due is the timeout that the config gives the call, where Timeout may be the caller's own.
	// maxTimeout, if longer than Timeout, is how far progress may extend it.
	due, maxTimeout time.Duration
}

func (c *call) run() ending {
	defer c.endAttempt()
	return c.follow(c.try(nil))
}

// attemptContext ends with the call, at its timeout, or with the latest attempt's connection.
func (c *call) attemptContext() context.Context {
	if c.nested {
		return c.ctx
	}
	return c.attempt.Context
}

// whyEnded says why that context has ended.
func (c *call) whyEnded() *fault.Error {
	if c.nested {
		return contextFailure(c.ctx, "while the call was under way")
	}
	return c.attempt.whyEnded()
}

// mayPass reports whether another try may fare better: the connection failed, or the request broke.
// A 5xx or a timeout may only happen again.
func (c *call) mayPass(reply *client.Reply) bool {
	f := reply.Failure
	return !c.nested && !c.refused && (f.Class != fault.Request || f.Cause == fault.ConnectionBroken)
}

// progressed notes that the server has shown that it is still working on the call.
func (c *call) progressed() {
	if !c.nested {
		c.attempt.progressed()
	}
}

func (c *call) endAttempt() {
	if c.attempt != nil {
		c.attempt.end()
	}
}

// try sends the call as its caller made it, with these headers unless they are nil. Being turned away at a
// gate, and coming back, is all one try: nothing has left.
func (c *call) try(header http.Header) client.Reply {
	if c.nested {
		c.out.Header = header
		return c.attempt.sendNow(c.ctx, c.out.Request)
	}
	c.waited = 0
	for {
		c.endAttempt()
		c.noteCall()
		snapshot, failure := c.awaitConnection()
		if failure == nil {
			c.noteCall() // again, since the server may have been recycled meanwhile
			failure = c.prepare(snapshot.connection, header)
		}
		if failure != nil {
			c.refused = true
			return client.Reply{Failure: failure}
		}
		if !c.beginAttempt(snapshot.connection, c.out.Timeout, c.out.maxTimeout) { // so a newer snapshot is on its way
			c.instance.awaitUntil(c.ctx, nil, func(s *Snapshot) bool { return s != snapshot })
			continue
		}
		if reply, admitted := c.sendInTurn(c.out.Request); admitted {
			return reply
		}
	}
}

func (c *call) prepare(conn *connection, header http.Header) *fault.Error {
	c.out, c.revision = outgoing{}, c.instance.revision.Load()
	if failure := c.authorize(c, conn); failure != nil {
		return failure
	}
	if c.broken != nil && !c.out.safe {
		return fault.New(fault.Request, fault.UnknownTool, "the server no longer says that the tool is safe to repeat")
	}
	if header != nil {
		c.out.Header = header
	}
	return nil
}

func (c *call) policyHasChanged() bool {
	return !c.inLaterRound && c.revision != c.instance.revision.Load()
}

func (c *call) sendInTurn(request client.Request) (reply client.Reply, admitted bool) {
	a := c.attempt
	reply, admitted = a.sendInTurn(request)
	c.refused = a.sentAt.IsZero()
	if reply.Delivery == transport.MayHaveRun {
		c.ranOn = a.connection.id
	}
	return reply, admitted
}

// sendRound sends a later round, on the connection of the last if that is still there.
func (c *call) sendRound(request client.Request) client.Reply {
	if c.nested {
		return c.attempt.sendNow(c.ctx, request)
	}
	c.inLaterRound = true
	for {
		if failure := c.carryOver(); failure != nil {
			return client.Reply{Failure: failure}
		}
		if reply, admitted := c.sendInTurn(request); admitted {
			return reply
		}
		timing.Sleep(c.attempt.Context, c.instance.throttledFor())
	}
}

// carryOver gives a call that has begun a new attempt, if its connection has gone. It waits for as long as
// the call's timeout lasts, since even a parked server may come back with the call's task.
func (c *call) carryOver() (failure *fault.Error) {
	last, in := c.attempt, c.instance
	switch {
	case c.attemptContext().Err() == nil && (c.nested || last.connection.usable()):
		return nil
	case c.ctx.Err() != nil || c.nested || last.timedOut():
		return c.whyEnded()
	}
	left, used := last.connection.deadlines.Left(&last.deadline)
	c.endAttempt()
	since := time.Now()
	in.await(c.ctx, nil, func(s *Snapshot) time.Duration {
		switch waited := time.Since(since); {
		case c.ctx.Err() != nil:
			failure = contextFailure(c.ctx, "while the call waited for a new connection")
		case waited >= left:
			failure = timeoutFailure(c.out.Timeout)
		case s.State == states.Stopped:
			failure = s.refusal()
		case s.connection != nil && c.beginAttempt(s.connection, left-waited, last.total-used-waited):
			c.attempt.markSent(false)
			c.ranOn = s.connection.id
		default:
			if s.State == states.Dormant {
				in.demand()
			}
			return left - waited
		}
		return stopWaiting
	})
	return failure
}

// contextFailure is the failure of a call whose caller's context has ended.
func contextFailure(ctx context.Context, while string) *fault.Error {
	cause := fault.Cancelled
	if ctx.Err() == context.DeadlineExceeded {
		cause = fault.CallerDeadline
	}
	return fault.New(fault.Request, cause, "%w %s", ctx.Err(), while)
}
