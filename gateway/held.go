package gateway

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/gateway/internal/fit"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/states/heldcalls"
)

// This file carries out the table in states/heldcalls.

const (
	// heldWait is how long a call waits for the client to come back with an answer.
	heldWait = 10 * time.Minute
	// heldPrefix begins a requestState of the gateway's own. The rest is a secret of the client that was asked.
	heldPrefix  = "mcpkeep-held-"
	questionKey = "question"
)

// A heldCall runs on a goroutine of its own. Either one exchange waits for it, or it is in heldCalls.
// Whichever of them has it owns machine, asked and expiry.
type heldCall struct {
	// subject is what the call is of, which a request that resumes it must match.
	subject subject
	server  string
	terms   fit.Client
	// hadBegun is as the request that made the call had it. The rounds that the gateway adds do not count.
	hadBegun  bool
	allowance *allowance
	// cancel stops the call, and forget says that its outcome is no longer kept.
	cancel, forget context.CancelFunc
	waiting        atomic.Pointer[exchange]
	questions      chan *question
	// done is closed once result and err are set.
	done   chan struct{}
	result json.RawMessage
	err    error

	machine *fsm.Machine[heldcalls.State, heldcalls.Event, heldcalls.Guard, heldcalls.Effect]
	asked   *question
	expiry  *time.Timer
	// hasPlace is set while the call counts against maxHeldCalls.
	hasPlace bool
}

type subject struct {
	conversation *conversation
	method, name string
}

type question struct {
	request json.RawMessage
	answer  chan json.RawMessage
}

func (h *heldCall) current() *exchange    { return h.waiting.Load() }
func (h *heldCall) within() *conversation { return h.subject.conversation }

func (h *heldCall) ask(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	if !slices.Contains(jsonrpc.Questions, method) {
		return nil, unknownMethod(method)
	}
	params, refusal := h.terms.Question(method, params)
	if refusal != nil {
		return nil, refusal
	}
	q := &question{object{"method": rawjson.Quote(method), "params": params}.Encode(), make(chan json.RawMessage, 1)}
	for unasked := h.questions; ; {
		select {
		case unasked <- q:
			unasked = nil
		case answer := <-q.answer:
			return answer, nil
		case <-h.done:
			return nil, jsonrpc.Errorf(jsonrpc.CodeInternalError, "the call has ended")
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// hold makes a request that may outlast the exchange.
func (x *exchange) hold(server string) (json.RawMessage, error) {
	kept, forget := context.WithCancel(x.conversation.up.life)
	ctx, cancel := context.WithCancel(kept)
	h := &heldCall{
		subject: x.subject, server: server, terms: x.terms, hadBegun: x.hasBegun, allowance: x.client.allowance,
		cancel: cancel, forget: forget, machine: heldcalls.Table.Start(),
		questions: make(chan *question), done: make(chan struct{}),
	}
	h.terms.Capabilities = bytes.Clone(h.terms.Capabilities) // or a call that has ended would keep its whole request
	h.waiting.Store(x)
	started := x.client.g.jobs.start(func() {
		defer close(h.done)
		defer cancel()
		h.allowance.add(0, x.size) // the request is kept for as long as the call
		defer h.allowance.add(0, -x.size)
		h.result, h.err = x.request(ctx, server, h)
		if size := len(h.result); h.current() == nil { // the result waits for a client that may never come back
			h.allowance.add(0, size)
			context.AfterFunc(kept, func() { h.allowance.add(0, -size) })
		}
	})
	if !started {
		forget()
		return nil, notRun("%v", errClosed)
	}
	return x.follow(h, x.awaitEvent(h))
}

func (x *exchange) heldToken() (token string, isOurs bool) {
	token = x.params.Text("requestState")
	return token, x.modern && strings.HasPrefix(token, heldPrefix)
}

func (x *exchange) answer() json.RawMessage {
	return rawjson.Get(x.params["inputResponses"], questionKey)
}

// resume takes up the call that a client has come back to.
func (x *exchange) resume(token string) (json.RawMessage, error) {
	h := x.client.g.held.take(token, x.subject)
	if h == nil {
		refusal := mayHaveRun("the requestState is unknown, has been used or has expired")
		refusal.Code = jsonrpc.CodeInvalidParams
		return nil, refusal
	}
	x.server, x.hasBegun = h.server, h.hadBegun
	h.waiting.Store(x)
	if rawjson.IsSet(x.answer()) {
		return x.follow(h, heldcalls.Answer)
	}
	return x.follow(h, heldcalls.Return)
}

// awaitEvent waits while the call is running.
func (x *exchange) awaitEvent(h *heldCall) heldcalls.Event {
	select {
	case <-h.done:
		return heldcalls.Outcome
	case <-x.ctx.Done():
		return heldcalls.Leave
	case h.asked = <-h.questions:
		return heldcalls.Question
	}
}

// follow steps the call's machine until the exchange has its response.
func (x *exchange) follow(h *heldCall, event heldcalls.Event) (json.RawMessage, error) {
	for ; ; event = x.awaitEvent(h) {
		step, err := h.fire(event)
		if err != nil {
			return nil, err
		}
		for _, effect := range step {
			switch effect {
			case heldcalls.PassAnswer:
				h.asked.answer <- x.answer()
			case heldcalls.Cancel: // fire has done it
			case heldcalls.Deliver:
				return h.result, h.err
			case heldcalls.AskClient:
				h.waiting.Store(nil)
				result := object{"resultType": rawjson.Quote("input_required"), "inputRequests": object{questionKey: h.asked.request}.Encode()}
				result["requestState"] = rawjson.Quote(x.client.g.held.put(h))
				return result.Encode(), nil
			case heldcalls.RefuseFull:
				return nil, mayHaveRun("the call was cancelled, since the limit of %d of the client's are waiting for its answers", maxHeldCalls)
			}
		}
		if h.machine.State().Final() {
			return nil, x.ctx.Err()
		}
	}
}

// heldCalls holds the calls whose clients have been asked something. The zero value is ready to use.
type heldCalls struct {
	mu      sync.Mutex
	byToken map[string]*heldCall
}

// fire steps a call's machine, and carries out what needs no exchange. Nobody watches a call that waits for its
// client, so an outcome that has come meanwhile is raised here, before the event that finds it.
func (h *heldCall) fire(event heldcalls.Event) ([]heldcalls.Effect, error) {
	if h.machine.State() == heldcalls.Asking && timing.IsClosed(h.done) {
		if _, err := h.machine.Fire(heldcalls.Outcome, nil); err != nil {
			return nil, err
		}
	}
	own := h.allowance
	own.mu.Lock()
	defer own.mu.Unlock()
	step, err := h.machine.Fire(event, func(heldcalls.Guard) bool { return own.heldCalls < maxHeldCalls })
	switch needsPlace := h.machine.State() == heldcalls.Asking; {
	case needsPlace && !h.hasPlace:
		own.heldCalls, h.hasPlace = own.heldCalls+1, true
	case !needsPlace && h.hasPlace:
		own.heldCalls, h.hasPlace = own.heldCalls-1, false
	}
	if err != nil || slices.Contains(step.Effects, heldcalls.Cancel) {
		h.cancel()
	}
	if err != nil || h.machine.State().Final() {
		h.forget()
	}
	return step.Effects, err
}

func (t *heldCalls) put(h *heldCall) (token string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byToken == nil {
		t.byToken = map[string]*heldCall{}
	}
	token = heldPrefix + rand.Text()
	t.byToken[token] = h
	h.expiry = time.AfterFunc(heldWait, func() {
		if t.take(token, h.subject) != nil {
			_, _ = h.fire(heldcalls.Expire) // nobody is there to be told
		}
	})
	return token
}

func (t *heldCalls) take(token string, of subject) *heldCall {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.byToken[token]
	if h == nil || h.subject != of {
		return nil
	}
	delete(t.byToken, token)
	h.expiry.Stop()
	return h
}
