package client

import (
	"context"
	"encoding/json"
	"maps"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/transport"
)

const (
	// maxJobs bounds the answers and notices that are on their way out at once.
	maxJobs = 256
	// maxAbandoned bounds the requests that are remembered after they were given up.
	maxAbandoned = 1024
	// recentQuestions is how many ids of the server's own requests are remembered.
	recentQuestions = 64
)

// A ledger is what a client knows of the requests under way, in both directions. Client.mu guards it.
type ledger struct {
	ended *fault.Error
	// waiting holds our requests that have a sender, and abandoned those that the server may still be
	// working on without one.
	waiting   map[int64]*waiter
	abandoned map[int64]abandonment
	followed  map[*task]struct{}

	// questions holds the server's requests that are being answered, by their ids as written.
	questions map[string]context.CancelFunc
	asked     []string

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

	jobs          int
	cancellations cancellations
}

func newLedger() ledger {
	return ledger{waiting: map[int64]*waiter{}}
}

// A waiter is a request whose sender waits for the answer.
type waiter struct {
	id      int64
	peer    *inbound.Peer
	timeout time.Duration
	// acknowledged is set for a subscription, and cleared by its acknowledgement.
	acknowledged func(json.RawMessage)
	standing     bool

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

type abandonment struct {
	party *inbound.Party
	until time.Time
}

// A task is a call that the server runs after its request has been answered.
type task struct {
	id        string
	requestID int64
	peer      *inbound.Peer
}

func (c *Client) expect(id int64, r *Request, onAnswer func()) (*waiter, *fault.Error) {
	w := &waiter{
		id: id, peer: r.Peer, timeout: r.Timeout, done: make(chan struct{}, 1),
		acknowledged: r.Acknowledged, standing: r.Acknowledged != nil, onAnswer: onAnswer,
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended != nil {
		return nil, c.ended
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
		return nil, transport.ErrUnanswerable()
	case <-ctx.Done():
		return nil, nil
	}
}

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
func (c *Client) settle(w *waiter, answered, abandoned bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.waiting, w.id)
	if w.tentative != nil {
		w.tentative.Stop()
	}
	if answered && w.id > c.lastBefore {
		c.unanswered = 0
	}
	if !abandoned || w.peer == nil {
		return
	}
	if c.abandoned == nil {
		c.abandoned = map[int64]abandonment{}
	}
	c.forgetOldAbandonments()
	c.abandoned[w.id] = abandonment{w.peer.Party, time.Now().Add(w.timeout)}
}

func (l *ledger) forgetOldAbandonments() {
	now := time.Now()
	maps.DeleteFunc(l.abandoned, func(_ int64, a abandonment) bool { return !now.Before(a.until) })
	if len(l.abandoned) < maxAbandoned {
		return
	}
	oldest := int64(-1)
	for id := range l.abandoned {
		if oldest < 0 || id < oldest {
			oldest = id
		}
	}
	delete(l.abandoned, oldest)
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
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.followed, t)
	}
}

// peerOf returns who a request, or the task that it started, was made for. The caller holds Client.mu.
func (l *ledger) peerOf(requestID int64, taskID string) *inbound.Peer {
	for t := range l.followed {
		if t.id == taskID || requestID != 0 && t.requestID == requestID {
			return t.peer
		}
	}
	if w := l.waiting[requestID]; w != nil {
		return w.peer
	}
	return nil
}

// originOf works out whose call a message of the server's comes of. A stream or a task's id may say so.
// Otherwise it can be any call that the server may be working on, which tells only if all are one user's.
func (c *Client) originOf(during int64, taskID string) inbound.Origin {
	c.mu.Lock()
	defer c.mu.Unlock()
	if peer := c.peerOf(during, taskID); peer != nil {
		return inbound.Origin{Peer: peer, Exact: true}
	}
	var oldest *inbound.Peer
	var oldestID int64
	parties := map[*inbound.Party]bool{}
	consider := func(id int64, peer *inbound.Peer) {
		parties[peer.Party] = true
		if oldest == nil || id < oldestID {
			oldest, oldestID = peer, id
		}
	}
	for id, w := range c.waiting {
		if w.peer != nil && !w.settled {
			consider(id, w.peer)
		}
	}
	for t := range c.followed {
		consider(t.requestID, t.peer)
	}
	c.forgetOldAbandonments()
	for _, a := range c.abandoned {
		parties[a.party] = true
	}
	if len(parties) > 1 {
		return inbound.Origin{Ambiguous: true}
	}
	return inbound.Origin{Peer: oldest}
}
