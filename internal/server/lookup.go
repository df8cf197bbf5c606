package server

import (
	"context"
	"errors"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
)

// Lookup returns the tool that a model knows by name. It waits for a first dial that could still supply the
// name, and for the list of a server that has just announced a change.
func (r *Registry) Lookup(ctx context.Context, name string, c *Conversation) (server, tool string, _ *Failure) {
	if server, tool, known := r.Catalog.Lookup(name); known {
		return server, tool, r.checkNotRemoved(server)
	}
	start := time.Now()
	for {
		changed := r.Catalog.Changed() // first, so that no change after the look is missed
		pending, refusal := r.suppliers(name, c, start)
		if server, tool, known := r.Catalog.Lookup(name); known {
			return server, tool, r.checkNotRemoved(server)
		}
		if pending == nil {
			return "", "", refusal.notSent()
		}
		if why := pending.awaitListing(ctx, start, changed); why != nil {
			return "", "", pending.failFor(c, why).notSent()
		}
	}
}

// checkNotRemoved speaks of a server whose names are only remembered.
func (r *Registry) checkNotRemoved(server string) *Failure {
	if _, failure := r.Running(server); failure == nil || failure.Cause != fault.UnknownName {
		return nil
	}
	return Stopped(server, fault.New(fault.Request, fault.Removed, "the server has been removed")).notSent()
}

// awaitListing returns when something has changed, or a failure once a call that began at start must give up.
func (l *Lease) awaitListing(ctx context.Context, start time.Time, changed <-chan struct{}) *fault.Error {
	in := l.Instance
	var left time.Duration
	snapshot := in.await(ctx, changed, func(s *Snapshot) time.Duration {
		left = in.patience(s) - time.Since(start)
		switch {
		case s.Refusing():
			return stopWaiting
		case !s.awaitsTools():
			return in.announcementLasts(start)
		}
		return left
	})
	switch {
	case ctx.Err() != nil:
		return fault.New(fault.Request, fault.NotReady, "%w before the server listed its tools%s", ctx.Err(), snapshot.why())
	case left <= 0 && snapshot.awaitsTools() && !snapshot.Refusing():
		return fault.New(fault.Request, fault.NotReady, "the server has not listed its tools yet%s", snapshot.why())
	}
	return nil
}

// suppliers returns a lease that may yet list name, or else the best reason why none does.
func (r *Registry) suppliers(name string, c *Conversation, start time.Time) (pending *Lease, refusal *Failure) {
	refusal = &Failure{Cause: fault.UnknownTool, Err: errors.New("no server offers this tool")}
	for _, candidate := range r.Definitions() {
		if !catalog.CouldSupply(candidate.Name, name) {
			continue
		}
		l, failure := r.LeaseOf(candidate.Name, c)
		if failure != nil {
			refusal = failure
			continue
		}
		l.Instance.toolsUsed()
		switch snapshot := l.Instance.Snapshot(); {
		case snapshot.Refusing():
			refusal = l.failFor(c, snapshot.refusal())
		case snapshot.awaitsTools(), l.Instance.announcementLasts(start) > 0:
			return l, nil
		}
	}
	return nil, refusal
}
