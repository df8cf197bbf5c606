package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/states/calls"
)

// Request is anything that a host sends a server. Its JSON is valid, and has no line break.
type Request struct {
	Server, Method string
	// Params.Name is the server's own name for the tool, in a tool call.
	Params jsonrpc.Params
	Caller
	// These two replace the entry's, unless they are zero.
	Timeout, MaxTimeout time.Duration
	// Subscriber hears the updates of a resources/subscribe. Without one, the host's OnNotification does.
	Subscriber *Subscriber
	// Borrower is lent the SDK's session, in place of a method.
	Borrower func(context.Context, *mcp.ClientSession) error
}

// Caller is whoever a request is made for. Every field may be nil.
type Caller struct {
	Conversation *Conversation
	// These two are called in order, on another goroutine.
	Progress func(params json.RawMessage)
	Logs     func(Notification)
	Proxy    *Proxy
	// Dispatched is called whenever a request leaves, and before a person is asked for approval.
	Dispatched func()
}

// Proxy describes the client whose request the host passes on. Package mcpkeep documents it.
type Proxy struct {
	Modern   bool
	LogLevel string
}

// Response is a request's result, and where it came from.
type Response struct {
	// Result is as the server wrote it. Its inside has not been checked.
	Result json.RawMessage
	Lease  *Lease
	// Connection is the id of the one that answered. A later one's is higher.
	Connection uint64
	// Protocol is the version that the result is in.
	Protocol string
}

// Tool returns the name of the tool that the request calls, or "".
func (r *Request) Tool() string {
	if r.Method != jsonrpc.CallTool {
		return ""
	}
	return r.Params.Name
}

// Send makes a request on the caller's goroutine. It goes to whichever lease is the caller's, and again if
// that one is replaced before anything has left.
func (r *Registry) Send(ctx context.Context, request *Request) (Response, *Failure) {
	conversation := cmp.Or(request.Conversation, r.unnamed)
	peer := inbound.Peer{Party: conversation.partyOfCall()}
	var notices *pump.Pump[notice]
	if request.Progress != nil || request.Logs != nil {
		notices = r.listen(request, &peer)
	}
	for {
		l, failure := r.admit(request, conversation)
		if failure != nil {
			return Response{}, failure.notSent()
		}
		if !l.isStandIn() && (request.Conversation != nil || !jsonrpc.Lookup(request.Method).Impersonal) {
			l.Instance.audience.add(peer.Party)
		}
		c := &call{
			instance: l.Instance, ctx: ctx, lease: l, conversation: conversation, request: request, peer: peer,
			interrupt: l.retired, traceless: l.Instance.cfg.Records != nil && leavesNoTrace(request.Method),
		}
		end := c.send()
		c.flushNotices(ctx, notices)
		if c.interrupted && end.state == calls.NotSent {
			continue
		}
		if !l.isStandIn() && !c.traceless {
			conversation.begin(request.Server, c.ranOn)
		}
		if end.Failure != nil {
			return Response{}, l.failCall(end)
		}
		return Response{Result: end.Result, Lease: l, Connection: c.ranOn, Protocol: c.protocol}, nil
	}
}

// send takes a call that has been admitted to its end.
func (c *call) send() ending {
	l := c.lease
	defer l.endCall()
	switch method := c.request.Method; {
	case method == jsonrpc.CallTool && !catalog.Allowed(l.entry().Tools, c.request.Tool()):
		return ending{client.Reply{Failure: filteredOut()}, calls.NotSent}
	case l.isStandIn() && jsonrpc.IsNotification(method): // the caller's instance will start knowing no better
		return ending{state: calls.Answered}
	case c.traceless:
		if end, answered := c.answerFromRecord(); answered {
			return end
		}
	}
	if l.poolKey != "" { // the instance may outlive this lease
		var cancel context.CancelFunc
		c.ctx, cancel = context.WithCancel(c.ctx)
		defer cancel()
		stop := context.AfterFunc(l.released, cancel)
		defer stop()
	}
	c.peer.Host, c.authorize = l.host, (*call).applyPolicy
	return c.run()
}

// admit returns the lease that a request is for, and counts one more call on it, which the caller must end.
func (r *Registry) admit(request *Request, c *Conversation) (*Lease, *Failure) {
	r.mu.RLock()
	l, failure := r.admitLocked(request, c, false)
	r.mu.RUnlock()
	if l != nil || failure != nil {
		return l, failure
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.admitLocked(request, c, true)
}

// admitLocked returns neither a lease nor a failure if the caller needs an instance, and mayAdd is not set.
func (r *Registry) admitLocked(request *Request, c *Conversation, mayAdd bool) (*Lease, *Failure) {
	d, failure := r.runningLocked(request.Server)
	if failure != nil {
		return nil, failure
	}
	if c.Problem != nil {
		return nil, &Failure{Server: d.Name, Cause: fault.BadArguments, Err: fmt.Errorf("Conversation.Relay: %w", c.Problem)}
	}
	if c.hasEnded() {
		return nil, Stopped(d.Name, fault.New(fault.Request, fault.ConversationEnded, "the conversation has ended"))
	}
	l := d.leaseOf(c)
	isFilteredOut := l.isStandIn() && request.Method == jsonrpc.CallTool && !catalog.Allowed(d.Entry().Tools, request.Tool())
	method := jsonrpc.Lookup(request.Method)
	needsOwn := !method.Impersonal || method.Cacheable && l.cannotAnswerFor(c)
	if l.isStandIn() && needsOwn && !isFilteredOut {
		if !mayAdd {
			return nil, nil
		}
		if l, failure = d.addPersonal(d.ownerOf(c)); failure != nil {
			return nil, failure
		}
	}
	l.beginCall()
	return l, nil
}

// A notice is a call of one of a request's functions, with params of that size.
type notice struct {
	tell  func()
	bytes int
}

// listen puts a queue between the connection and a call's functions, so that they cannot hold it up.
func (r *Registry) listen(request *Request, peer *inbound.Peer) *pump.Pump[notice] {
	notices := pump.NewSized(backlog, backlogBytes, func(n notice) int { return n.bytes }, r.tellNotice)
	if report := request.Progress; report != nil {
		peer.Progress = func(params json.RawMessage) { notices.Push(notice{func() { report(params) }, len(params)}) }
	}
	if hear := request.Logs; hear != nil {
		peer.Hear = func(n inbound.Notification) {
			notices.Push(notice{func() { hear(notificationOf(request.Server, "", n)) }, len(n.Params)})
		}
	}
	return notices
}

// flushNotices waits for a call's functions to hear everything, but not past its timeout, nor for one that is stuck.
func (c *call) flushNotices(ctx context.Context, notices *pump.Pump[notice]) {
	if notices == nil || c.attempt == nil || notices.Idle() { // as after most calls, which then need no timer
		return
	}
	left, _ := c.attempt.connection.deadlines.Left(&c.attempt.deadline)
	ctx, cancel := context.WithTimeout(ctx, min(left, c.lease.waits().HostGrace))
	defer cancel()
	notices.Flush(ctx.Done())
}
