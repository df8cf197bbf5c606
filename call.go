package mcpkeep

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/protocol/inbound"
	"github.com/mcpkeep/mcpkeep/internal/server/driver"
	"github.com/mcpkeep/mcpkeep/states"
)

// CallOption changes one call.
type CallOption func(*call)

// WithProgress asks the server for progress. report is called in order, on another goroutine, and
// has heard everything by the time that the call returns, unless it is 256 notices behind or ctx ends.
func WithProgress(report func(*mcp.ProgressNotificationParams)) CallOption {
	return func(c *call) { c.progress = report }
}

// WithMeta adds entries to the request's _meta.
func WithMeta(meta mcp.Meta) CallOption {
	return func(c *call) {
		if len(meta) > 0 {
			if c.params.Meta == nil {
				c.params.Meta = mcp.Meta{}
			}
			maps.Copy(c.params.Meta, meta)
		}
	}
}

// Call runs the tool that has this name in [Supervisor.Tools]. args is nil, a [json.RawMessage], or
// a map or struct. A tool's own failure is a result with IsError set, not an error.
//
// If the server is not connected, Call waits for it (15 s at most, or connect_timeout during a dial);
// if it is parked or stopped, Call fails at once. The call is sent a second time only on proof that
// it did not run, or if the tool is read-only or retry_safe. Every error is an [*Error]: see [ErrNotSent].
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
func (s *Supervisor) CallRemote(ctx context.Context, server, tool string, args any, opts ...CallOption) (*mcp.CallToolResult, error) {
	args, err := objectArguments(args)
	if err != nil {
		return nil, (&Error{Server: server, Cause: fault.BadArguments, Err: err}).notSent(tool)
	}
	c := &call{params: mcp.CallToolParams{Name: tool, Arguments: args}}
	for _, opt := range opts {
		opt(c)
	}
	if s.opts.Intercept == nil {
		return s.run(ctx, server, c)
	}
	return s.intercept(ctx, server, c)
}

func (s *Supervisor) intercept(ctx context.Context, server string, c *call) (*mcp.CallToolResult, error) {
	var mayHaveRun atomic.Bool // the host may have left next running
	result, err := s.opts.Intercept(ctx, server, c.params.Name, func(ctx context.Context, meta mcp.Meta) (*mcp.CallToolResult, error) {
		WithMeta(meta)(c)
		earlier := mayHaveRun.Swap(true)
		result, err := s.run(ctx, server, c)
		mayHaveRun.Store(earlier || !errors.Is(err, ErrNotSent))
		return result, err
	})
	if _, ours := errors.AsType[*Error](err); err != nil && !ours {
		own := (&Error{Server: server, Cause: fault.HostError, Err: err}).notSent(c.params.Name)
		if mayHaveRun.Load() {
			own.outcome = ErrOutcomeUnknown
		}
		return nil, own
	}
	return result, err
}

// Do runs any request of the SDK's through the gates of a call: the wait for a connection, approval,
// the breaker, the slots and the timeout. request must use the context that it is given, make its
// requests one at a time, and neither keep nor close the session. It is run a second time only if
// nothing that it sent can have run. Tool filters do not apply. Errors are as for [Supervisor.Call];
// one of request's own making has the cause host_error, and [errors.Is] finds it.
func (s *Supervisor) Do(ctx context.Context, server string, request func(context.Context, *mcp.ClientSession) error) error {
	var returned error
	_, err := s.run(ctx, server, &call{request: func(ctx context.Context, session *mcp.ClientSession) error {
		returned = request(ctx, session)
		return returned
	}})
	// With no failure on the wire, the session could only blame the arguments or the reply.
	if e, ok := errors.AsType[*Error](err); ok && (e.Cause == fault.BadArguments || e.Cause == fault.BadReply) && errors.Is(e.Err, returned) {
		e.Cause = fault.HostError
	}
	return err
}

func (s *Supervisor) run(ctx context.Context, server string, c *call) (*mcp.CallToolResult, error) {
	if report := c.progress; report != nil {
		const backlog = 256
		notices := pump.New(backlog, func(p *mcp.ProgressNotificationParams, _ int) { report(p) })
		defer notices.Flush(ctx.Done())
		c.progress = notices.Push
	}
	for {
		result, outcome, err := s.runOnce(ctx, server, c)
		switch {
		case err != nil:
			return nil, err.notSent(c.params.Name)
		case outcome.Interrupted: // the entry has been replaced
			c.approved = false
		case outcome.Failure != nil:
			return nil, c.entry.callError(c.params.Name, outcome)
		case c.utility != nil:
			return c.utility, nil
		default:
			return result, nil
		}
	}
}

func (s *Supervisor) runOnce(ctx context.Context, server string, c *call) (*mcp.CallToolResult, driver.Outcome, *Error) {
	s.mu.RLock()
	e, err := s.runningLocked(server)
	if err != nil {
		s.mu.RUnlock()
		return nil, driver.Outcome{}, err
	}
	e.calls.Add(1)
	s.mu.RUnlock()
	defer e.calls.Done()
	if c.entry = e; c.request == nil && !catalog.Allowed(e.server.Tools, c.params.Name) {
		return nil, driver.Outcome{Failure: fault.New(fault.Request, fault.UnknownTool, "tools.include or tools.exclude leaves it out")}, nil
	}
	if e.poolKey != "" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(inbound.WithHost(ctx, e.host))
		defer cancel()
		defer context.AfterFunc(e.released, cancel)()
	}
	result, outcome := e.lease.Driver.Call(ctx, c)
	return result, outcome, nil
}
