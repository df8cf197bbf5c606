package gateway

import (
	"context"
	"sync"

	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// The limits on one client.
const (
	maxRequests     = 1024
	maxRequestBytes = 256 << 20
	maxHeldCalls    = 256
	// maxUnreadBytes bounds the replies that wait for the client to read them. Past it, its requests wait too.
	maxUnreadBytes = 16 << 20
	// listsAtOnce bounds the replies of one kind of list that are being made or written. Each may be large, and costs
	// a client only a line to ask for.
	listsAtOnce = 4
)

// An allowance counts what one client has under way, so that every limit is its own. Its zero value is ready to use.
type allowance struct {
	mu                     sync.Mutex
	requests, requestBytes int
	heldCalls              int
	unreadBytes            int
	// caughtUp is nil unless the client is behind with its reading, and is closed when it no longer is.
	caughtUp  chan struct{}
	listTurns map[string]chan struct{}
}

// admit counts a request of that size, which the caller must release, unless it refuses.
func (a *allowance) admit(size int) *jsonrpc.Error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.requests >= maxRequests:
		return notRun("the client has the limit of %d requests under way", maxRequests)
	case a.requestBytes+size > maxRequestBytes:
		return notRun("the client's requests, and the results that wait for it, would be over the limit of %d MiB", maxRequestBytes>>20)
	}
	a.requests++
	a.requestBytes += size
	return nil
}

func (a *allowance) release(size int) { a.add(-1, -size) }

func (a *allowance) add(requests, size int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests += requests
	a.requestBytes += size
}

// owe counts a reply until it has been written. A small one costs its goroutine, and no single one stops the client.
func (a *allowance) owe(size int) (written func()) {
	size = min(max(size, maxUnreadBytes/maxRequests), maxUnreadBytes/4)
	a.addUnread(size)
	return func() { a.addUnread(-size) }
}

func (a *allowance) addUnread(size int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unreadBytes += size
	switch isBehind := a.unreadBytes >= maxUnreadBytes; {
	case isBehind && a.caughtUp == nil:
		a.caughtUp = make(chan struct{})
	case !isBehind && a.caughtUp != nil:
		close(a.caughtUp)
		a.caughtUp = nil
	}
}

// awaitReader waits while the client is behind with its replies, and reports false if ctx ends first.
func (a *allowance) awaitReader(ctx context.Context) bool {
	a.mu.Lock()
	caughtUp := a.caughtUp
	a.mu.Unlock()
	if caughtUp == nil {
		return true
	}
	select {
	case <-caughtUp:
		return true
	case <-ctx.Done():
		return false
	}
}

// awaitListTurn returns nil if ctx ends first.
func (a *allowance) awaitListTurn(ctx context.Context, method string) (release func()) {
	a.mu.Lock()
	if a.listTurns == nil {
		a.listTurns = map[string]chan struct{}{}
	}
	if a.listTurns[method] == nil {
		a.listTurns[method] = make(chan struct{}, listsAtOnce)
	}
	turns := a.listTurns[method]
	a.mu.Unlock()
	select {
	case turns <- struct{}{}:
		return func() { <-turns }
	case <-ctx.Done():
		return nil
	}
}
