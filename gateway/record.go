package gateway

import (
	"errors"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// recordUnrouted tells OnCall of a tool's call that the supervisor never saw, since no server was found to take it.
func (x *exchange) recordUnrouted(start time.Time, err error) {
	u := x.conversation.up
	onCall := u.g.opts.Supervisor.OnCall
	if onCall == nil || x.Method != jsonrpc.CallTool {
		return
	}
	name := x.subject.name
	record := mcpkeep.CallRecord{
		Server: u.serverThatBegins(name, strings.Clone), Method: x.Method, Tool: name,
		Conversation: x.caller(), Start: start, Duration: time.Since(start), ParamsBytes: len(x.params.Encode()),
		Outcome: mcpkeep.OutcomeNotSent, Cause: fault.UnknownTool,
	}
	if failure, ok := errors.AsType[*mcpkeep.Error](err); ok {
		record.Server, record.Instance, record.Cause = failure.Server, failure.Instance, failure.Cause
	}
	onCall(x.ctx, record)
}
