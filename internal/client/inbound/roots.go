package inbound

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// rootsRequests remembers a server's latest request for its roots. A connection is told from another by
// the address of its Pauses.
type rootsRequests struct {
	mu         sync.Mutex
	connection *timing.Pauses
	count      int
	next       chan struct{} // closed at the next request; nil while nobody waits
}

func (r *rootsRequests) note(connection *timing.Pauses) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.connection != connection {
		r.connection, r.count = connection, 0
	}
	r.count++
	if r.next != nil {
		close(r.next)
		r.next = nil
	}
}

func (r *rootsRequests) on(connection *timing.Pauses) (count int, next <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil {
		r.next = make(chan struct{})
	}
	if r.connection != connection {
		return 0, r.next
	}
	return r.count, r.next
}

func (h *Handler) relayRoots(ctx context.Context, q question, connection *timing.Pauses) (json.RawMessage, error) {
	roots, err := h.relay(ctx, q)
	h.tookRelayedRoots.Store(err == nil)
	h.rootsRequests.note(connection)
	return roots, err
}

// ExpectsRoots reports whether the server is likely to ask for roots on a new connection. Most clients
// declare roots and few servers use them, so behind a relay it is expected only of a server that has asked before.
func (h *Handler) ExpectsRoots() bool {
	return h.Hosts()[0].Roots() != nil || h.tookRelayedRoots.Load()
}

// ExpectRoots makes ExpectsRoots hold for the first connection.
func (h *Handler) ExpectRoots() { h.tookRelayedRoots.Store(true) }

// RootsAsked returns how often the server has asked for its roots on a connection.
func (h *Handler) RootsAsked(connection *timing.Pauses) int {
	count, _ := h.rootsRequests.on(connection)
	return count
}

// AwaitRootsAsked reports whether RootsAsked rises above before by the time that ctx ends.
func (h *Handler) AwaitRootsAsked(ctx context.Context, connection *timing.Pauses, before int) bool {
	for {
		count, next := h.rootsRequests.on(connection)
		if count > before {
			return true
		}
		select {
		case <-next:
		case <-ctx.Done():
			return false
		}
	}
}
