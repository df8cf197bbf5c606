package mcpkeep

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/glob"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/protocol/session"
	"github.com/mcpkeep/mcpkeep/internal/server/driver"
)

// A call implements driver.Caller.
type call struct {
	entry    *entry
	params   mcp.CallToolParams
	request  func(context.Context, *mcp.ClientSession) error // instead of params
	progress func(*mcp.ProgressNotificationParams)
	approved bool
	utility  *mcp.CallToolResult // filled in by a utility tool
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
		if c.entry.sup.catalog.Withholds(c.entry.name, name) {
			return plan, fault.New(fault.Request, fault.Withheld, "the tool is pinned, and this definition has not been accepted")
		}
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
