package server

import (
	"context"
	"fmt"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
	"github.com/mcpkeep/mcpkeep/states"
)

// The methods in this file let the conformance tests play what the outside world cannot stage.

// Resume makes a server that is in the checkpoint's state remember the rest of it too, and begins its history there.
func (in *Instance) Resume(at lifecycle.Checkpoint) error {
	result := make(chan error, 1)
	in.mailbox.Push(func() { result <- in.resume(at) })
	return <-result
}

func (in *Instance) resume(at lifecycle.Checkpoint) error {
	if in.next.State != at.State {
		return fmt.Errorf("the server is %s, and the checkpoint %s", in.next.State, at.State)
	}
	core, err := lifecycle.Resume(in.cfg.Table, in.policy, at)
	if err != nil {
		return err
	}
	in.core, in.lastStep = core, time.Now()
	in.history.mu.Lock()
	defer in.history.mu.Unlock()
	in.history.records, in.history.midLife = nil, true
	return nil
}

// RaiseLate raises an event as the loser of a race would: after the step that made it pointless.
func (in *Instance) RaiseLate(name states.Event) { in.raise(event{name: name}) }

// Rehearse takes a call through the gates, and lets play stand for the server. clock is the call's own.
func (in *Instance) Rehearse(
	ctx context.Context, timeout time.Duration, play func(ctx context.Context, clock *timing.Pauses) client.Reply,
) {
	c := &call{instance: in, ctx: ctx, authorize: func(c *call, _ *connection) *fault.Error {
		c.out.Timeout = timeout
		c.out.handler = func(a *attempt) client.Reply { return play(a.Context, a.peer.Pauses) }
		return nil
	}}
	c.run()
}
