package inbound

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/guard"
)

// MaxOpenRequests bounds how many requests of one server can wait on one party at once.
const MaxOpenRequests = 16

// openQuestions counts the questions that the host's functions have been given, and have yet to return from.
// Its zero value is ready, and it is safe for concurrent use.
type openQuestions struct {
	mu      sync.Mutex
	byParty map[*Party]load // nil stands for no known party
	// goroutines holds those that the functions run on.
	goroutines map[guard.Goroutine]struct{}
}

type load struct{ questions, bytes int }

// admit counts a question against its party. All of a party's together may be as large as one message.
func (o *openQuestions) admit(q *question, maxBytes int) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	open := o.byParty[q.party]
	switch {
	case open.questions == MaxOpenRequests:
		return fmt.Errorf("more than %d requests are waiting on the host", MaxOpenRequests)
	case open.bytes+len(q.params) > maxBytes:
		return fmt.Errorf("more than %d bytes of requests are waiting on the host (max_message_bytes)", maxBytes)
	case o.byParty == nil:
		o.byParty, o.goroutines = map[*Party]load{}, map[guard.Goroutine]struct{}{}
	}
	o.byParty[q.party] = load{open.questions + 1, open.bytes + len(q.params)}
	return nil
}

// begin is called on the goroutine that answers an admitted question, which must call end when it has.
func (o *openQuestions) begin(q *question) (end func()) {
	self := guard.Self()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.goroutines[self] = struct{}{}
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.goroutines, self)
		if open := o.byParty[q.party]; open.questions == 1 {
			delete(o.byParty, q.party)
		} else {
			o.byParty[q.party] = load{open.questions - 1, open.bytes - len(q.params)}
		}
	}
}

// answering is the key of a context's value that is the context of one of a handler's questions.
type answering struct{ handler *Handler }

// IsAnswering reports whether the caller is a function of the host's that is answering the server, or works for one.
func (h *Handler) IsAnswering(ctx context.Context) bool {
	if question, found := ctx.Value(answering{h}).(context.Context); found && question.Err() == nil {
		return true
	}
	self := guard.Self()
	h.open.mu.Lock()
	defer h.open.mu.Unlock()
	_, found := h.open.goroutines[self]
	return found
}

// ask holds one of the host's functions to a time limit, whether it heeds its context, hangs or panics.
func ask[T any](
	ctx context.Context, h *Handler, q question, limit time.Duration, call func(context.Context) (T, error),
) (T, error) {
	if err := h.open.admit(&q, h.Server.MaxMessageBytes); err != nil {
		var none T
		return none, err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return guard.Await(ctx, 0, func() (T, error) {
		end := h.open.begin(&q)
		defer end()
		return call(context.WithValue(ctx, answering{h}, ctx))
	})
}
