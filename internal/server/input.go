package server

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/states/calls"
)

// askForRound has the host answer the questions in the latest result.
func (c *call) askForRound() calls.Event {
	c.rounds, c.pause = c.rounds+1, 0
	answers, failure := c.ask(rawjson.Get(c.reply.Result, "inputRequests"))
	if failure == nil {
		c.answers = answers
		return calls.InputReady
	}
	if c.attemptContext().Err() != nil {
		failure = c.whyEnded()
	}
	c.reply = failed(failure)
	return calls.InputFailed
}

// pauseForRound gives a server time that has asked only to be called again. The call's timeout bounds such rounds.
func (c *call) pauseForRound() calls.Event {
	const shortest, longest = 50 * time.Millisecond, time.Second
	c.answers, c.pause = nil, retry.Doubled(c.pause, shortest, longest)
	if !timing.Sleep(c.attemptContext(), c.pause) {
		c.reply = failed(c.whyEnded())
		return calls.InputFailed
	}
	return calls.InputReady
}

// nextRound is the call again, with the answers and the state that the server gave for them.
func (c *call) nextRound() client.Request {
	request := c.out.Request
	request.Params = rawjson.Without(request.Params, "inputResponses", "requestState")
	if c.answers != nil {
		request.Params = rawjson.With(request.Params, "inputResponses", c.answers)
	}
	if state, isText := rawjson.Text(rawjson.Get(c.reply.Result, "requestState")); isText {
		request.Params = rawjson.With(request.Params, "requestState", rawjson.Quote(state))
	}
	return request
}

// ask puts an object of questions to the host, all at once, and returns their answers under the same
// keys, or nil if there are none. The first that fails ends those that are still open.
func (c *call) ask(questions json.RawMessage) (answers json.RawMessage, _ *fault.Error) {
	byKey := map[string][]byte{}
	rawjson.Members(questions, func(key, question []byte) {
		if len(byKey) <= inbound.MaxOpenRequests {
			byKey[string(key)] = question
		}
	})
	if len(byKey) > inbound.MaxOpenRequests {
		return nil, fault.New(fault.Request, fault.TooLarge,
			"the server asked more than the limit of %d questions at once", inbound.MaxOpenRequests)
	}
	if len(byKey) > 0 && !json.Valid(questions) {
		return nil, fault.New(fault.Request, fault.BadReply, "the reply is not valid JSON")
	}
	ctx, cancel := context.WithCancelCause(c.attemptContext())
	defer cancel(nil)
	var mu sync.Mutex // guards answers
	var asking sync.WaitGroup
	for key, question := range byKey {
		asking.Go(func() {
			method := rawjson.TextAt(question, "method")
			answer, err := c.attempt.client.Answer(ctx, &c.attempt.peer, method, rawjson.Get(question, "params"))
			if err != nil {
				// Only the text, since a JSON-RPC error in the chain would pass for the server's.
				cancel(fmt.Errorf("the server's request %.100s could not be answered: %s", method, err.Error()))
				return
			}
			mu.Lock()
			defer mu.Unlock()
			answers = rawjson.With(answers, key, answer)
		})
	}
	asking.Wait()
	if err := context.Cause(ctx); err != nil {
		return answers, &fault.Error{Class: fault.Request, Cause: fault.HostError, Err: err}
	}
	return answers, nil
}
