package inbound

import (
	"context"
	"sync"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// rootsRequests remembers a server's latest request for its roots. A connection is known by its clock.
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
