// Package client speaks MCP over one connection, in either protocol era: the handshake, requests,
// keepalives, the tool list and subscriptions. Everything is built on one operation, Send, which makes one
// request over any transport, and says what became of it. It decides nothing about the lifecycle.
//
// A handshake runs on its dial's goroutine. [Client] says who owns what after that.
package client

import (
	"context"
	"encoding/json"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/child/activity"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/transport"
)

// Request is one request or notification. Its JSON is valid, and has no line break.
type Request struct {
	Method string
	// Params is an object without _meta, and Meta is that member's value. Either may be nil.
	Params, Meta json.RawMessage
	// Header holds the Mcp-Param headers of a tool call, and Name is its tool's. Both may be left empty.
	Header http.Header
	Name   string

	// Peer is nil for mcpkeep's own requests.
	Peer *inbound.Peer

	// Dispatched, if not nil, is called once nothing that is sent later can overtake the request.
	Dispatched func()

	// Uncancelled spares the server a notice when the request is given up.
	Uncancelled bool

	// terms, if not nil, replaces the terms that the connection has agreed on.
	terms *terms
	// acknowledged makes it a subscription, which stays open. It is given the server's acknowledgement.
	acknowledged func(params json.RawMessage)
}

// Reply says what became of a request. It has either a result or a failure.
type Reply struct {
	// Result is as the server wrote it. Its inside has not been checked.
	Result json.RawMessage
	// Error is the server's own, if it sent one. Failure is then set too.
	Error    *jsonrpc.Error
	Failure  *fault.Error
	Delivery transport.Delivery
	// SessionInDoubt is as in transport.SendResult.
	SessionInDoubt bool
	// Quoted is set if text that looked like the answer was taken for a log.
	Quoted bool
	// ID is the request's.
	ID int64
}

// Err returns the server's own error if it sent one, and otherwise the failure, if there is one.
func (r *Reply) Err() error {
	switch {
	case r.Error != nil:
		return r.Error
	case r.Failure != nil:
		return r.Failure
	}
	return nil
}

// Answered reports whether the server dealt with the request, and gave a result or an error of its own.
func (r *Reply) Answered() bool {
	if r.Error == nil {
		return r.Failure == nil
	}
	return r.Delivery == transport.MayHaveRun && r.Failure.Class == fault.Request &&
		r.Failure.Status < http.StatusInternalServerError
}

// Client is one connection to a server. It is safe for concurrent use.
//
// A request runs on its sender's goroutine. What arrives unasked comes in on the transport's goroutines,
// which hand a response to its sender, and start a goroutine for each request of the server's.
// Its other goroutines keep subscriptions open. All end with life.
type Client struct {
	cfg        Config
	transport  transport.Transport
	opened     chan struct{} // closed once transport is set, since a server may speak before that
	streamable bool          // the transport is Streamable HTTP, which alone has a use for headers
	info       ServerInfo
	terms      atomic.Pointer[terms]
	lastID     atomic.Int64

	tokenPrefix string
	// pauses is the time spent asking a person on behalf of no known call.
	pauses      timing.Pauses
	lateAnswers atomic.Int64
	// hasUndeclaredTools is set once some have been listed. A list that fails is then no sign of none.
	hasUndeclaredTools atomic.Bool

	// life ends at Close, which then waits for the background jobs.
	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup

	// mu guards the rest, and is never held while the transport or events is called.
	mu sync.Mutex
	ledger
	// events is nil before Serve and after Close. Until Serve, failure and changed keep what it would hear.
	events  Events
	failure *fault.Error
	changed bool // a notice has come since the last listing began
	// subscriptions holds, by URI, those that are open or being opened.
	subscriptions map[string]*subscription
}

// connect makes a client that has yet to shake hands. Unless it fails, the caller must Close it.
func connect(ctx context.Context, dialer transport.Dialer, cfg Config) (*Client, *fault.Error) {
	c := &Client{cfg: cfg, ledger: newLedger(), opened: make(chan struct{}), tokenPrefix: newTokenPrefix()}
	c.life, c.end = context.WithCancel(context.Background())
	c.terms.Store(&terms{})
	opened, failure := dialer.Open(ctx, transport.Env{
		Waits: cfg.Waits, MaxMessage: cfg.Server.MaxMessageBytes, Sink: sink{c},
		Stderr: cfg.DialHooks.Stderr(), Auth: cfg.Auth, Tolerated: cfg.Tolerated, Secrets: cfg.Inbound.Secrets,
		// A relay passes on what its client wrote, except where children often read in a code page.
		KeepsUTF8: cfg.Inbound.Relays() && runtime.GOOS != "windows",
	})
	if failure != nil {
		c.end()
		return nil, failure
	}
	_, streamable := opened.(*transport.Streamable)
	c.transport, c.streamable = opened, streamable
	close(c.opened)
	return c, nil
}

// ServerInfo is what the server said of itself.
func (c *Client) ServerInfo() *ServerInfo { return &c.info }

// Pauses is the time spent asking a person on behalf of no known call.
func (c *Client) Pauses() *timing.Pauses { return &c.pauses }

// PID returns the child's process id, or 0.
func (c *Client) PID() int {
	if child, ok := c.transport.(transport.Child); ok {
		return child.PID()
	}
	return 0
}

// SessionID returns the id of an HTTP session, or "".
func (c *Client) SessionID() string {
	if web, ok := c.transport.(*transport.Streamable); ok {
		return web.SessionID()
	}
	return ""
}

// OutlivesRestarts reports whether the server can restart without this connection's ending, as it has no session.
func (c *Client) OutlivesRestarts() bool { return c.streamable && c.SessionID() == "" }

// Frozen reports whether the server is known to have been stopped by a signal, and so is not merely busy.
func (c *Client) Frozen() bool { return c.PID() != 0 && activity.Of(c.PID()).Stopped }

func (c *Client) unread() bool {
	child, ok := c.transport.(transport.Child)
	return ok && child.Unread()
}

// Answer answers one of the questions in a result, as it would a request of the server's.
func (c *Client) Answer(
	ctx context.Context, peer *inbound.Peer, method string, params json.RawMessage,
) (json.RawMessage, error) {
	result, refusal := c.cfg.Inbound.Answer(ctx, inbound.Origin{Peer: peer, Exact: true}, c.Pauses(), method, params)
	if refusal != nil {
		return nil, refusal
	}
	return result, nil
}

// WaitsOnCaller reports whether the server waits for at least that many answers, one of which must come from
// the host's function that is making this call.
func (c *Client) WaitsOnCaller(ctx context.Context, questions int) bool {
	c.mu.Lock()
	open := len(c.questions)
	c.mu.Unlock()
	return open >= questions && c.cfg.Inbound.IsAnswering(ctx)
}

// Send makes one request, and says what became of it. It never repeats one that may have run.
// When ctx ends it tells the server so, and the failure is a timeout that wraps the context's cause.
func (c *Client) Send(ctx context.Context, r Request) Reply {
	id := c.lastID.Add(1)
	out := c.encode(&r, id)
	if failure := c.checkLimits(out.Body); failure != nil {
		return Reply{ID: id, Failure: failure}
	}
	exchange, onAnswer := ctx, func() {}
	if c.mayAnswerElsewhere(&out) {
		var leave context.CancelFunc
		exchange, leave = context.WithCancel(ctx)
		defer leave()
		onAnswer = func() { time.AfterFunc(c.cfg.Waits.Retraction, leave) } // a response on its way saves the socket
	}
	waiting, failure := c.expect(id, &r, onAnswer)
	if failure != nil {
		return Reply{ID: id, Failure: failure}
	}
	out.Answered = &waiting.answered
	sent := c.dispatch(exchange, out, r.Dispatched)
	reply := Reply{ID: id, Delivery: sent.Delivery, Failure: sent.Failure, SessionInDoubt: sent.SessionInDoubt}
	answer := sent.Answer
	if answer == nil && reply.Failure == nil {
		answer, reply.Failure = waiting.await(ctx, sent.Unanswerable)
	}
	if answer == nil {
		answer = waiting.lastLook() // it may have come on another stream, just before the failure
	}
	givenUp := answer == nil && ctx.Err() != nil && (reply.Failure == nil || reply.Failure.Status == 0)
	abandoned := givenUp && reply.Delivery == transport.MayHaveRun
	c.settle(waiting, answer != nil)
	reply.Quoted = waiting.quoted.Load()
	switch {
	case answer != nil:
		c.cfg.Tolerated.Add(answer.Deviations)
		reply.take(answer)
	case givenUp:
		reply.Failure = noAnswer(ctx)
	}
	closingCancels := c.streamable && out.Stateless // so says protocol 2026-07-28
	if abandoned && !r.Uncancelled && !closingCancels {
		c.cancel(id)
	}
	return reply
}

// noAnswer is the failure of a request that was given up because ctx has ended.
func noAnswer(ctx context.Context) *fault.Error {
	return fault.New(fault.Request, fault.Timeout, "no answer: %w", context.Cause(ctx))
}

// dispatch hands a request to the transport. HTTP keeps no order, and its Send lasts until the response.
func (c *Client) dispatch(ctx context.Context, out transport.Outgoing, dispatched func()) transport.SendResult {
	if dispatched == nil {
		return c.transport.Send(ctx, out)
	}
	if transport.WaitsForResponse(c.transport) {
		dispatched()
		return c.transport.Send(ctx, out)
	}
	sent := c.transport.Send(ctx, out)
	if sent.Delivery != transport.NotSent { // or else it may yet go out on the next connection
		dispatched()
	}
	return sent
}

// mayAnswerElsewhere reports whether a request may be answered on one HTTP stream while its POST hangs on
// another. A modern server has no other stream to answer on.
func (c *Client) mayAnswerElsewhere(out *transport.Outgoing) bool {
	if c.streamable {
		return !out.Stateless
	}
	return transport.WaitsForResponse(c.transport)
}

// take fills in the server's answer. An HTTP status that came with an error stays, where it says more.
func (r *Reply) take(answer *jsonrpc.Message) {
	r.Result, r.Error = answer.Result, answer.Error
	if r.Error == nil {
		r.Failure, r.Delivery, r.SessionInDoubt = answer.Failure, transport.MayHaveRun, false
		return
	}
	own := ServerFailure(r.Error)
	switch {
	case r.Failure == nil || r.Failure.Status == 0:
		r.Failure = own
	case r.Failure.Cause == fault.Rejected && r.Delivery == transport.MayHaveRun:
		own.Status = r.Failure.Status
		r.Failure = own
	}
}

// ServerFailure is the failure that stands for a server's own error.
func ServerFailure(err *jsonrpc.Error) *fault.Error {
	return fault.New(fault.Request, fault.ServerError, "%s (JSON-RPC error %d)", err.Message, err.Code)
}

// Notify sends a notification. Its reply has no result.
func (c *Client) Notify(ctx context.Context, r Request) Reply {
	return c.sendUnanswered(ctx, c.encode(&r, 0))
}

func (c *Client) sendUnanswered(ctx context.Context, out transport.Outgoing) Reply {
	if failure := c.checkLimits(out.Body); failure != nil {
		return Reply{Failure: failure}
	}
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Waits.Notice)
	defer cancel()
	c.noteUnanswered()
	sent := c.transport.Send(ctx, out)
	reply := Reply{Delivery: sent.Delivery, Failure: sent.Failure}
	if reply.Failure != nil && reply.Failure.Status == 0 && ctx.Err() != nil {
		reply.Failure = fault.New(fault.Request, fault.Timeout,
			"the server did not take the message: %w", context.Cause(ctx))
	}
	return reply
}

// Background runs work in the background, until the client closes. It reports false, and does nothing,
// if too many are running.
func (c *Client) Background(work func(context.Context)) (started bool) {
	return c.backgroundFor(nil, work)
}

// backgroundFor counts the work against a party's own limit.
func (c *Client) backgroundFor(party *inbound.Party, work func(context.Context)) (started bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil || c.jobs[party] == maxJobs {
		return false
	}
	c.jobs[party]++
	c.background.Go(func() {
		work(c.life)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.jobs[party]--; c.jobs[party] == 0 {
			delete(c.jobs, party)
		}
	})
	return true
}

// Close ends the connection, and fails the requests that still wait.
func (c *Client) Close() error {
	c.mu.Lock()
	c.events = nil
	c.end()
	c.mu.Unlock()
	c.failAll(transport.ErrClosed())
	err := c.transport.Close()
	c.background.Wait()
	return err
}
