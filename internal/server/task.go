package server

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/states/calls"
)

const (
	// The bounds on the poll interval that a server can ask for.
	minPoll, maxPoll = 50 * time.Millisecond, 10 * time.Minute
	// maxRefusals is how many requests about a task a server may refuse in a row, on one connection.
	maxRefusals = 3
	// maxTaskIDBytes bounds an id, which goes into a header.
	maxTaskIDBytes = 4 << 10
	// maxReasonCharacters bounds what a result says of why its task failed.
	maxReasonCharacters = 16 << 10

	statusWorking       = "working"
	statusInputRequired = "input_required"
	statusCompleted     = "completed"
	statusFailed        = "failed"
	statusCancelled     = "cancelled"
)

// A task is a call that the server runs on its own time. It takes the core tasks of protocol 2025-11-25
// and the extension of 2026-07-28, which differ in how the result and the questions come.
type task struct {
	taskRef
	interval time.Duration
	nextPoll time.Time
	refusals int

	// questions holds those that the host has yet to answer, and answers its answers to the others that
	// the server still shows. delivered is set once the server has taken those, in this attempt.
	questions, answers json.RawMessage
	delivered          bool

	// attempt is where the task was last asked for. unfollow is nil until the server has shown it there.
	attempt  *attempt
	unfollow func()
}

// beginTask reads the result that started the task, and reports whether it names one.
func (c *call) beginTask() bool {
	t, a, state := &c.task, c.attempt, stateOfStarted(c.reply.Result)
	t.id = rawjson.TextAt(state, "taskId")
	if t.id == "" || len(t.id) > maxTaskIDBytes {
		return false
	}
	t.claim = &claim{id: t.id, startedOn: a.client, createdAt: jsonrpc.TaskCreation(state)}
	c.lease.Instance.tasks.hold(t.claim)
	t.attempt, t.unfollow, t.interval = a, a.client.Follow(t.id, c.reply.ID, &a.peer), c.lease.waits().TaskPoll
	t.note(state)
	if status := rawjson.TextAt(state, "status"); status != statusWorking && status != "" {
		t.nextPoll = time.Time{} // there is nothing to wait for
	}
	return true
}

// note takes in a state of the task, which has just come in its attempt.
func (t *task) note(state json.RawMessage) {
	t.seenOn, t.createdAt = t.attempt.client, cmp.Or(jsonrpc.TaskCreation(state), t.createdAt)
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
	t.nextPoll = time.Now().Add(max(t.interval, atLeast))
}

// moveTo leaves the task's last connection. It is followed on the next once the server has shown it there.
func (t *task) moveTo(a *attempt) {
	if a == t.attempt {
		return
	}
	t.stopFollowing()
	t.attempt, t.refusals = a, 0
	t.delivered = false // a server that has restarted may have lost them
}

func (t *task) stopFollowing() {
	if t.unfollow != nil {
		t.unfollow()
		t.unfollow = nil
	}
}

func (c *call) releaseTask() {
	if t := &c.task; t.claim != nil {
		t.stopFollowing()
		c.lease.Instance.tasks.release(t.claim)
	}
}

// sendBriefly sends a request that the server should answer at once, so that one lost reply does not
// cost the whole call.
func (c *call) sendBriefly(method string, params json.RawMessage) client.Reply {
	ctx, cancel := context.WithTimeout(c.attemptContext(), c.lease.waits().Notice)
	defer cancel()
	return c.attempt.sendNow(ctx, client.Request{Method: method, Params: params, Uncancelled: true})
}

// poll waits out the task's interval, and asks how it stands.
func (c *call) poll() calls.Event {
	t := &c.task
	if t.id == "" && !c.beginTask() {
		c.reply = failed(fault.New(fault.Request, fault.BadReply, "the server gave its task no usable id"))
		return calls.TaskLost
	}
	if failure := c.carryOver(); failure != nil {
		return c.giveUp(failure)
	}
	t.moveTo(c.attempt)
	if !timing.Sleep(c.attemptContext(), time.Until(t.nextPoll)) {
		return calls.TaskUnreachable // the next poll finds out whether the call is over
	}
	reply := c.sendBriefly(jsonrpc.GetTask, t.params())
	switch {
	case reply.Failure != nil:
		return c.taskRequestFailed(reply)
	case !t.isShownBy(c.attempt.client, reply.Result):
		return c.lose("the server has a task with the id of the call's, but does not show that it is the same one")
	case t.unfollow == nil:
		t.unfollow = c.attempt.client.Follow(t.id, 0, &c.attempt.peer)
	}
	t.note(reply.Result)
	c.progressed()
	return c.eventOfState(reply.Result)
}

func (c *call) eventOfState(state json.RawMessage) calls.Event {
	t := &c.task
	isModern := t.attempt.client.ServerInfo().Modern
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
func (c *call) taskRequestFailed(reply client.Reply) calls.Event {
	t, f := &c.task, reply.Failure
	t.postpone(f.RetryAfter)
	switch {
	case isTransient(f):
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
		timing.Sleep(c.attemptContext(), c.lease.waits().Doubt+c.lease.waits().LearnFate)
	}
	return calls.TaskUnreachable
}

// isTransient reports whether a failure happened on the way to the server, and so says nothing of the task.
func isTransient(f *fault.Error) bool {
	isOverloaded := f.Status >= http.StatusInternalServerError || f.Status == http.StatusTooManyRequests
	switch f.Cause {
	case fault.Timeout, fault.ConnectionBroken, fault.DNS, fault.TokenUnavailable:
		return true
	}
	return f.Class != fault.Request || isOverloaded
}

// lose ends a call whose task is gone.
func (c *call) lose(format string, args ...any) calls.Event {
	c.reply = failed(fault.New(fault.Request, fault.TaskLost, format, args...))
	return calls.TaskLost
}

// giveUp ends a call whose task may still be running.
func (c *call) giveUp(failure *fault.Error) calls.Event {
	c.reply = failed(failure)
	return calls.GaveUp
}
