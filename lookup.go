package mcpkeep

import (
	"context"
	"errors"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
)

// awaitName waits for the first dials that could still supply a name.
func (s *Supervisor) awaitName(ctx context.Context, name string) (server, tool string, _ *Error) {
	start := time.Now()
	for {
		changed := s.observers.changed() // first, so that no change after the look is missed
		pending, refusal := s.suppliers(name)
		if server, tool, known := s.catalog.Lookup(name); known {
			return server, tool, nil
		}
		if pending == nil {
			return "", "", refusal
		}
		if err := pending.awaitListing(ctx, start, changed); err != nil {
			return "", "", err
		}
	}
}

// awaitListing returns when something has changed, or an error once a call that began at start must give up.
func (e *entry) awaitListing(ctx context.Context, start time.Time, changed <-chan struct{}) *Error {
	snapshot := e.lease.Driver.Snapshot()
	left := e.lease.Driver.Patience(snapshot) - time.Since(start)
	switch {
	case ctx.Err() != nil:
		return e.errorOf(fault.New(fault.Request, fault.NotReady,
			"%w before the server listed its tools%s", ctx.Err(), snapshot.Why()))
	case left <= 0:
		return e.errorOf(fault.New(fault.Request, fault.NotReady,
			"the server has not listed its tools yet%s", snapshot.Why()))
	}
	timer := time.NewTimer(left)
	defer timer.Stop()
	select {
	case <-changed:
	case <-timer.C:
	case <-ctx.Done():
	}
	return nil
}

// suppliers returns a server that may yet list name, or else the best reason why none does.
func (s *Supervisor) suppliers(name string) (pending *entry, refusal *Error) {
	refusal = &Error{Cause: fault.UnknownTool, Err: errors.New("no server offers this tool")}
	for _, candidate := range s.sortedEntries() {
		if !catalog.CouldSupply(candidate.name, name) {
			continue
		}
		e, err := s.running(candidate.name)
		if err != nil {
			refusal = err
			continue
		}
		switch snapshot := e.lease.Driver.Snapshot(); {
		case snapshot.Listing != nil:
		case snapshot.Refusing():
			refusal = e.errorOf(snapshot.Refusal())
		default:
			return e, nil
		}
	}
	return nil, refusal
}
