package mcpkeep

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client/result"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/internal/server"
)

// This file is the top of the one path that every request takes.

// Request is what [Options.Intercept] sees of a request. It may change all but the method of a Do.
type Request struct {
	// Method is empty for [Supervisor.Do].
	Server, Method string
	// Params is an object without its _meta, or nil.
	Params json.RawMessage
	// Meta holds the entries to lay over the request's own _meta. It is never nil.
	Meta mcp.Meta
	// Conversation is nil if the call names none.
	Conversation *Conversation
}

// Tool returns the server's own name for the tool that the request calls, or "".
func (r *Request) Tool() string {
	if r.Method != jsonrpc.CallTool {
		return ""
	}
	return rawjson.TextAt(r.Params, "name")
}

// Response is a request's result, and where it came from.
type Response struct {
	// Result is as the server wrote it. It is nil for a notification, and for [Supervisor.Do].
	Result json.RawMessage
	// Instance is as in [Status], and Protocol is the version that the result is in.
	Instance, Protocol string
	// Connection numbers the connection that answered. A later one's is higher.
	Connection uint64
	// StateLost is as [StateLost] describes. It is set after Options.Intercept has returned.
	StateLost bool

	source server.Response // zero if an interceptor has made the response
}

// Handler carries on with an intercepted request.
type Handler func(ctx context.Context, request *Request) (*Response, error)

// Outcome is what came of a call.
type Outcome string

// The outcomes.
const (
	OutcomeOK          Outcome = "ok"
	OutcomeToolError   Outcome = "tool_error"   // the tool ran, and its result says that it failed
	OutcomeServerError Outcome = "server_error" // the server answered with a JSON-RPC error
	OutcomeNotSent     Outcome = "not_sent"     // see ErrNotSent
	OutcomeUnknown     Outcome = "unknown"      // see ErrOutcomeUnknown
)

// CallRecord describes a finished request. Only [CallRecord.Excerpts] gives away its arguments or its result.
type CallRecord struct {
	// Method is empty for [Supervisor.Do], and Tool unless a tool was called.
	Server, Instance, Method, Tool string
	Conversation                   *Conversation
	Start                          time.Time
	Duration                       time.Duration
	ParamsBytes, ResultBytes       int
	Outcome                        Outcome
	// Cause is the error's, if there was one.
	Cause string
	// Code is that of the server's JSON-RPC error, or 0 if it sent none.
	Code int64

	params   json.RawMessage
	response *Response
	servers  *server.Registry
}

// A request is one on its way to the registry.
type request struct {
	server.Request
	meta         mcp.Meta
	conversation *Conversation
	// refusal is set if the request cannot be made at all.
	refusal *Error
}

func newRequest(name, method string, opts []CallOption) *request {
	r := &request{Request: server.Request{Server: name, Method: method}}
	for _, opt := range opts {
		opt(r)
	}
	return r
}

// set checks a method and params of the host's choosing. Their _meta goes over any that the request has.
func (r *request) set(method string, params any) error {
	if method == "" || jsonrpc.Lookup(method).Reserved {
		return fmt.Errorf("the method %q is not the host's to send", method)
	}
	encoded, err := jsonrpc.EncodeObject("params", params)
	if err != nil {
		return err
	}
	split, err := jsonrpc.SplitParams(encoded)
	if err != nil {
		return err
	}
	split.Meta = rawjson.Overlay(r.Params.Meta, split.Meta)
	r.Method, r.Params = method, split
	return nil
}

func (r *request) refuseFor(err error) {
	if err != nil {
		r.refusal = &Error{Server: r.Server, Tool: r.Tool(), Cause: fault.BadArguments, Err: err, outcome: ErrNotSent}
	}
}

// ofWholeCall has an error speak of the call, and not of its last step. A later round, or a client's request
// for its task's outcome, may not have been sent, but the call that it belongs to has begun.
func (r *request) ofWholeCall(err *Error) *Error {
	followsTask := r.Method == jsonrpc.GetTask || r.Method == jsonrpc.GetTaskResult || r.Method == jsonrpc.UpdateTask
	if hasBegun := r.Params.Resumes || r.Proxy != nil && followsTask; hasBegun && errors.Is(err.outcome, ErrNotSent) {
		err.outcome = ErrOutcomeUnknown
	}
	return err
}

// send takes a request through the interceptor to its server, has decode read the response, and records
// what came of it. decode may be nil.
func (s *Supervisor) send(
	ctx context.Context, r *request, decode func(*Response) *fault.Error,
) (response *Response, err error) {
	if s.opts.OnCall != nil {
		defer func(start time.Time) { s.opts.OnCall(ctx, s.recordOf(r, start, response, err)) }(time.Now())
	}
	if r.Dispatched != nil {
		defer r.Dispatched()
	}
	if s.opts.Intercept != nil && r.refusal == nil {
		response, err = s.intercept(ctx, r)
	} else {
		response, err = s.deliver(ctx, r)
	}
	if err != nil || decode == nil {
		return response, err
	}
	if why := decode(response); why != nil {
		return nil, unusable(r.Server, r.Tool(), response, why)
	}
	return response, nil
}

func (s *Supervisor) deliver(ctx context.Context, r *request) (*Response, error) {
	if len(r.meta) > 0 {
		meta, err := jsonrpc.EncodeObject("_meta", r.meta)
		r.Params.Meta = rawjson.Overlay(r.Params.Meta, meta)
		r.refuseFor(err)
	}
	if r.refusal != nil {
		return nil, r.ofWholeCall(r.refusal)
	}
	r.Conversation = r.conversation.inner()
	source, failure := s.servers.Send(ctx, &r.Request)
	if failure != nil {
		return nil, r.ofWholeCall(errorOf(failure, r.Tool()))
	}
	return &Response{
		Result: source.Result, Instance: source.Lease.Name, Protocol: source.Protocol, Connection: source.Connection,
		source: source,
	}, nil
}

func (s *Supervisor) stateLost(r *request, response *Response, canTell func() bool) bool {
	return response.source.Lease != nil && s.servers.StateLost(r.conversation.inner(), response.source, canTell)
}

func (s *Supervisor) recordOf(r *request, start time.Time, response *Response, err error) CallRecord {
	record := CallRecord{
		Server: r.Server, Method: r.Method, Tool: r.Tool(), Conversation: r.conversation,
		Start: start, Duration: time.Since(start), ParamsBytes: len(r.Params.Rest), Outcome: OutcomeOf(r.Method, response, err),
		params: r.Params.Rest, response: response, servers: s.servers,
	}
	if failure, failed := errors.AsType[*Error](err); failed {
		record.Instance, record.Cause = failure.Instance, failure.Cause
		if own := failure.serverError; own != nil {
			record.Code = own.Code
		}
	} else if response != nil {
		record.Instance, record.ResultBytes = response.Instance, len(response.Result)
	}
	return record
}

// OutcomeOf sums up what a [Handler] has returned for a request of that method.
func OutcomeOf(method string, response *Response, err error) Outcome {
	switch {
	case errors.Is(err, ErrNotSent):
		return OutcomeNotSent
	case errors.Is(err, ErrOutcomeUnknown), err == nil && response == nil:
		return OutcomeUnknown
	case err != nil:
		return OutcomeServerError
	case method == jsonrpc.CallTool && result.IsError(response.Result):
		return OutcomeToolError
	}
	return OutcomeOK
}
