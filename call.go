package mcpkeep

import (
	"context"
	"encoding/json"
	"maps"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client/result"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/internal/server"
)

// Call runs the tool that has this name in [Supervisor.Tools]. args is nil, a [json.RawMessage], or
// a map or struct. A tool's own failure is a result with IsError set, not an error.
//
// If the server is not connected, Call waits for it (15 s at most, or connect_timeout during a dial);
// if it is parked or stopped, Call fails at once. The call is sent a second time only on proof that
// it did not run, or if the tool is read-only or retry_safe. Every error is an [*Error]: see [ErrNotSent].
//
// Call has the host answer the server's questions, and follows a task to its result, across reconnects.
// See [StateLost] for whether the server has restarted since the previous call.
func (s *Supervisor) Call(ctx context.Context, name string, args any, opts ...CallOption) (*mcp.CallToolResult, error) {
	r := newRequest("", jsonrpc.CallTool, opts)
	owner, tool, failure := s.servers.Lookup(ctx, name, r.conversation.inner())
	if failure != nil {
		r.Server, r.refusal = failure.Server, errorOf(failure, name) // the record gets no name that a model has made up
		_, err := s.send(ctx, r, nil)
		return nil, err
	}
	r.Server = owner
	return s.callTool(ctx, r, tool, args)
}

// CallRemote is Call by a server's name and its own name for the tool. Filters and trust still apply.
func (s *Supervisor) CallRemote(
	ctx context.Context, server, tool string, args any, opts ...CallOption,
) (*mcp.CallToolResult, error) {
	return s.callTool(ctx, newRequest(server, jsonrpc.CallTool, opts), tool, args)
}

func (s *Supervisor) callTool(ctx context.Context, r *request, tool string, args any) (*mcp.CallToolResult, error) {
	params, err := jsonrpc.ToolParams(tool, args)
	r.Params, r.Proxy = jsonrpc.Params{Rest: params, Name: tool}, nil // a result has no room for a question or a task
	r.refuseFor(err)
	var decoded *mcp.CallToolResult
	_, err = s.send(ctx, r, func(response *Response) *fault.Error {
		var deviations jsonrpc.Deviations
		var failure *fault.Error
		if decoded, deviations, failure = result.Decode(response.Result); failure != nil {
			return failure
		}
		if l := response.source.Lease; l != nil {
			l.Connector.Tolerated.Add(deviations)
		}
		if s.stateLost(r, response, func() bool { return true }) {
			markStateLost(decoded)
		}
		return nil
	})
	return decoded, err
}

// Request sends a server any request, and returns its result as the server wrote it. params is as the
// args of [Supervisor.Call], and so are the gates, the errors and the following of questions and tasks.
//
// Some methods are special, and work alike in both protocol eras:
//
//   - tools/call passes the entry's filters, pins and trust policy. Its result may gain [StateLostKey] in
//     its _meta.
//   - resources/subscribe and logging/setLevel last across reconnects. [Options.OnNotification] hears
//     what they bring.
//   - One that begins with notifications/ is sent as a notification, and has a nil result.
//   - initialize, subscriptions/listen, notifications/initialized and notifications/cancelled are
//     refused, since the connection is the supervisor's.
func (s *Supervisor) Request(
	ctx context.Context, server, method string, params any, opts ...CallOption,
) (json.RawMessage, error) {
	response, err := s.Send(ctx, server, method, params, opts...)
	if err != nil {
		return nil, err
	}
	return response.Result, nil
}

// Send is [Supervisor.Request] for a caller that needs to know where the result came from.
func (s *Supervisor) Send(ctx context.Context, server, method string, params any, opts ...CallOption) (*Response, error) {
	r := newRequest(server, method, opts)
	r.refuseFor(r.set(method, params))
	return s.send(ctx, r, func(response *Response) *fault.Error {
		raw := response.Result
		if raw != nil && !fastjson.Valid(raw) {
			return badReply("it is not valid JSON")
		}
		isFinal := func() bool {
			return rawjson.Get(raw, "content") != nil || rawjson.Get(raw, "structuredContent") != nil
		}
		if method == jsonrpc.CallTool && s.stateLost(r, response, isFinal) {
			meta := rawjson.With(rawjson.Get(raw, "_meta"), StateLostKey, []byte("true"))
			response.Result, response.StateLost = rawjson.With(raw, "_meta", meta), true
		}
		return nil
	})
}

// Do runs any request of the SDK's through the gates of a call: the wait for a connection, approval,
// the breaker, the slots and the timeout. request must use the context that it is given, make its
// requests one at a time, and neither keep nor close the session. It is run a second time only if
// nothing that it sent can have run. Tool filters do not apply, but pins do. Errors are as for
// [Supervisor.Call]; one of request's own making has the cause host_error, and [errors.Is] finds it.
//
// A subscription made here lasts across reconnects, until it is ended in this or a later Do, and
// [Options.OnNotification] hears its updates. A task is followed only while the connection lasts.
func (s *Supervisor) Do(
	ctx context.Context, server string, request func(context.Context, *mcp.ClientSession) error, opts ...CallOption,
) error {
	r := newRequest(server, "", opts)
	r.Borrower = request
	_, err := s.send(ctx, r, nil)
	return err
}

// CallOption changes one call.
type CallOption func(*request)

// WithProgress asks the server for progress. report is called in order, on another goroutine, and
// has heard everything by the time that the call returns, unless it is 256 notices or 15 s behind, or the call's
// timeout or ctx ends.
func WithProgress(report func(*mcp.ProgressNotificationParams)) CallOption {
	return func(r *request) {
		if r.Progress = nil; report == nil {
			return
		}
		r.Progress = func(raw json.RawMessage) {
			var params mcp.ProgressNotificationParams
			if json.Unmarshal(raw, &params) == nil {
				report(&params)
			}
		}
	}
}

// WithLogs gives hear the server's log messages that come of this call, in place of
// [Options.OnNotification]. It is called as [WithProgress] describes, and in order with it.
func WithLogs(hear func(Notification)) CallOption {
	return func(r *request) { r.Logs = hearing(hear) }
}

// WithMeta adds entries to the request's _meta.
func WithMeta(meta mcp.Meta) CallOption {
	return func(r *request) {
		if r.meta == nil && len(meta) > 0 {
			r.meta = mcp.Meta{}
		}
		maps.Copy(r.meta, meta)
	}
}

// WithTimeout replaces the entry's timeout, and the tool's. Unlike a context's deadline it can be longer
// than theirs, and does not count the time that a person takes to answer.
func WithTimeout(timeout time.Duration) CallOption {
	return func(r *request) { r.Timeout = timeout }
}

// WithMaxTimeout replaces the entry's max_timeout: each sign of progress starts the call's timeout
// again, until it has taken this long in all. A total below the timeout changes nothing.
func WithMaxTimeout(total time.Duration) CallOption {
	return func(r *request) { r.MaxTimeout = total }
}

// WithConversation says whose call it is.
func WithConversation(c *Conversation) CallOption {
	return func(r *request) { r.conversation = c }
}

// Proxy describes the client whose request a host passes on.
type Proxy struct {
	// Modern is set if the client speaks protocol 2026-07-28.
	Modern bool
	// LogLevel, unless it is empty, is the level from which the client wants the server's log messages.
	LogLevel string
	// Dispatched, unless it is nil, is called exactly once, and must not block: when the request has been written
	// to the transport (over HTTP, handed to it), has to wait for a person's approval, or has ended. A proxy that
	// starts each request after the previous one's Dispatched keeps its client's order.
	Dispatched func()
}

// WithProxy fits a [Supervisor.Request] to the server's era. If that is the client's era too, a result that asks
// for input, or that is a task, is returned for the client to follow. An untrusted server's questions are
// followed all the same, since they need approval.
func WithProxy(client Proxy) CallOption {
	return func(r *request) {
		r.Proxy, r.Dispatched = &server.Proxy{Modern: client.Modern, LogLevel: client.LogLevel}, nil
		if client.Dispatched != nil {
			r.Dispatched = sync.OnceFunc(client.Dispatched)
		}
	}
}
