package client

import (
	"context"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// A legacy server asks for its roots in its own time, takes them in on the side, and never says when it
// has. A call that overtakes that runs under the old roots, or none. A modern server asks within the call.

const (
	// rootsPatience is how long a server has to ask, and rootsGrace how long to take in the answer.
	rootsPatience = 500 * time.Millisecond
	rootsGrace    = 100 * time.Millisecond
)

// AwaitRoots gives a server that is offered roots time to take them in, on a new connection.
func (c *Client) AwaitRoots(ctx context.Context) {
	if !c.info.Modern && c.cfg.Inbound.ExpectsRoots() {
		c.awaitRootsTaken(ctx, 0)
	}
}

// AnnounceRoots tells the server that its roots have changed, and gives it time to take them in.
func (c *Client) AnnounceRoots(ctx context.Context) {
	if c.info.Modern {
		return
	}
	before := c.cfg.Inbound.RootsAsked(c.Pauses())
	if c.Notify(ctx, Request{Method: jsonrpc.RootsChanged}).Failure == nil {
		c.awaitRootsTaken(ctx, before)
	}
}

func (c *Client) awaitRootsTaken(ctx context.Context, askedBefore int) {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Waits.Optional)
	defer cancel()
	patience, cancel := context.WithTimeout(ctx, rootsPatience)
	defer cancel()
	if !c.cfg.Inbound.AwaitRootsAsked(patience, c.Pauses(), askedBefore) {
		return
	}
	if c.info.Offers("tools") {
		c.listPage(ctx, nil) // a round trip, so that the grace begins when the server has read the answer
	}
	timing.Sleep(ctx, rootsGrace)
}
