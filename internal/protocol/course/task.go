package course

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/machines"
	"github.com/mcpkeep/mcpkeep/internal/protocol/client"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

const (
	// The bounds on the poll interval that a server can ask for.
	minPoll, maxPoll = 50 * time.Millisecond, 10 * time.Minute
	// maxRefusals is how many polls in a row a server may refuse before its task counts as lost.
	maxRefusals = 3
	// maxTaskIDBytes bounds an id, which goes into a header.
	maxTaskIDBytes = 4 << 10
)

// A task is a call that the server runs on its own time. It takes the core tasks of protocol 2025-11-25
// and the extension of 2026-07-28, which differ in how the result and the questions come.
type task struct {
	id       string
	interval time.Duration
	// settled is set while the latest status is one that there is no need to wait on.
	settled  bool
	refusals int

	// questions holds those that have not been answered, and answered the keys of those that have.
	questions json.RawMessage
	answered  []string
	// undelivered holds answers that the server may not have.
	undelivered json.RawMessage

	// leg is where the task was last asked for.
	leg       Leg
	unfollows func()
}

func (t *task) params() json.RawMessage { return rawjson.With(nil, "taskId", rawjson.Quote(t.id)) }

// note reads a task's state, and returns its status.
func (t *task) note(state json.RawMessage) string {
	asked := rawjson.Get(state, "pollIntervalMs")
	if asked == nil {
		asked = rawjson.Get(state, "pollInterval")
	}
	if ms, err := strconv.ParseFloat(string(asked), 64); err == nil && ms > 0 {
		t.interval = max(time.Duration(min(ms, float64(maxPoll.Milliseconds()))*float64(time.Millisecond)), minPoll)
	}
	return rawjson.TextAt(state, "status")
}

// moveTo has the task's progress and questions on a leg's connection reach the leg's peer.
func (t *task) moveTo(leg Leg) {
	if leg.Peer != t.leg.Peer {
		t.release()
		t.leg, t.unfollows = leg, leg.Conn.Follow(t.id, 0, leg.Peer)
	}
}

func (t *task) release() {
	if t.unfollows != nil {
		t.unfollows()
	}
}

// cancel tells the server in the background, since the caller's time is up.
func (t *task) cancel() {
	leg, params := t.leg, t.params()
	leg.Conn.Errand(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, leg.Waits.Notice)
		defer cancel()
		leg.Conn.Send(ctx, client.Request{Method: "tasks/cancel", Params: params, Uncancelled: true})
	})
}

// begin reads the result that started the task, and reports whether it names one.
func (t *task) begin(result json.RawMessage) bool {
	state := result
	if rawjson.Get(result, "taskId") == nil {
		state = rawjson.Get(result, "task")
	}
	t.id = rawjson.TextAt(state, "taskId")
	status := t.note(state)
	t.settled = status != "working" && status != ""
	return t.id != "" && len(t.id) <= maxTaskIDBytes
}

// poll waits out the task's interval, and asks how it stands.
func (c *course) poll() machines.CallEvent {
	t := &c.task
	if t.id == "" {
		if !t.begin(c.reply.Result) {
			c.reply = failed(fault.New(fault.Request, fault.BadReply, "the server started a task, and gave it no usable id"))
			return machines.TaskLost
		}
		t.leg = c.line.LastLeg() // so that it can be cancelled even if the call is over already
		t.unfollows = t.leg.Conn.Follow(t.id, c.reply.ID, t.leg.Peer)
	}
	leg, failure := c.line.Leg()
	if failure != nil {
		c.reply = failed(failure)
		return machines.GaveUp
	}
	t.moveTo(leg)
	if !t.settled && !timing.Sleep(leg.Context, cmp.Or(t.interval, leg.Waits.TaskPoll)) {
		return machines.TaskUnreachable // the next poll finds out whether the call is over
	}
	t.settled = false
	t.deliver()
	reply := leg.Send(client.Request{Method: "tasks/get", Params: t.params()})
	if reply.Failure != nil {
		return c.pollFailed(reply)
	}
	return c.eventOfState(reply.Result)
}

func (c *course) pollFailed(reply client.Reply) machines.CallEvent {
	f := reply.Failure
	mayPass := f.Status >= http.StatusInternalServerError || f.Status == http.StatusTooManyRequests ||
		f.Cause == fault.Timeout || f.Cause == fault.ConnectionBroken || f.Cause == fault.DNS
	if f.Class != fault.Request || mayPass {
		timing.Sleep(c.task.leg.Context, f.RetryAfter)
		return machines.TaskUnreachable
	}
	c.task.refusals++
	isUnknown := reply.Error != nil && reply.Error.Code != jsonrpc.CodeInternalError
	if !isUnknown && c.task.refusals < maxRefusals {
		return machines.TaskUnreachable
	}
	return c.lose("the server no longer knows the call's task: %s", f.Error())
}

func (c *course) lose(format string, args ...any) machines.CallEvent {
	c.reply = failed(fault.New(fault.Request, fault.TaskLost, format, args...))
	return machines.TaskLost
}

func (c *course) eventOfState(state json.RawMessage) machines.CallEvent {
	t := &c.task
	t.refusals = 0
	status := t.note(state)
	c.line.Progressed()
	switch status {
	case "working":
		return machines.TaskWorking
	case "cancelled":
		return c.lose("the server cancelled the call's task: %s", cmp.Or(rawjson.TextAt(state, "statusMessage"), "no reason given"))
	case "input_required", "completed", "failed":
	default:
		return c.lose("the call's task has the unknown status %.100q", status)
	}
	if !t.leg.Conn.Hello().Modern {
		return c.fetchResult(status)
	}
	if status == "input_required" {
		t.questions = rawjson.Without(rawjson.Get(state, "inputRequests"), t.answered...)
		if len(rawjson.Inside(t.questions)) == 0 { // the server has yet to take in the answers
			return machines.TaskWorking
		}
		c.reply = client.Reply{Result: state}
		return machines.NeedsInput
	}
	return c.readOutcome(state)
}

// fetchResult asks a legacy server for the result. The request stays open while the server asks its
// questions, as requests of its own.
func (c *course) fetchResult(status string) machines.CallEvent {
	reply := c.task.leg.Send(client.Request{Method: "tasks/result", Params: c.task.params()})
	switch {
	case reply.Failure == nil, reply.Answered() && status == "failed":
		c.reply = reply
		return machines.Answer
	case reply.Answered() && status == "input_required":
		return machines.TaskWorking // the next poll tells whether that was the task's own error
	}
	return c.pollFailed(reply)
}

// readOutcome takes the result or the error out of a modern task's last state.
func (c *course) readOutcome(state json.RawMessage) machines.CallEvent {
	c.reply = failed(nil)
	if result := rawjson.Get(state, "result"); !rawjson.Absent(result) {
		c.reply.Result = result
		return machines.Answer
	}
	c.reply.Error, _ = wire.ReadError(rawjson.Get(state, "error"))
	if c.reply.Error == nil {
		return c.lose("the call's task ended with neither a result nor an error: %s", rawjson.TextAt(state, "statusMessage"))
	}
	c.reply.Failure = client.ServerFailure(c.reply.Error)
	return machines.Answer
}

// answerTask has the host answer the task's new questions. If the connection goes meanwhile, the server
// will ask them again.
func (c *course) answerTask() machines.CallEvent {
	t := &c.task
	c.rounds++
	answers, failure := ask(t.leg, t.questions)
	if failure != nil && t.leg.Context.Err() != nil {
		return machines.TaskUnreachable
	}
	if failure != nil {
		c.reply = failed(failure)
		return machines.InputFailed
	}
	rawjson.Members(answers, func(key, answer []byte) {
		t.answered = append(t.answered, string(key))
		t.undelivered = rawjson.With(t.undelivered, string(key), answer)
	})
	t.deliver()
	return machines.TaskWorking
}

// deliver sends the answers that the server may not have. It ignores any that it has.
func (t *task) deliver() {
	if t.undelivered == nil {
		return
	}
	params := rawjson.With(t.params(), "inputResponses", t.undelivered)
	if reply := t.leg.Send(client.Request{Method: "tasks/update", Params: params}); reply.Answered() {
		t.undelivered = nil
	}
}
