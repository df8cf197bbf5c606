package mcpkeep

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/driver"
	"github.com/mcpkeep/mcpkeep/internal/fault"
	"github.com/mcpkeep/mcpkeep/internal/glob"
	"github.com/mcpkeep/mcpkeep/internal/inbound"
	"github.com/mcpkeep/mcpkeep/internal/listing"
	"github.com/mcpkeep/mcpkeep/internal/pump"
	"github.com/mcpkeep/mcpkeep/internal/session"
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
	return s.opts.Intercept(ctx, server, tool, func(ctx context.Context, meta mcp.Meta) (*mcp.CallToolResult, error) {
		WithMeta(meta)(c)
		return s.run(ctx, server, c)
	})
}

// Do runs any request of the SDK's through the gates of a call: the wait for a connection, approval,
// the breaker, the slots and the timeout. request must use the context that it is given, make its
// requests one at a time, and neither keep nor close the session. It is run a second time only if
// nothing that it sent can have run. Tool filters do not apply. Errors are as for [Supervisor.Call].
func (s *Supervisor) Do(ctx context.Context, server string, request func(context.Context, *mcp.ClientSession) error) error {
	_, err := s.run(ctx, server, &call{request: request})
	return err
}

func objectArguments(args any) (any, error) {
	if raw, isBytes := args.([]byte); isBytes {
		args = json.RawMessage(raw)
	}
	switch typed := args.(type) {
	case nil:
		return nil, nil //nolint:nilnil // the SDK sends {}
	case json.RawMessage:
		if typed = bytes.TrimSpace(typed); len(typed) == 0 || string(typed) == "null" {
			return objectArguments(nil)
		} else if typed[0] != '{' {
			return nil, errors.New("the arguments must be a JSON object")
		}
	case json.Marshaler:
	default:
		value := reflect.Indirect(reflect.ValueOf(args))
		switch kind := value.Kind(); {
		case kind == reflect.Invalid, kind == reflect.Map && value.IsNil():
			return objectArguments(nil)
		case kind != reflect.Map && kind != reflect.Struct && kind != reflect.Interface:
			return nil, fmt.Errorf("the arguments must be a map, a struct or a json.RawMessage, not %T", args)
		}
	}
	return args, nil
}

// A call implements driver.Caller.
type call struct {
	entry    *entry
	params   mcp.CallToolParams
	request  func(context.Context, *mcp.ClientSession) error // instead of params
	progress func(*mcp.ProgressNotificationParams)
	approved bool
	utility  *mcp.CallToolResult // filled in by a utility tool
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

func (c *call) Interrupt() <-chan struct{} { return c.entry.retired }

func (c *call) Prepare(ctx context.Context, live *listing.Listing) (driver.Plan, *fault.Error) {
	server, name := &c.entry.server, c.params.Name
	plan := driver.Plan{Request: session.Request{Run: c.request}, Timeout: server.Timeout}
	if c.request != nil {
		return plan, c.approve(ctx)
	}
	c.utility = nil
	if tool := live.Find(name); tool != nil {
		plan.Call, plan.Progress = &c.params, c.progress
		if plan.Safe = tool.ReadOnly && !server.Untrusted || glob.Any(server.Tools.RetrySafe, name); tool.ReadOnly {
			return plan, nil
		}
		return plan, c.approve(ctx)
	}
	utility := catalog.UtilityFor(server.Tools, live, name)
	if utility == nil {
		return plan, fault.New(fault.Request, fault.UnknownTool, "the server does not offer this tool")
	}
	arguments, err := c.freezeArguments()
	if c.utility = new(mcp.CallToolResult); err == nil {
		plan.Run, err = utility.Bind(arguments, c.utility)
	}
	if plan.Safe = !server.Untrusted; err != nil {
		return plan, fault.From(err, fault.Request, fault.BadArguments)
	}
	return plan, c.approve(ctx)
}

// freezeArguments encodes the arguments, so that what is sent is what was looked at.
func (c *call) freezeArguments() (json.RawMessage, error) {
	if c.params.Arguments == nil {
		return json.RawMessage("{}"), nil
	}
	encoded, err := json.Marshal(c.params.Arguments)
	if err == nil {
		c.params.Arguments = json.RawMessage(bytes.Clone(encoded))
	}
	return encoded, err
}

func (c *call) approve(ctx context.Context) *fault.Error {
	e := c.entry
	if !e.server.Untrusted || c.approved {
		return nil
	}
	arguments, err := c.freezeArguments()
	if err != nil {
		return fault.From(err, fault.Request, fault.BadArguments)
	}
	if err := e.sup.approve(ctx, Approval{Server: e.name, Tool: c.params.Name, Arguments: arguments}); err != nil {
		return fault.New(fault.Request, fault.NotApproved, "not approved: %w", err)
	}
	c.approved = true
	return nil
}
