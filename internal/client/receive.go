package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/transport"
)

// quotesToTrust is how many responses after other text, each with no better one behind it, show that a
// server writes its replies that way.
const quotesToTrust = 2

func (s sink) Receive(m jsonrpc.Message, during int64) {
	c := s.client
	switch {
	case m.IsResponse() && m.ID == nil:
		c.receiveErrorWithoutID(m)
	case m.IsResponse():
		c.receiveResponse(m)
	case m.ID == nil:
		c.cfg.Tolerated.Add(m.Deviations)
		c.receiveNotification(m, during)
	default:
		c.cfg.Tolerated.Add(m.Deviations)
		c.receiveRequest(m, during)
	}
}

func (c *Client) receiveResponse(m jsonrpc.Message) {
	c.mu.Lock()
	w := c.waiting[m.Number]
	if !m.Quoted && m.Number == c.quoteTaken {
		c.quoteTaken, c.quotesConfirmed = 0, 0
	}
	c.repliesProperly = c.repliesProperly || !m.Quoted
	switch {
	case w == nil:
	case m.Quoted && c.isOnlyALog(w):
		w.quoted.Store(true)
	case m.Quoted && c.quotesConfirmed < quotesToTrust:
		c.finishUnlessRetracted(w, m)
	default:
		if !m.Quoted {
			c.quotesConfirmed = 0
		}
		w.finish(m, nil)
	}
	c.mu.Unlock()
	wasOurs := m.Number > 0 && m.Number <= c.lastID.Load()
	if w == nil && wasOurs && !m.Quoted {
		c.lateAnswers.Add(1)
		c.tell(Events.LateAnswer)
	}
}

// isOnlyALog reports whether a quoted response to a caller's request must not be believed: it is on a child's
// stdout, where logs go too, and every reply so far has had a line to itself. The caller holds mu.
func (c *Client) isOnlyALog(w *waiter) bool {
	_, isChild := c.transport.(transport.Child)
	return isChild && w.peer != nil && c.repliesProperly && c.quoteTaken == 0
}

// finishUnlessRetracted gives a proper answer a moment to follow one that was only probably meant.
// The caller holds mu.
func (c *Client) finishUnlessRetracted(w *waiter, m jsonrpc.Message) {
	if w.settled {
		return
	}
	w.answer = m // the latest stands
	if w.tentative != nil {
		return
	}
	w.tentative = time.AfterFunc(c.cfg.Waits.Retraction, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !w.settled && w.answer.Quoted {
			c.quotesConfirmed, c.quoteTaken = c.quotesConfirmed+1, w.id
		}
		w.finish(w.answer, nil)
	})
}

// receiveErrorWithoutID fails a request only if the error can be for no other message.
func (c *Client) receiveErrorWithoutID(m jsonrpc.Message) {
	c.cfg.DialHooks.Noise()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unanswered > 0 {
		c.unanswered--
		return
	}
	var candidates []*waiter
	for _, w := range c.waiting {
		if !w.isSubscription && !w.settled {
			candidates = append(candidates, w)
		}
	}
	if len(candidates) != 1 || m.Quoted {
		return
	}
	failure := m.Failure
	if m.Error != nil {
		failure = fault.New(fault.Request, fault.BadReply,
			"the server reported an error with no id: %w", ServerFailure(m.Error).Err)
	}
	answer := jsonrpc.Message{Failure: failure, Deviations: m.Deviations | jsonrpc.ErrorWithoutID}
	c.finishUnlessRetracted(candidates[0], answer)
}

func (c *Client) receiveNotification(m jsonrpc.Message, during int64) {
	switch m.Method {
	case jsonrpc.Progress:
		if !c.isRelayedProgress(m.Params) {
			c.receiveProgress(m.Params)
			return
		}
	case jsonrpc.Cancelled:
		c.receiveCancellation(m.Params, during)
		return
	case jsonrpc.Acknowledged:
		c.receiveAcknowledgement(m.Params, during)
		return
	case jsonrpc.ToolsChanged:
		c.toolsChanged()
	}
	const longestMethod = 256
	if len(m.Method) <= longestMethod {
		c.cfg.Inbound.Hear(c.originOf(&m, during), inbound.Notification{Method: m.Method, Params: m.Params})
	}
}

// isRelayedProgress reports whether a notice is for a token of a relay's own, which may outlive its request.
func (c *Client) isRelayedProgress(params json.RawMessage) bool {
	return c.cfg.Inbound.Relays() && !strings.HasPrefix(rawjson.TextAt(params, "progressToken"), tokenMark)
}

func (c *Client) receiveProgress(params json.RawMessage) {
	digits, isOurs := strings.CutPrefix(rawjson.TextAt(params, "progressToken"), c.tokenPrefix)
	id, err := strconv.ParseInt(digits, 10, 64)
	if !isOurs || err != nil || !inbound.Fits(params) {
		return
	}
	c.mu.Lock()
	peer := c.peerOfRequest(id)
	c.mu.Unlock()
	if peer != nil && peer.Progress != nil {
		peer.Progress(bytes.Clone(params))
	}
}

// receiveCancellation ends a request of the server's own. Some servers name one of ours instead, which
// they will then never answer. Both sides may use one id, so the server's own comes first.
func (c *Client) receiveCancellation(params json.RawMessage, during int64) {
	id := string(rawjson.Get(params, "requestId"))
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.questions[id]; cancel != nil {
		cancel()
		return
	}
	number, _ := strconv.ParseInt(strings.Trim(id, `"`), 10, 64) // no request has the id 0
	w := c.waiting[number]
	if w == nil || slices.Contains(c.asked, id) {
		return
	}
	reason := cmp.Or(rawjson.TextAt(params, "reason"), "no reason given")
	failure := fault.New(fault.Request, fault.BadReply, "the server cancelled the request: %s", reason)
	cancellation := jsonrpc.Message{Failure: failure}
	if !w.isSubscription { // that is how a subscription may end
		cancellation.Deviations = jsonrpc.CancelledByServer
	}
	if during == w.id { // on the request's own stream it can mean no other
		w.finish(cancellation, nil)
		return
	}
	c.finishUnlessRetracted(w, cancellation)
}

// receiveAcknowledgement takes one that names no subscription to be for the oldest that lacks one.
func (c *Client) receiveAcknowledgement(params json.RawMessage, during int64) {
	subscriptionID := string(rawjson.Get(params, "_meta", mcp.MetaKeySubscriptionID))
	named, _ := strconv.ParseInt(strings.Trim(subscriptionID, `"`), 10, 64)
	wanted := cmp.Or(during, named)
	c.mu.Lock()
	var found *waiter
	for id, w := range c.waiting {
		matches := w.acknowledged != nil && (wanted == 0 || wanted == id)
		if matches && (found == nil || id < found.id) {
			found = w
		}
	}
	var acknowledged func(json.RawMessage)
	if found != nil {
		acknowledged, found.acknowledged = found.acknowledged, nil
	}
	c.mu.Unlock()
	if acknowledged != nil {
		acknowledged(params)
	}
}

func (c *Client) receiveRequest(m jsonrpc.Message, during int64) {
	if len(m.ID) > jsonrpc.MaxIDBytes || !json.Valid(m.ID) {
		c.cfg.DialHooks.Noise()
		return
	}
	origin := c.originOf(&m, during)
	// The question has its call's values, but may outlive it: the server may have meant it for no call.
	parent := context.Background()
	if origin.Peer != nil {
		parent = context.WithoutCancel(origin.Peer.Context)
	}
	ctx, cancel := context.WithCancel(parent)
	id := string(m.ID)
	c.noteQuestion(id, cancel)
	started := c.backgroundFor(origin.Party(), func(life context.Context) {
		stop := context.AfterFunc(life, cancel)
		result, refusal := c.answer(ctx, origin, m)
		m = jsonrpc.Message{} // so that a response which must wait does not pin the question
		wasCancelled := ctx.Err() != nil
		stop()
		c.forgetQuestion(id, cancel)
		select {
		case <-c.opened:
		case <-life.Done():
			return
		}
		if !wasCancelled {
			c.sendUnanswered(life, c.encodeResponse([]byte(id), result, refusal))
		}
	})
	if !started {
		c.forgetQuestion(id, cancel)
	}
}

func (c *Client) answer(ctx context.Context, origin inbound.Origin, m jsonrpc.Message) (json.RawMessage, *jsonrpc.Error) {
	if m.Failure != nil {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: m.Failure.Error()}
	}
	if m.Params != nil && !json.Valid(m.Params) {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "the params are not valid JSON"}
	}
	return c.cfg.Inbound.Answer(ctx, origin, &c.pauses, m.Method, m.Params)
}

func (c *Client) noteQuestion(id string, cancel context.CancelFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.questions == nil {
		c.questions = map[string]context.CancelFunc{}
	}
	c.questions[id] = cancel
	c.asked = append(c.asked[max(len(c.asked)-recentQuestions, 0):], id)
}

func (c *Client) forgetQuestion(id string, cancel context.CancelFunc) {
	cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.questions, id)
}
