package gateway

import (
	"context"
	"time"
)

// This file holds the waits that give a client whole answers while servers are still starting.

// firstListWait is how long after their start the servers may hold up a list, so that it is complete.
const firstListWait = 30 * time.Second

// awaitStart waits for the servers' first dials, until this long after they began. A server that is late,
// or down, is then left out of the answer.
func (u *upstream) awaitStart(ctx context.Context, limit time.Duration) {
	for _, server := range u.serverNames() {
		u.awaitServer(ctx, server, limit)
	}
}

// awaitServer does not wait for a restart, through which the supervisor keeps what it knows.
func (u *upstream) awaitServer(ctx context.Context, server string, limit time.Duration) {
	u.mu.Lock()
	hasStarted := u.hasStarted[server]
	u.mu.Unlock()
	if hasStarted {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, u.started.Add(limit))
	defer cancel()
	if u.sup.WaitReady(ctx, server) == nil {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.hasStarted[server] = true
	}
}

// askAll runs ask for every server at once. It returns when all have ended, or when isEnough holds.
// That is checked after each one, though not before grace is over.
func (u *upstream) askAll(
	ctx context.Context, ask func(ctx context.Context, server string), grace time.Duration, isEnough func() bool,
) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	servers := u.serverNames()
	ended := make(chan struct{}, len(servers))
	for _, server := range servers {
		go func() {
			ask(ctx, server)
			ended <- struct{}{}
		}()
	}
	graceTime, release := context.WithTimeout(ctx, grace)
	defer release()
	graceEnd := graceTime.Done() // nil once it has passed
	for left := len(servers); left > 0; {
		select {
		case <-ended:
			left--
		case <-graceEnd:
			graceEnd = nil
		}
		if graceEnd == nil && isEnough() {
			cancel()
		}
	}
}
