// Package client is mcpkeep's JSON-RPC client. Everything is built on one operation, Send, which makes
// one request over any carrier, and says what became of it.
package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	sdkrpc "github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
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

	// Peer is nil for mcpkeep's own requests. Timeout is how long it counts as under way once it is given up.
	Peer    *inbound.Peer
	Timeout time.Duration

	// Terms, if not nil, replaces the terms that the connection has agreed on.
	Terms *Terms
	// Uncancelled spares the server a notice when the request is given up.
	Uncancelled bool
	// Acknowledged makes it a subscription, which stays open. It is given the server's acknowledgement.
	Acknowledged func(params json.RawMessage)
}

// Reply says what became of a request. It has either a result or a failure.
type Reply struct {
	// Result is as the server wrote it. Its inside has not been checked.
	Result json.RawMessage
	// Error is the server's own, if it sent one. Failure is then set too.
	Error    *sdkrpc.Error
	Failure  *fault.Error
	Delivery transport.Delivery
	// SessionInDoubt is as in transport.Receipt.
	SessionInDoubt bool
	// ID is the request's.
	ID int64
}

// Answered reports whether the server dealt with the request, and gave a result or an error of its own.
func (r *Reply) Answered() bool {
	if r.Error == nil {
		return r.Failure == nil
	}
	return r.Delivery == transport.MayHaveRun && r.Failure.Class == fault.Request &&
		r.Failure.Status < http.StatusInternalServerError
}

// Events are what a connection reports besides replies. None of the methods may block.
// transport.Sink explains the first six.
type Events interface {
	Noise()
	Ended(*fault.Error)
	Doubt()
	Throttled(time.Duration)
	Reopened()
	Blocked()
	// LateAnswer says that a request that had been given up was answered.
	LateAnswer()
	// ToolsChanged says that the server announced a change.
	ToolsChanged()
}

// Config is what a client needs besides its route.
type Config struct {
	// Env has no Sink: the client is that.
	transport.Env
	Inbound *inbound.Handler
	Events  Events
}

// Client is one connection. It is safe for concurrent use.
//
// A request runs on its sender's goroutine. What arrives unasked comes in on the carrier's goroutines,
// which hand a response to its sender, and start a goroutine for each request of the server's. On a
// transport.Lender, a waiting sender may do that work in their place.
// mu guards the ledger, and is never held while anything else is called.
type Client struct {
	cfg     Config
	carrier transport.Carrier
	opened  chan struct{} // closed once carrier is set, since a server may speak before that
	overWeb bool          // the carrier has a use for headers
	terms   atomic.Pointer[Terms]
	lastID  atomic.Int64

	tokenPrefix string
	// pauses is the time spent asking a person on behalf of no known call.
	pauses timing.Pauses

	// life ends at Close, which then waits for the errands: answers and notices on their way out.
	life    context.Context
	end     context.CancelFunc
	errands sync.WaitGroup

	mu sync.Mutex
	ledger
}

// Open makes a connection. Unless it fails, the caller must Close the client.
func Open(ctx context.Context, route transport.Route, cfg Config) (*Client, *fault.Error) {
	c := &Client{cfg: cfg, ledger: newLedger(), opened: make(chan struct{}), tokenPrefix: newTokenPrefix()}
	c.life, c.end = context.WithCancel(context.Background())
	c.terms.Store(&Terms{})
	env := cfg.Env
	env.Sink = sink{cfg.Events, c}
	opened, failure := route.Open(ctx, env)
	if failure != nil {
		c.end()
		return nil, failure
	}
	_, overWeb := opened.(*transport.Streamable)
	c.carrier, c.overWeb = opened, overWeb
	close(c.opened)
	return c, nil
}

// Carrier returns what the client talks through.
func (c *Client) Carrier() transport.Carrier { return c.carrier }

// Agree sets the terms of every request from now on.
func (c *Client) Agree(terms *Terms) { c.terms.Store(terms) }

// Pauses is the time spent asking a person on behalf of no known call.
func (c *Client) Pauses() *timing.Pauses { return &c.pauses }

// Send makes one request, and says what became of it. It never repeats one that may have run.
// When ctx ends it tells the server so, and the failure is a timeout that wraps the context's cause.
func (c *Client) Send(ctx context.Context, r Request) Reply {
	id := c.lastID.Add(1)
	out := c.encode(&r, id)
	if len(out.Body) > c.cfg.MaxMessage {
		return Reply{ID: id, Failure: jsonrpc.TooLarge(fault.Request, c.cfg.MaxMessage)}
	}
	exchange, onAnswer := ctx, func() {}
	if c.mayAnswerElsewhere(id, &out) {
		var leave context.CancelFunc
		exchange, leave = context.WithCancel(ctx)
		defer leave()
		onAnswer = func() { time.AfterFunc(c.cfg.Waits.Retraction, leave) } // a response on its way saves the socket
	}
	lender, lends := c.carrier.(transport.Lender)
	if lends {
		lender.CatchUp()
	}
	waiting, failure := c.expect(id, &r, onAnswer)
	if failure != nil {
		return Reply{ID: id, Failure: failure}
	}
	out.Answered = &waiting.answered
	receipt := c.carrier.Send(exchange, out)
	reply := Reply{ID: id, Delivery: receipt.Delivery, Failure: receipt.Failure, SessionInDoubt: receipt.SessionInDoubt}
	answer := receipt.Answer
	if answer == nil && reply.Failure == nil {
		if lends {
			lender.ReadUntil(&waiting.answered)
		}
		answer, reply.Failure = waiting.await(ctx, receipt.Unanswerable)
	}
	if answer == nil {
		answer = waiting.lastLook() // it may have come on another stream, just before the failure
	}
	givenUp := answer == nil && ctx.Err() != nil && (reply.Failure == nil || reply.Failure.Status == 0)
	abandoned := givenUp && reply.Delivery == transport.MayHaveRun
	c.settle(waiting, answer != nil, abandoned)
	switch {
	case answer != nil:
		c.cfg.Tolerated.Add(answer.Deviations)
		reply.take(answer)
	case givenUp:
		reply.Failure = fault.New(fault.Request, fault.Timeout, "no answer: %w", context.Cause(ctx))
	}
	if abandoned && !r.Uncancelled {
		c.cancel(id)
	}
	return reply
}

// mayAnswerElsewhere reports whether a request may be answered on one HTTP stream while its POST hangs on
// another. Being ready for that costs each request a context, so a Streamable HTTP server that has not done
// so in a connection's first requests is not expected to. If it does, that one call waits for its timeout.
func (c *Client) mayAnswerElsewhere(id int64, out *transport.Outgoing) bool {
	const firstRequests = 64
	if !c.overWeb {
		return transport.WaitsForResponse(c.carrier)
	}
	hasDoneSo := c.cfg.Tolerated.All()&(jsonrpc.ReplyElsewhere|jsonrpc.CancelledByServer) != 0
	return !out.Stateless && (id <= firstRequests || hasDoneSo)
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
func ServerFailure(err *sdkrpc.Error) *fault.Error {
	return fault.New(fault.Request, fault.ServerError, "%s (JSON-RPC error %d)", err.Message, err.Code)
}

// Notify sends a notification. Its reply has no result.
func (c *Client) Notify(ctx context.Context, r Request) Reply {
	return c.sendUnanswered(ctx, c.encode(&r, 0))
}

func (c *Client) sendUnanswered(ctx context.Context, out transport.Outgoing) Reply {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Waits.Notice)
	defer cancel()
	c.noteUnanswered()
	receipt := c.carrier.Send(ctx, out)
	reply := Reply{Delivery: receipt.Delivery, Failure: receipt.Failure}
	if reply.Failure != nil && reply.Failure.Status == 0 && ctx.Err() != nil {
		reply.Failure = fault.New(fault.Request, fault.Timeout,
			"the server did not take the message: %w", context.Cause(ctx))
	}
	return reply
}

// cancel tells the server, in the background, that a request has been given up.
func (c *Client) cancel(id int64) {
	params := fmt.Appendf(nil, `{"requestId":%d,"reason":"the client no longer waits for it"}`, id)
	c.Errand(func(ctx context.Context) { c.Notify(ctx, Request{Method: methodCancelled, Params: params}) })
}

// Errand runs work in the background, until the client closes. It reports false, and does nothing,
// if too many are running.
func (c *Client) Errand(work func(context.Context)) (started bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil || c.errandCount == maxErrands {
		return false
	}
	c.errandCount++
	c.errands.Go(func() {
		work(c.life)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.errandCount--
	})
	return true
}

// Close ends the connection, and fails the requests that still wait.
func (c *Client) Close() error {
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	c.failAll(transport.ErrClosed())
	err := c.carrier.Close()
	c.errands.Wait()
	return err
}
