package mcpkeep

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/client/result"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/states/calls"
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
	server, tool, known := s.catalog.Lookup(name)
	if !known {
		var err *Error
		if server, tool, err = s.awaitName(ctx, name); err != nil {
			return nil, err.notSent(name)
		}
	}
	result, err := s.CallRemote(ctx, server, tool, args, opts...)
	if err != nil {
		if gone, ok := errors.AsType[*Error](err); ok && gone.Cause == fault.UnknownName { // it once held this name
			gone.State, gone.Cause, gone.Err = states.Stopped, fault.Removed, errors.New("the server has been removed")
		}
	}
	return result, err
}

// CallRemote is Call by a server's name and its own name for the tool. Filters and trust still apply.
func (s *Supervisor) CallRemote(
	ctx context.Context, server, tool string, args any, opts ...CallOption,
) (*mcp.CallToolResult, error) {
	params, err := toolParams(tool, args)
	if err != nil {
		return nil, (&Error{Server: server, Cause: fault.BadArguments, Err: err}).notSent(tool)
	}
	if s.opts.Intercept != nil {
		return s.intercept(ctx, server, tool, params, opts)
	}
	return s.callTool(ctx, server, tool, params, opts)
}

func (s *Supervisor) callTool(
	ctx context.Context, server, tool string, params json.RawMessage, opts []CallOption,
) (*mcp.CallToolResult, error) {
	r := s.newRequest(methodCallTool, opts)
	r.tool, r.params, r.unfollowed = tool, params, false
	if err := r.encodeMeta(); err != nil {
		return nil, (&Error{Server: server, Cause: fault.BadArguments, Err: err}).notSent(tool)
	}
	outcome, failed := s.send(ctx, server, r)
	if failed != nil {
		return nil, failed
	}
	decoded := r.utilityResult
	if decoded == nil {
		if decoded, failed = r.decode(outcome.Result); failed != nil {
			return nil, failed
		}
	}
	if r.conversation.advance(server, outcome.Connection) {
		markStateLost(decoded)
	}
	return decoded, nil
}

func (r *request) decode(raw json.RawMessage) (*mcp.CallToolResult, *Error) {
	decoded, deviations, failure := result.Decode(raw)
	if failure != nil {
		return nil, r.entry.callError(r.tool, failure, nil, calls.Unknown)
	}
	r.entry.lease.Connector.Tolerated.Add(deviations)
	return decoded, nil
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
	ctx context.Context, server string, request func(context.Context, *mcp.ClientSession) error,
) error {
	r := s.newRequest("", nil)
	r.borrower = request
	if _, err := s.send(ctx, server, r); err != nil {
		return err
	}
	return nil
}
