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
	for start := time.Now(); ; {
		changed := s.observers.changed()
		pending, refusal := s.suppliers(name)
		if server, tool, known := s.catalog.Lookup(name); known {
			return server, tool, nil
		} else if pending == nil {
			return "", "", refusal
		}
		snapshot := pending.lease.Driver.Snapshot()
		left := time.Until(start.Add(pending.lease.Driver.Patience(snapshot)))
		if ctx.Err() != nil {
			return "", "", pending.errorOf(fault.New(fault.Request, fault.NotReady, "%w before the server listed its tools%s", ctx.Err(), snapshot.Why()))
		} else if left <= 0 {
			return "", "", pending.errorOf(fault.New(fault.Request, fault.NotReady, "the server has not listed its tools yet%s", snapshot.Why()))
		}
		timer := time.NewTimer(left)
		select {
		case <-changed:
		case <-timer.C:
		case <-ctx.Done():
		}
		timer.Stop()
	}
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
