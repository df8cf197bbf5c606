package server

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/states/calls"
	"github.com/mcpkeep/mcpkeep/transport"
)

// Limits on the rounds of questions in one call.
const (
	maxRounds     = 10
	maxTaskRounds = 100
)

// Call is a request, and how far to follow it.
type Call struct {
	client.Request
	// Safe allows a resend even if the first may have run.
	Safe bool
	// Pinned forbids a resend under a definition that was fetched just for it.
	Pinned bool
	// A result that asks for input, or that is a task, is the answer if these are set.
	KeepsInput, KeepsTasks bool
	Canceller              Canceller
}

// Line is how a call reaches its server.
type Line interface {
	// Call returns the call as it was last sent.
	Call() *Call
	// Leg returns the connection in use. If that has gone it waits for another, and fails only when the
	// call is over: its context or its timeout has ended, or the server has stopped.
	Leg() (Leg, *fault.Error)
	// LastLeg returns the connection that was last used, though it may have gone.
	LastLeg() Leg
	// Ending says why that leg's context has ended.
	Ending() *fault.Error
	// Send sends a further request of the call, in its turn.
	Send(client.Request) client.Reply
	// Resend sends the call again, with these headers unless they are nil. It waits for a connection.
	Resend(http.Header) client.Reply
	// Passing reports whether another try may fare better than the reply did.
	Passing(*client.Reply) bool
	// Progressed notes that the server has shown that it is still working on the call.
	Progressed()
}

// Ended is how a call ended. Its failure is nil if it has a result.
type Ended struct {
	client.Reply
	// State is one of the table's final states.
	State calls.State
}

// Run follows a call whose first reply has come.
func Run(line Line, first client.Reply) Ended {
	event, reply := eventOf(line, first)
	if event == calls.Answer {
		return Ended{reply, calls.Answered} // the table's first row, without the cost of a machine
	}
	c := &course{line: line, reply: reply}
	defer c.task.release()
	machine := calls.Table.Start()
	for !machine.State().Final() {
		step, err := machine.Fire(event, c.holds)
		if err != nil {
			return Ended{failed(fault.From(err, fault.Request, fault.BadReply)), calls.Unknown}
		}
		for _, effect := range step.Effects {
			event = c.carryOut(effect)
		}
	}
	return c.outcome(machine.State())
}

// A course is the state of one call that needs the table. It stays on the call's goroutine.
type course struct {
	line Line
	// reply is the latest, and before the one that led to a resend.
	reply, before client.Reply

	headers http.Header // what a fresh definition calls for, if that differs
	rounds  int
	answers json.RawMessage // to the latest round's questions
	task    task
}

func (c *course) holds(guard calls.Guard) bool {
	switch guard {
	case calls.Passing:
		return c.line.Passing(&c.reply)
	case calls.Repeatable:
		return c.line.Call().Safe && c.line.Passing(&c.reply)
	case calls.NewHeaders:
		return c.headers != nil
	case calls.RoundsLeft:
		return c.rounds < maxRounds || c.task.id != "" && c.rounds < maxTaskRounds
	}
	return false
}

// carryOut returns the event that the effect ends in.
func (c *course) carryOut(effect calls.Effect) (event calls.Event) {
	switch effect {
	case calls.Resend:
		c.before = c.reply
		event, c.reply = eventOf(c.line, c.line.Resend(c.headers))
	case calls.Relist:
		c.relist()
		event = calls.Relisted
	case calls.Ask:
		event = c.askForRound()
	case calls.SendInput:
		event, c.reply = eventOf(c.line, c.line.Send(c.nextRound()))
	case calls.Poll:
		event = c.poll()
	case calls.AnswerTask:
		event = c.answerTask()
	case calls.CancelTask:
		c.line.Call().Canceller.CancelTask(c.task.TaskRef)
	}
	return event
}

func (c *course) outcome(state calls.State) Ended {
	reply := c.reply
	if state != calls.Unknown {
		return Ended{reply, state}
	}
	repeatDidNotRun := c.before.Delivery == transport.MayHaveRun && reply.Delivery != transport.MayHaveRun
	switch {
	case reply.Failure == nil:
		reply.Result = nil
		reply.Failure = fault.New(fault.Request, fault.BadReply,
			"the server asked for input more than %d times", c.rounds)
	case repeatDidNotRun && c.rounds == 0:
		reply = c.before // it says why the outcome is unknown
	}
	reply.Delivery = transport.MayHaveRun
	return Ended{reply, state}
}

// failed is the reply of a call that the server has begun.
func failed(failure *fault.Error) client.Reply {
	return client.Reply{Failure: failure, Delivery: transport.MayHaveRun}
}

// eventOf says which event a reply is. It returns the reply too, since an unusable result becomes a failure.
func eventOf(line Line, reply client.Reply) (calls.Event, client.Reply) {
	call := line.Call()
	switch {
	case reply.Failure == nil:
		return eventOfResult(call, reply)
	case hasStaleHeaders(&reply):
		return calls.StaleHeaders, reply
	case reply.Answered():
		return calls.Answer, reply
	case reply.Delivery == transport.MayHaveRun:
		return calls.Broken, reply
	}
	return calls.Unrun, reply
}

func hasStaleHeaders(reply *client.Reply) bool {
	return reply.Error != nil && reply.Error.Code == mcp.CodeHeaderMismatch &&
		reply.Failure.Status == http.StatusBadRequest
}

// unfinishable lists the methods whose result may be a question or a task.
var unfinishable = []string{"tools/call", "prompts/get", "resources/read"}

func eventOfResult(call *Call, reply client.Reply) (calls.Event, client.Reply) {
	if !slices.Contains(unfinishable, call.Method) {
		return calls.Answer, reply
	}
	var kind, task, questions []byte
	var hasContent bool
	rawjson.Members(reply.Result, func(key, value []byte) {
		switch string(key) {
		case "resultType":
			kind = value
		case "task":
			task = value
		case "inputRequests":
			questions = value
		case "content", "structuredContent":
			hasContent = hasContent || !rawjson.Absent(value) && string(value) != "[]"
		}
	})
	isUntyped := rawjson.Absent(kind)
	asks := string(kind) == `"input_required"` || isUntyped && rawjson.IsObject(questions)
	isTask := string(kind) == `"task"` || isUntyped && !hasContent && rawjson.Get(task, "taskId") != nil
	switch {
	case asks && !call.KeepsInput:
		return calls.NeedsInput, reply
	case isTask && !call.KeepsTasks:
		return calls.TaskStarted, reply
	case asks, isTask, isUntyped, string(kind) == `"complete"`, call.KeepsInput:
		return calls.Answer, reply
	}
	failure := fault.New(fault.Request, fault.BadReply, "the result is of the unknown type %.100s", kind)
	return calls.Broken, failed(failure)
}

// relist fetches the tool's definition, and notes its headers if they are not those that were sent.
func (c *course) relist() {
	call := c.line.Call()
	leg := c.line.LastLeg()
	tools, failure := leg.Conn.Relist(leg.Context)
	if failure != nil || call.Pinned {
		return
	}
	tool := tools.Find(call.Name)
	if tool == nil {
		return
	}
	headers := http.Header{}
	maps.Copy(headers, client.ParamHeaders(tool.InputSchema, call.Params))
	if !maps.EqualFunc(headers, call.Header, slices.Equal) {
		c.headers = headers
	}
}

// ContextFailure is the failure of a call whose caller's context has ended.
func ContextFailure(ctx context.Context, while string) *fault.Error {
	cause := fault.Cancelled
	if ctx.Err() == context.DeadlineExceeded {
		cause = fault.CallerDeadline
	}
	return fault.New(fault.Request, cause, "%w %s", ctx.Err(), while)
}
