package server

import (
	"context"
	"encoding/json"
	"math"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/states"
)

// What look returns to await, besides a time.
const (
	stopWaiting time.Duration = 0
	untilChange time.Duration = math.MaxInt64
)

// await is the one way to wait for an instance. It shows look each new snapshot, and look returns how long it
// may be until the next showing. await returns the snapshot for which that was no time at all, or else the one
// that look saw after ctx had ended or interrupt had closed.
func (in *Instance) await(ctx context.Context, interrupt <-chan struct{}, look func(*Snapshot) time.Duration) *Snapshot {
	for {
		isLastLook := ctx.Err() != nil || timing.IsClosed(interrupt)
		snapshot := in.Snapshot()
		wait := look(snapshot)
		if wait <= stopWaiting || isLastLook {
			return snapshot
		}
		timer := time.NewTimer(wait)
		select {
		case <-snapshot.changed:
		case <-timer.C:
		case <-interrupt:
		case <-ctx.Done():
		}
		timer.Stop()
	}
}

// awaitUntil is await for a condition with no time limit.
func (in *Instance) awaitUntil(ctx context.Context, interrupt <-chan struct{}, holds func(*Snapshot) bool) *Snapshot {
	return in.await(ctx, interrupt, func(s *Snapshot) time.Duration {
		if holds(s) {
			return stopWaiting
		}
		return untilChange
	})
}

// patience is how long a call waits for a connection in the snapshot's state.
func (in *Instance) patience(snapshot *Snapshot) time.Duration {
	if snapshot.State == states.Connecting {
		return max(in.cfg.Waits.Connection, in.cfg.Server.ConnectTimeout)
	}
	return in.cfg.Waits.Connection
}

// announcementLasts returns how much longer a tool that the server has just announced may take to be listed.
// It counts from since, if that is earlier, so that a server which keeps announcing holds nobody for ever.
func (in *Instance) announcementLasts(since time.Time) time.Duration {
	if at := in.announcedAt.Load(); at != nil {
		return in.cfg.Waits.AnnouncedTool - max(time.Since(*at), time.Since(since))
	}
	return 0
}

// awaitConnection returns a snapshot that has a connection. It blocks while the server is dormant (and wakes
// it), connecting, between retries, draining, or under a Retry-After, for as long as the call's patience lasts.
// It fails at once for a server that is parked or stopped.
func (c *call) awaitConnection() (snapshot *Snapshot, failure *fault.Error) {
	in := c.instance
	var chargedSince time.Time // zero while the wait is free
	snapshot = in.await(c.ctx, c.interrupt, func(s *Snapshot) (wait time.Duration) {
		if !chargedSince.IsZero() {
			c.waited += time.Since(chargedSince)
		}
		throttled := in.throttledFor()
		switch {
		case c.ctx.Err() != nil:
			failure = contextFailure(c.ctx, "before the call was sent"+s.why())
		case s.connection != nil && throttled == 0 && !s.waitIsFree:
		case timing.IsClosed(c.interrupt):
			c.interrupted = true
			failure = fault.New(fault.Request, fault.Reconfigured, "the server was removed or reconfigured")
		case s.Refusing():
			failure = s.refusal()
		default:
			if s.State == states.Dormant && throttled == 0 {
				in.demand()
			}
			wait, failure = c.nextWait(s, throttled)
			if chargedSince = time.Now(); s.waitIsFree {
				chargedSince = time.Time{}
			}
		}
		return wait
	})
	return snapshot, failure
}

// nextWait returns how long to wait before looking again, or why waiting is of no use.
func (c *call) nextWait(snapshot *Snapshot, throttled time.Duration) (time.Duration, *fault.Error) {
	patience := c.instance.patience(snapshot)
	left := patience - c.waited
	deadline, hasDeadline := c.ctx.Deadline()
	outlastsTheCall := throttled > left || hasDeadline && throttled > time.Until(deadline)
	switch {
	case throttled > 0 && outlastsTheCall:
		failure := fault.New(fault.Request, fault.RateLimited,
			"the server asked for no requests for another %s", throttled.Round(time.Second))
		failure.RetryAfter = throttled
		return 0, failure
	case throttled > 0:
		return throttled, nil
	case left <= 0:
		return 0, fault.New(fault.Request, fault.NotReady, "no connection within %s%s", patience, snapshot.why())
	}
	return left, nil
}

// WaitReady returns once a server is serving, or has its tools listed and will connect on a call.
func (r *Registry) WaitReady(ctx context.Context, name string) *Failure {
	for {
		d, failure := r.Running(name)
		if failure != nil {
			return failure
		}
		l := d.Main
		snapshot := l.Instance.awaitUntil(ctx, l.retired, func(s *Snapshot) bool { return s.ready() || s.Refusing() })
		switch {
		case snapshot.ready():
			return nil
		case snapshot.Refusing() && !l.isRetired():
			return l.Fail(snapshot.refusal())
		case ctx.Err() != nil:
			return l.Fail(fault.New(fault.Request, fault.NotReady, "not ready: %w%s", ctx.Err(), snapshot.why()))
		}
	}
}

// AwaitServerInfo returns what a server said of itself. If it has said nothing yet, it waits as a call would.
func (r *Registry) AwaitServerInfo(ctx context.Context, name string) (json.RawMessage, *Failure) {
	for {
		d, failure := r.Running(name)
		if failure != nil {
			return nil, failure.notSent()
		}
		l := d.Main
		l.Instance.awaitRecord(ctx, l.retired)
		if said := l.Connector.Info().ServerInfo; said != nil {
			return said, nil
		}
		c := &call{instance: l.Instance, ctx: ctx, interrupt: l.retired}
		if _, why := c.awaitConnection(); why != nil && !c.interrupted {
			return nil, l.Fail(why).notSent()
		}
	}
}
