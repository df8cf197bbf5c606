package session

import (
	"context"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/client"
)

// A legacy server asks for its roots in its own time, takes them in on the side, and never says when it
// has. A call that overtakes that runs under the old roots, or none. A modern server asks within the call.

const (
	// rootsPatience is how long a server has to ask, and rootsGrace how long to take in the answer.
	rootsPatience = 500 * time.Millisecond
	rootsGrace    = 100 * time.Millisecond
)

// AwaitRoots gives a server that is offered roots time to take them in, on a new connection.
func (s *Session) AwaitRoots(ctx context.Context) {
	if !s.hello.Modern && s.cfg.Inbound.ExpectsRoots() {
		s.awaitRootsTaken(ctx, 0)
	}
}

// AnnounceRoots tells the server that its roots have changed, and gives it time to take them in.
func (s *Session) AnnounceRoots(ctx context.Context) {
	if s.hello.Modern {
		return
	}
	before := s.cfg.Inbound.RootsAsked(s.Pauses())
	if s.Notify(ctx, client.Request{Method: "notifications/roots/list_changed"}).Failure == nil {
		s.awaitRootsTaken(ctx, before)
	}
}

func (s *Session) awaitRootsTaken(ctx context.Context, askedBefore int) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Waits.Discover)
	defer cancel()
	patience, cancel := context.WithTimeout(ctx, rootsPatience)
	defer cancel()
	if !s.cfg.Inbound.AwaitRootsAsked(patience, s.Pauses(), askedBefore) {
		return
	}
	if s.hello.Offers("tools") {
		s.page(ctx, nil) // a round trip, so that the grace begins when the server has read the answer
	}
	timing.Sleep(ctx, rootsGrace)
}
