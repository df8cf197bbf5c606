package client

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const (
	// maxJobs bounds the answers and notices that are on their way out at once, for each party and for none.
	maxJobs = 256
	// recentQuestions is how many ids of the server's own requests are remembered.
	recentQuestions = 64
)

// A ledger is what a client knows of the requests under way, in both directions. Client.mu guards it.
type ledger struct {
	ended *fault.Error
	// waiting holds our requests that have a sender.
	waiting  map[int64]*waiter
	followed map[*task]struct{}
	callers  callers

	// questions holds the server's requests that are being answered, by their ids as written.
	questions map[string]context.CancelFunc
	asked     []string // the ids of the latest, whether or not they have been answered

	// unanswered counts the notifications and responses sent since lastBefore was the latest request.
	// A server may give each an error with no id, until it has answered a later request.
	unanswered int
	lastBefore int64
	// quotesConfirmed counts the responses in a row that came after other text, with no better one behind.
	quotesConfirmed int
	// repliesProperly is set by a response with a line to itself. quoteTaken is the id of the latest other one
	// that was believed, and is 0 again if a proper one follows it after all.
	repliesProperly bool
	quoteTaken      int64

	jobs          map[*inbound.Party]int
	cancellations cancellations
}

func newLedger() ledger {
	return ledger{waiting: map[int64]*waiter{}, jobs: map[*inbound.Party]int{}}
}

// A waiter is a request whose sender waits for the answer.
type waiter struct {
	id   int64
	peer *inbound.Peer
	// taskID names the task whose result the request asks for, if it does.
	taskID string
	// acknowledged is set for a subscription, and cleared by its acknowledgement.
	acknowledged   func(json.RawMessage)
	isSubscription bool

	// done gets one token, after answer or failure is set.
	done    chan struct{}
	settled bool
	answer  jsonrpc.Message
	failure *fault.Error
	// tentative delivers an answer that was only probably meant, unless a proper one comes first.
	tentative *time.Timer
	// quoted is set once something that looked like the answer has been passed over.
	quoted atomic.Bool
	// These two tell a sender that is still in its HTTP exchange that the answer has come by way of the sink.
	// The connection's end does not, since that exchange may yet bring the answer.
	answered atomic.Bool
	onAnswer func()
}

// A task is a call that the server runs after its request has been answered.
type task struct {
	id        string
	requestID int64
	peer      *inbound.Peer
}

// expect puts a request on the ledger, unless the connection has ended.
func (c *Client) expect(id int64, r *Request, onAnswer func()) (*waiter, *fault.Error) {
	w := &waiter{
		id: id, peer: r.Peer, done: make(chan struct{}, 1),
		acknowledged: r.acknowledged, isSubscription: r.acknowledged != nil, onAnswer: onAnswer,
	}
	if r.Method == jsonrpc.GetTaskResult {
		w.taskID = rawjson.TextAt(r.Params, "taskId")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended != nil {
		return nil, c.ended
	}
	if r.Peer != nil && !jsonrpc.Lookup(r.Method).Impersonal {
		c.callers.add(r.Peer)
	}
	c.waiting[id] = w
	return w, nil
}

// await returns the answer, or else why there will be none. Both are nil if ctx has ended.
func (w *waiter) await(ctx context.Context, unanswerable <-chan struct{}) (*jsonrpc.Message, *fault.Error) {
	select {
	case <-w.done:
		if w.failure != nil {
			return nil, w.failure
		}
		return &w.answer, nil
	case <-unanswerable:
		return nil, fault.New(fault.Request, fault.BadReply, "the server accepted the request, and has no stream to answer on")
	case <-ctx.Done():
		return nil, nil
	}
}

// lastLook returns the answer if it has come, without waiting.
func (w *waiter) lastLook() *jsonrpc.Message {
	if timing.IsClosed(w.done) && w.failure == nil {
		return &w.answer
	}
	return nil
}

// finish wakes the sender, once. The caller holds Client.mu.
func (w *waiter) finish(answer jsonrpc.Message, failure *fault.Error) {
	if w.settled {
		return
	}
	w.settled, w.answer, w.failure = true, answer, failure
	w.done <- struct{}{}
	if failure == nil {
		w.answered.Store(true)
		w.onAnswer()
	}
}

// settle takes a request off the ledger.
func (c *Client) settle(w *waiter, answered bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.waiting, w.id)
	if w.tentative != nil {
		w.tentative.Stop()
	}
	if answered && w.id > c.lastBefore {
		c.unanswered = 0
	}
}

func (c *Client) noteUnanswered() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unanswered++
	c.lastBefore = c.lastID.Load()
}

func (c *Client) failAll(failure *fault.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended == nil {
		c.ended = failure
	}
	for _, w := range c.waiting {
		if w.tentative != nil { // nothing better can follow it now
			w.finish(w.answer, nil)
		}
		w.finish(jsonrpc.Message{}, c.ended)
	}
}

// Follow sends a task's progress and questions to peer, until the returned function is called.
// requestID is that of the request that started it on this connection, or 0.
func (c *Client) Follow(taskID string, requestID int64, peer *inbound.Peer) (stop func()) {
	t := &task{taskID, requestID, peer}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.followed == nil {
		c.followed = map[*task]struct{}{}
	}
	c.followed[t] = struct{}{}
	c.callers.add(peer)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.followed, t)
	}
}
