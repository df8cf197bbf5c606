package server

import (
	"bytes"
	"context"
	"encoding/json"
	"sync"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/result"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/states/calls"
)

// This file is where the eras differ: how a task's result and its questions come.

// fetchResult asks a legacy server for the result. The request stays open while the server asks its
// questions, as requests of its own, and until the task has ended.
func (c *call) fetchResult(status string, state json.RawMessage) calls.Event {
	t := &c.task
	if status == statusInputRequired {
		stop := c.pollMeanwhile()
		defer stop()
	}
	reply := c.attempt.sendNow(c.attemptContext(), client.Request{Method: jsonrpc.GetTaskResult, Params: t.params()})
	switch {
	case reply.Failure == nil:
		if status == statusInputRequired && !result.IsError(reply.Result) { // only its last state says whether it failed
			state = c.sendBriefly(jsonrpc.GetTask, t.params()).Result
		}
		if state == nil && saysNothing(reply.Result) {
			return calls.TaskUnreachable
		}
		reply = c.withVerdict(reply, state)
	case reply.Answered() && status == statusFailed: // the error may say only that there is no result
		reply.Failure = fault.New(fault.Request, fault.ServerError, "the call's task failed (%s): %s",
			reasonOf(state), reply.Failure.Error())
	case reply.Answered() && status == statusInputRequired:
		t.postpone(0)
		return calls.TaskWorking // the next poll tells whether that was the task's own error
	default:
		return c.taskRequestFailed(reply)
	}
	c.reply = reply
	return calls.Answer
}

func saysNothing(raw json.RawMessage) bool {
	return isEmpty(rawjson.Get(raw, "content")) && rawjson.Absent(rawjson.Get(raw, "structuredContent"))
}

// withVerdict makes the result of a task that has failed say so. Some servers have the reason only in its state.
func (c *call) withVerdict(reply client.Reply, state json.RawMessage) client.Reply {
	if rawjson.TextAt(state, "status") != statusFailed || result.IsError(reply.Result) && !saysNothing(reply.Result) {
		return reply
	}
	reason := "The task failed: " + c.lease.Connector.Secrets.Excerpt(reasonOf(state), maxReasonCharacters)
	if c.out.Method != jsonrpc.CallTool { // whose result alone can tell of a failure
		reply.Result, reply.Error = nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: reason}
		reply.Failure = client.ServerFailure(reply.Error)
		return reply
	}
	content := []json.RawMessage{jsonrpc.TextBlock(reason)}
	if own := rawjson.Get(reply.Result, "content"); bytes.HasPrefix(own, []byte("[")) && !isEmpty(own) {
		content = append(content, rawjson.Inside(own))
	}
	reply.Result = rawjson.With(rawjson.With(reply.Result, "content", rawjson.Array(content...)), "isError", []byte("true"))
	return reply
}

// pollMeanwhile keeps a task's progress in view while the call's goroutine waits for its result.
func (c *call) pollMeanwhile() (stop func()) {
	conn, params, interval := c.attempt.client, c.task.params(), c.task.interval
	ctx, cancel := context.WithCancel(c.attemptContext())
	var polling sync.WaitGroup
	polling.Go(func() {
		for timing.Sleep(ctx, interval) {
			reply := askAbout(ctx, conn, jsonrpc.GetTask, params)
			if reply.Failure == nil {
				c.progressed()
			} else {
				timing.Sleep(ctx, reply.Failure.RetryAfter)
			}
		}
	})
	return func() {
		cancel()
		polling.Wait()
	}
}

// readOutcome takes the result or the error out of a modern task's last state.
func (c *call) readOutcome(state json.RawMessage) calls.Event {
	c.reply = failed(nil)
	own, hasFailed := rawjson.Get(state, "result"), rawjson.TextAt(state, "status") == statusFailed
	refusal, _ := jsonrpc.ReadError(rawjson.Get(state, "error"))
	switch {
	case refusal != nil && (rawjson.Absent(own) || hasFailed && saysNothing(own)):
		c.reply.Error, c.reply.Failure = refusal, client.ServerFailure(refusal)
	case rawjson.Absent(own) && !hasFailed:
		return c.lose("the call's task ended with neither a result nor an error: %s", reasonOf(state))
	default:
		c.reply.Result = own
		c.reply = c.withVerdict(c.reply, state)
	}
	return calls.Answer
}

// readQuestions sorts a modern task's open questions into new ones and those that the host has answered.
func (c *call) readQuestions(state json.RawMessage) calls.Event {
	t := &c.task
	open := rawjson.Get(state, "inputRequests")
	var answered []string
	var stillWanted json.RawMessage
	rawjson.Members(t.answers, func(key, answer []byte) {
		if rawjson.Get(open, string(key)) != nil {
			answered = append(answered, string(key))
			stillWanted = rawjson.With(stillWanted, string(key), answer)
		}
	})
	t.questions, t.answers = rawjson.Without(open, answered...), stillWanted
	if len(rawjson.Inside(t.questions)) == 0 {
		return c.sendAnswers()
	}
	c.reply = client.Reply{Result: state}
	return calls.NeedsInput
}

// answerTask has the host answer the task's new questions. If the connection goes meanwhile, the answers
// so far are kept, and the server will ask the rest again.
func (c *call) answerTask() calls.Event {
	t := &c.task
	c.rounds++
	answers, failure := c.ask(t.questions)
	rawjson.Members(answers, func(key, answer []byte) {
		t.answers, t.delivered = rawjson.With(t.answers, string(key), answer), false
	})
	switch {
	case c.attemptContext().Err() != nil:
		return calls.TaskUnreachable
	case failure != nil:
		c.reply = failed(failure)
		return calls.InputFailed
	}
	t.refusals = 0
	return c.sendAnswers()
}

// sendAnswers sends the answers that the server may not have. The server ignores any that it has already.
func (c *call) sendAnswers() calls.Event {
	t := &c.task
	if t.answers == nil || t.delivered {
		t.refusals = 0
		return calls.TaskWorking
	}
	reply := c.sendBriefly(jsonrpc.UpdateTask, rawjson.With(t.params(), "inputResponses", t.answers))
	if reply.Failure != nil {
		return c.answersRefused(reply)
	}
	t.delivered, t.refusals = true, 0
	t.postpone(0)
	return calls.TaskWorking
}

// answersRefused leaves it to the next poll to say whether the task is gone, since a server gives the
// same error for an answer that it does not like.
func (c *call) answersRefused(reply client.Reply) calls.Event {
	reply.Error = nil
	return c.taskRequestFailed(reply)
}
