package server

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
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/states/calls"
)

const (
	// The bounds on the poll interval that a server can ask for.
	minPoll, maxPoll = 50 * time.Millisecond, 10 * time.Minute
	// maxRefusals is how many requests about a task a server may refuse in a row, on one connection.
	maxRefusals = 3
	// maxTaskIDBytes bounds an id, which goes into a header.
	maxTaskIDBytes = 4 << 10

	statusWorking       = "working"
	statusInputRequired = "input_required"
	statusCompleted     = "completed"
	statusFailed        = "failed"
	statusCancelled     = "cancelled"
)

// A task is a call that the server runs on its own time. It takes the core tasks of protocol 2025-11-25
// and the extension of 2026-07-28, which differ in how the result and the questions come.
type task struct {
	TaskRef
	interval time.Duration
	nextPoll time.Time
	refusals int

	// questions holds those that the host has yet to answer, and answers its answers to the others that
	// the server still shows. delivered is set once the server has taken those, on this leg.
	questions, answers json.RawMessage
	delivered          bool

	// leg is where the task was last asked for.
	leg      Leg
	unfollow func()
}

// begin reads the result that started the task, and reports whether it names one.
func (t *task) begin(started client.Reply, leg Leg) bool {
	state := started.Result
	if rawjson.Get(state, "taskId") == nil {
		state = rawjson.Get(state, "task")
	}
	t.id = rawjson.TextAt(state, "taskId")
	if t.id == "" || len(t.id) > maxTaskIDBytes {
		return false
	}
	t.leg, t.unfollow = leg, leg.Conn.Follow(t.id, started.ID, leg.Peer)
	t.note(state)
	if status := rawjson.TextAt(state, "status"); status != statusWorking && status != "" {
		t.nextPoll = time.Time{} // there is nothing to wait for
	}
	return true
}

// note takes in a state of the task, which has just come on its leg.
func (t *task) note(state json.RawMessage) {
	t.seenOn, t.createdAt = t.leg.Conn, creationOf(state)
	asked := rawjson.Get(state, "pollIntervalMs")
	if asked == nil {
		asked = rawjson.Get(state, "pollInterval")
	}
	if ms, err := strconv.ParseFloat(string(asked), 64); err == nil && ms > 0 {
		ms = min(ms, float64(maxPoll.Milliseconds()))
		t.interval = max(time.Duration(ms*float64(time.Millisecond)), minPoll)
	}
	t.postpone(0)
}

// postpone puts the next poll one interval from now, or later.
func (t *task) postpone(atLeast time.Duration) {
	t.nextPoll = time.Now().Add(max(cmp.Or(t.interval, t.leg.Waits.TaskPoll), atLeast))
}

// moveTo has the task's progress and questions on a leg's connection reach the leg's peer.
func (t *task) moveTo(leg Leg) {
	if leg.Peer == t.leg.Peer {
		return
	}
	t.release()
	t.leg, t.unfollow = leg, leg.Conn.Follow(t.id, 0, leg.Peer)
	t.refusals = 0
	t.delivered = false // a server that has restarted may have lost them
}

func (t *task) release() {
	if t.unfollow != nil {
		t.unfollow()
	}
}

// sendBriefly sends a request that the server should answer at once, so that one lost reply does not
// cost the whole call.
func sendBriefly(leg Leg, method string, params json.RawMessage) client.Reply {
	var cancel context.CancelFunc
	leg.Context, cancel = context.WithTimeout(leg.Context, leg.Waits.Notice)
	defer cancel()
	return leg.Send(client.Request{Method: method, Params: params, Uncancelled: true})
}

// poll waits out the task's interval, and asks how it stands.
func (c *course) poll() calls.Event {
	t := &c.task
	if t.id == "" && !t.begin(c.reply, c.line.LastLeg()) {
		c.reply = failed(fault.New(fault.Request, fault.BadReply, "the server gave its task no usable id"))
		return calls.TaskLost
	}
	leg, failure := c.line.Leg()
	if failure != nil {
		return c.giveUp(failure)
	}
	t.moveTo(leg)
	if !timing.Sleep(leg.Context, time.Until(t.nextPoll)) {
		return calls.TaskUnreachable // the next poll finds out whether the call is over
	}
	reply := sendBriefly(leg, "tasks/get", t.params())
	switch {
	case reply.Failure != nil:
		return c.taskRequestFailed(reply)
	case t.isReplaced(leg.Conn, reply.Result):
		return c.lose("the server no longer knows the call's task, and has given its id to another")
	}
	t.note(reply.Result)
	c.line.Progressed()
	return c.eventOfState(reply.Result)
}

func (c *course) eventOfState(state json.RawMessage) calls.Event {
	t := &c.task
	isModern := t.leg.Conn.ServerInfo().Modern
	switch status := rawjson.TextAt(state, "status"); {
	case status == statusWorking:
		t.refusals = 0
		return calls.TaskWorking
	case status == statusCancelled:
		return c.lose("the server cancelled the call's task: %s", reasonOf(state))
	case status != statusInputRequired && status != statusCompleted && status != statusFailed:
		return c.giveUp(fault.New(fault.Request, fault.TaskLost, "the task has the unknown status %.100q", status))
	case !isModern:
		return c.fetchResult(status, state)
	case status == statusInputRequired:
		return c.readQuestions(state)
	}
	return c.readOutcome(state)
}

func reasonOf(state json.RawMessage) string {
	return cmp.Or(rawjson.TextAt(state, "statusMessage"), "no reason given")
}

// taskRequestFailed says what the failure of a request about the task means for it.
func (c *course) taskRequestFailed(reply client.Reply) calls.Event {
	t, f := &c.task, reply.Failure
	t.postpone(f.RetryAfter)
	switch {
	case mayPass(f):
		return calls.TaskUnreachable
	case reply.Error != nil && reply.Error.Code == jsonrpc.CodeInvalidParams:
		return c.lose("the server no longer knows the call's task: %s", f.Error())
	case f.Cause == fault.TooLarge:
		return c.giveUp(f)
	}
	t.refusals++
	if t.refusals == maxRefusals {
		return c.giveUp(fault.New(fault.Request, fault.TaskLost,
			"the server refused %d requests in a row about the call's task: %s", maxRefusals, f.Error()))
	}
	if reply.SessionInDoubt { // a keepalive is about to find out, and the task may be there in the next session
		timing.Sleep(t.leg.Context, t.leg.Waits.Doubt+t.leg.Waits.LearnFate)
	}
	return calls.TaskUnreachable
}

// mayPass reports whether a failure is of the way to the server, and so says nothing of the task.
func mayPass(f *fault.Error) bool {
	isOverloaded := f.Status >= http.StatusInternalServerError || f.Status == http.StatusTooManyRequests
	switch f.Cause {
	case fault.Timeout, fault.ConnectionBroken, fault.DNS, fault.TokenUnavailable:
		return true
	}
	return f.Class != fault.Request || isOverloaded
}

// lose ends a call whose task is gone.
func (c *course) lose(format string, args ...any) calls.Event {
	c.reply = failed(fault.New(fault.Request, fault.TaskLost, format, args...))
	return calls.TaskLost
}

// giveUp ends a call whose task may still be running.
func (c *course) giveUp(failure *fault.Error) calls.Event {
	c.reply = failed(failure)
	return calls.GaveUp
}
