package gateway

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// A modern client takes no requests. It is asked by a result, and then makes its call again with the
// answer. A legacy server, and the trust policy, ask in the middle of a call. This file joins the two: it
// holds the call open between the client's requests.

const (
	maxHeldCalls = 256
	// heldWait is how long a call waits for the client to come back with an answer.
	heldWait = 10 * time.Minute
	// heldPrefix begins a requestState of the gateway's own. The rest is a secret of the client that was asked.
	heldPrefix  = "mcpkeep-held-"
	questionKey = "question"
)

// asksByResult holds the methods whose result may be a question.
var asksByResult = map[string]bool{"tools/call": true, "prompts/get": true, "resources/read": true}

// A heldCall runs on a goroutine of its own. Either one exchange waits for it, or it is in heldCalls.
// Whichever of them has it owns asked and expiry.
type heldCall struct {
	// subject is what the call is of, which a request that resumes it must match.
	subject      string
	capabilities json.RawMessage
	cancel       context.CancelFunc
	waiting      atomic.Pointer[exchange]
	questions    chan *question
	// done is closed once result and err are set.
	done   chan struct{}
	result json.RawMessage
	err    error

	asked  *question
	expiry *time.Timer
}

type question struct {
	request json.RawMessage
	answer  chan json.RawMessage
}

func (h *heldCall) current() *exchange { return h.waiting.Load() }

func (h *heldCall) ask(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	if neededCapability[method] == "" {
		return nil, unknownMethod(method)
	}
	if err := checkCapability(h.capabilities, method); err != nil {
		return nil, err
	}
	q := &question{object{"method": quote(method), "params": params}.encode(), make(chan json.RawMessage, 1)}
	for unasked := h.questions; ; {
		select {
		case unasked <- q:
			unasked = nil
		case answer := <-q.answer:
			return answer, nil
		case <-h.done:
			return nil, refuse(jsonrpc.CodeInternalError, "the call has ended")
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (x *exchange) subject() string {
	return x.Method + " " + x.Params.text("name") + x.Params.text("uri")
}

// hold makes a request that may outlast the exchange.
func (x *exchange) hold(server string, of hello) (json.RawMessage, error) {
	ctx, cancel := context.WithCancel(x.up.life)
	h := &heldCall{
		subject: x.subject(), capabilities: x.capabilities, cancel: cancel,
		questions: make(chan *question), done: make(chan struct{}),
	}
	h.waiting.Store(x)
	started := x.up.g.workers.start(func() {
		defer close(h.done)
		defer cancel()
		h.result, h.err = x.request(ctx, server, of, h)
	})
	if !started {
		cancel()
		return nil, notRun("%v", errClosed)
	}
	return x.await(h)
}

func (x *exchange) heldToken() (token string, isOurs bool) {
	token = x.Params.text("requestState")
	return token, x.modern && strings.HasPrefix(token, heldPrefix)
}

// resume gives a held call the client's answer. Without one, it asks again.
func (x *exchange) resume(token string) (json.RawMessage, error) {
	h := x.up.g.held.take(token, x.subject())
	if h == nil {
		return nil, refuse(jsonrpc.CodeInvalidParams, "the requestState is unknown, has been used or has expired; "+
			"the call that it was for may have run, so check its effect before making it again")
	}
	h.waiting.Store(x)
	if answers := x.Params.child("inputResponses"); answers.has(questionKey) {
		h.asked.answer <- answers[questionKey]
		h.asked = nil
	}
	return x.await(h)
}

// await returns the call's outcome, or its next question.
func (x *exchange) await(h *heldCall) (json.RawMessage, error) {
	if h.asked == nil {
		select {
		case <-h.done:
			return h.result, h.err
		case <-x.ctx.Done():
			h.cancel()
			return nil, x.ctx.Err()
		case h.asked = <-h.questions:
		}
	}
	h.waiting.Store(nil)
	requests := object{questionKey: h.asked.request}.encode()
	token, ok := x.up.g.held.put(h)
	if !ok {
		h.cancel()
		return nil, refuse(jsonrpc.CodeInternalError, "the limit of %d calls are waiting for answers already; "+
			"this one was cancelled, and may have run", maxHeldCalls)
	}
	result := object{"resultType": quote("input_required"), "inputRequests": requests, "requestState": quote(token)}
	return result.encode(), nil
}

// heldCalls holds the calls whose clients have been asked something. The zero value is ready to use.
type heldCalls struct {
	mu      sync.Mutex
	byToken map[string]*heldCall
}

func (t *heldCalls) put(h *heldCall) (token string, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.byToken) == maxHeldCalls {
		return "", false
	}
	if t.byToken == nil {
		t.byToken = map[string]*heldCall{}
	}
	token = heldPrefix + rand.Text()
	t.byToken[token] = h
	h.expiry = time.AfterFunc(heldWait, func() {
		if t.take(token, h.subject) != nil {
			h.cancel()
		}
	})
	return token, true
}

func (t *heldCalls) take(token, subject string) *heldCall {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.byToken[token]
	if h == nil || h.subject != subject {
		return nil
	}
	delete(t.byToken, token)
	h.expiry.Stop()
	return h
}
