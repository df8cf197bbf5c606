package gateway

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

var errDraining = errors.New("the gateway is shutting down")

// Ready answers a readiness probe as [mcpkeep.Supervisor.Ready] does. It fails from when Shutdown or Close is called.
func (g *Gateway) Ready() error {
	switch u := g.upstream(); {
	case g.work.isDraining() || g.life.Err() != nil:
		return errDraining
	case u == nil:
		return errors.New("the gateway has not started its servers")
	default:
		return u.sup.Ready()
	}
}

// Shutdown lets the HTTP requests under way finish, or waits until ctx ends, and then does as [Gateway.Close].
// Meanwhile it refuses new requests, but takes the clients' answers to questions. So keep serving
// [Gateway.Handler] until it returns. Streams of notifications do not hold it up.
func (g *Gateway) Shutdown(ctx context.Context) error {
	const lookAgain = 50 * time.Millisecond
	for !g.work.drain(&g.held) && g.life.Err() == nil {
		if !timing.Sleep(ctx, lookAgain) {
			return errors.Join(fmt.Errorf("gateway: requests were still under way: %w", ctx.Err()), g.Close(ctx))
		}
	}
	return g.Close(ctx)
}

// work counts the HTTP requests that Shutdown waits for. Its zero value is ready to use.
type work struct {
	// mu is taken before that of the held calls.
	mu       sync.Mutex
	draining bool
	open     int
}

// begin reports false for a message that would be new work during a drain. Otherwise the caller must call end.
func (w *work) begin(m *message, isBatch bool) (end func(), admitted bool) {
	isNew := isBatch || m.isRequest() && m.Method != jsonrpc.Ping && !m.hasBegun
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.draining && isNew:
		return nil, false
	case m.Method == jsonrpc.Listen: // it never finishes
		return func() {}, true
	}
	w.open++
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.open--
	}, true
}

// drain reports whether there is nothing left to wait for. A held call has no request while its client is asked.
func (w *work) drain(held *heldCalls) (isOver bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.draining = true
	held.mu.Lock()
	defer held.mu.Unlock()
	return w.open == 0 && len(held.byToken) == 0
}

func (w *work) isDraining() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.draining
}
