package server

import (
	"context"
	"maps"
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/guard"
)

// This file holds the two ends of a service's life: when it may be sent work, and how it stops taking any.

// Ready says why the host should not be sent work now, if it should not. It does not wait.
func (r *Registry) Ready(required []string) *Failure {
	r.mu.RLock()
	isLeaving := r.draining
	r.mu.RUnlock()
	if isLeaving || r.IsClosed() {
		return shuttingDown("")
	}
	if !r.hasStarted.Load() { // it holds from then on, or an edit would take every replica out at once
		for _, d := range r.Definitions() {
			if d.Problem == nil && isOnFirstDial(d.Main.Instance.Snapshot()) {
				return d.Main.Fail(fault.New(fault.Request, fault.NotReady, "not ready: its first dial is under way"))
			}
		}
		r.hasStarted.Store(true)
	}
	for _, name := range required {
		d, failure := r.Running(name)
		if failure != nil {
			return failure
		}
		snapshot := d.Main.Instance.Snapshot()
		if awaitsAUser := d.Main.isStandIn() && isTurnedAway(snapshot); !snapshot.ready() && !awaitsAUser {
			return d.Main.Fail(fault.New(fault.Request, fault.NotReady, "not ready: it is %s%s", snapshot.State, snapshot.why()))
		}
	}
	return nil
}

func isOnFirstDial(s *Snapshot) bool {
	return !s.ready() && !s.Refusing() && s.Connections == 0 && s.Incident == nil
}

// Drain refuses new calls from now on. It returns when those under way have ended, or else ctx's error.
func (r *Registry) Drain(ctx context.Context) error {
	r.mu.Lock()
	r.draining = true
	leases := slices.Collect(maps.Keys(r.leaving))
	for _, d := range r.definitions {
		leases = append(leases, d.leasesLocked()...)
	}
	r.mu.Unlock()
	_, err := guard.Await(ctx, 0, func() (struct{}, error) {
		for _, l := range leases {
			l.calls.Wait()
		}
		return struct{}{}, nil
	})
	return err
}

func shuttingDown(server string) *Failure {
	return Stopped(server, fault.New(fault.Request, fault.Closed, "the supervisor is shutting down"))
}
