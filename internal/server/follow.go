package server

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/states/calls"
	"github.com/mcpkeep/mcpkeep/transport"
)

// Limits on the rounds of questions in one call.
const (
	maxRounds     = 10
	maxTaskRounds = 100
)

// An ending is how a call ended. Its failure is nil if it has a result, and has not been explained yet.
type ending struct {
	client.Reply
	// state is one of the table's final states.
	state calls.State
}

// following is what a call remembers once it needs the table.
type following struct {
	// reply is the latest. broken is the one that may have run, if the call is being repeated, and otherwise nil.
	reply  client.Reply
	broken *client.Reply

	headers http.Header // what a fresh definition calls for, if that differs
	rounds  int
	answers json.RawMessage // to the latest round's questions
	pause   time.Duration   // before the latest round, if it had none
	task    task
}

// follow takes a call from its first reply to its outcome, as the call's table directs.
func (c *call) follow(first client.Reply) ending {
	var event calls.Event
	if event, c.reply = c.eventOf(first); event == calls.Answer {
		return ending{c.reply, calls.Answered} // the table's first row, without the cost of a machine
	}
	defer c.releaseTask()
	machine := calls.Table.Start()
	for !machine.State().Final() {
		step, err := machine.Fire(event, c.holds)
		if err != nil {
			return ending{failed(fault.From(err, fault.Request, fault.BadReply)), calls.Unknown}
		}
		if event == calls.Broken && !machine.State().Final() {
			c.broken = new(c.reply)
		}
		for _, effect := range step.Effects {
			event = c.carryOut(effect)
		}
	}
	return c.outcome(machine.State())
}

func (c *call) holds(guard calls.Guard) bool {
	switch guard {
	case calls.Passing:
		return c.mayPass(&c.reply)
	case calls.Repeatable:
		return c.out.safe && c.mayPass(&c.reply)
	case calls.NewHeaders:
		return c.headers != nil
	case calls.RoundsLeft:
		return c.rounds < maxRounds || c.task.id != "" && c.rounds < maxTaskRounds
	}
	return false
}

// carryOut returns the event that the effect ends in.
func (c *call) carryOut(effect calls.Effect) (event calls.Event) {
	switch effect {
	case calls.Resend:
		event, c.reply = c.eventOf(c.try(c.headers))
	case calls.Relist:
		c.relist()
		event = calls.Relisted
	case calls.Ask:
		event = c.askForRound()
	case calls.Pause:
		event = c.pauseForRound()
	case calls.SendInput:
		event, c.reply = c.eventOf(c.sendRound(c.nextRound()))
	case calls.Poll:
		event = c.poll()
	case calls.AnswerTask:
		event = c.answerTask()
	case calls.CancelTask:
		c.lease.cancelTask(c.task.taskRef)
	}
	return event
}

func (c *call) outcome(state calls.State) ending {
	reply := c.reply
	if state != calls.Unknown {
		return ending{reply, state}
	}
	repeatDidNotRun := c.broken != nil && !c.inLaterRound && reply.Delivery != transport.MayHaveRun
	switch {
	case reply.Failure == nil:
		reply.Result = nil
		reply.Failure = fault.New(fault.Request, fault.BadReply,
			"the server asked for input more than %d times", c.rounds)
	case repeatDidNotRun:
		reply = *c.broken // it says why the outcome is unknown
	}
	reply.Delivery = transport.MayHaveRun
	return ending{reply, state}
}

// failed is the reply of a call that the server has begun.
func failed(failure *fault.Error) client.Reply {
	return client.Reply{Failure: failure, Delivery: transport.MayHaveRun}
}

// eventOf says which event a reply is. It returns the reply too, since an unusable result becomes a failure.
func (c *call) eventOf(reply client.Reply) (calls.Event, client.Reply) {
	switch {
	case reply.Failure == nil:
		return c.eventOfResult(reply)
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

func (c *call) eventOfResult(reply client.Reply) (calls.Event, client.Reply) {
	out := &c.out
	if !jsonrpc.Lookup(out.Method).MayAsk {
		return calls.Answer, reply
	}
	var kind, task, questions, state []byte
	var hasContent bool
	rawjson.Members(reply.Result, func(key, value []byte) {
		switch string(key) {
		case "resultType":
			kind = value
		case "task":
			task = value
		case "inputRequests":
			questions = value
		case "requestState":
			state = value
		case "content", "structuredContent":
			hasContent = hasContent || !rawjson.Absent(value) && string(value) != "[]"
		}
	})
	isUntyped := rawjson.Absent(kind)
	asks := string(kind) == `"input_required"` || isUntyped && rawjson.IsObject(questions)
	isTask := string(kind) == `"task"` || isUntyped && !hasContent && rawjson.Get(task, "taskId") != nil
	if isTask {
		c.lease.Instance.tasks.noteStarted(c.attempt.client, stateOfStarted(reply.Result))
	}
	switch {
	case asks && !out.keepsInput && !rawjson.Absent(state) && isEmpty(questions):
		return calls.Deferred, reply
	case asks && !out.keepsInput:
		return calls.NeedsInput, reply
	case isTask && !out.keepsTasks:
		return calls.TaskStarted, reply
	case asks, isTask, isUntyped, string(kind) == `"complete"`, out.keepsInput:
		return calls.Answer, reply
	}
	failure := fault.New(fault.Request, fault.BadReply, "the result is of the unknown type %.100s", kind)
	return calls.Broken, failed(failure)
}

// isEmpty reports whether a list or an object is missing, or has nothing in it.
func isEmpty(value []byte) bool { return rawjson.Absent(value) || len(rawjson.Inside(value)) == 0 }

// relist fetches the tool's definition, and notes its headers if they are not those that were sent.
func (c *call) relist() {
	tools, failure := c.attempt.client.Relist(c.attemptContext())
	if failure != nil || c.out.pinned {
		return
	}
	tool := tools.Find(c.out.Name)
	if tool == nil {
		return
	}
	headers := http.Header{}
	maps.Copy(headers, jsonrpc.ParamHeaders(tool.InputSchema, c.out.Params))
	if !maps.EqualFunc(headers, c.out.Header, slices.Equal) {
		c.headers = headers
	}
}
