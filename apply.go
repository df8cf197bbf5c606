package mcpkeep

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

// Apply makes cfg the whole set of servers. It starts new entries and leaves unchanged ones alone.
// A removed entry is stopped, and a changed one started again with its new settings, once its calls
// have finished (30 s at most); its tools stay listed, and new calls wait for it.
// A change only to an entry's tools, trust, max_timeout or roots applies at once, with no restart.
//
// Apply returns when the old connections are gone. If ctx ends first it returns an error, and the
// change still completes. As in [New], a bad entry is no error; it stops the server that it replaces.
func (s *Supervisor) Apply(ctx context.Context, cfg *config.Config) error {
	if cfg == nil {
		return errors.New("mcpkeep: Apply needs a config; an empty one removes every server")
	}
	for _, warning := range cfg.Warnings {
		s.logs.Logger.Warn("config", "warning", warning.Error())
	}
	return s.change(ctx, cfg, func(name string) bool {
		_, kept := cfg.Servers[name]
		return !kept
	})
}

// Add is Apply for one entry, and leaves the others alone. Adding the same entry again does nothing,
// even to a parked server. An invalid entry is an [*Error], and is not added. A later Apply removes
// the entry unless its config has it.
func (s *Supervisor) Add(ctx context.Context, name string, server config.Server) error {
	if problem := s.problemWith(name, server.WithDefaults()); problem != nil && !server.Disabled {
		return stoppedError(name, problem)
	}
	return s.change(ctx, &config.Config{Servers: map[string]config.Server{name: server}}, nil)
}

// Remove is Apply without one entry. An unknown name is an [*Error].
func (s *Supervisor) Remove(ctx context.Context, name string) error {
	if _, err := s.running(name); err != nil && err.Cause == fault.UnknownName {
		return err
	}
	return s.change(ctx, &config.Config{}, func(other string) bool { return other == name })
}

func (s *Supervisor) change(ctx context.Context, cfg *config.Config, removed func(name string) bool) error {
	s.changeMu.Lock()
	if s.isClosed() {
		s.changeMu.Unlock()
		return closedError("")
	}
	names := slices.Sorted(maps.Keys(cfg.Servers))
	s.catalog.Declare(names...)
	fresh := s.freshEntries(cfg, names)
	leaving := s.removeEntries(removed)
	for _, e := range fresh {
		if old := s.install(e); old != nil {
			leaving = append(leaving, old)
		}
	}
	s.changeMu.Unlock()
	s.observers.wake()
	return awaitGone(ctx, leaving)
}

// freshEntries returns an entry for each server that must be started, and updates the others in place.
func (s *Supervisor) freshEntries(cfg *config.Config, names []string) (fresh []*entry) {
	source := new(*cfg)
	for _, name := range names {
		server, old := cfg.Servers[name].WithDefaults(), s.entries[name]
		switch {
		case old == nil:
		case sameEntry(*old.config(), server):
			old.follow(source)
			continue
		case old.problem == nil && s.problemWith(name, server) == nil && sameConnection(*old.config(), server):
			old.follow(source)
			old.changePolicy(server)
			continue
		}
		fresh = append(fresh, s.newEntry(name, server, source))
	}
	return fresh
}

func (e *entry) follow(source *config.Config) {
	if source.Path != "" {
		e.source.Store(source)
	}
}

func sameEntry(a, b config.Server) bool {
	sameErr := fmt.Sprint(a.Err) == fmt.Sprint(b.Err)
	a.Err, b.Err = nil, nil
	a.Secrets, b.Secrets = slices.Sorted(slices.Values(a.Secrets)), slices.Sorted(slices.Values(b.Secrets))
	return sameErr && reflect.DeepEqual(a, b)
}

// sameConnection reports whether two entries differ only in policy, which the server need not know of.
func sameConnection(a, b config.Server) bool {
	a.Tools, a.Untrusted, a.AlwaysAsk, a.MaxTimeout = b.Tools, b.Untrusted, b.AlwaysAsk, b.MaxTimeout
	if a.Roots != nil && b.Roots != nil { // whether there are any is part of the handshake
		a.Roots = b.Roots
	}
	return sameEntry(a, b)
}

func (e *entry) changePolicy(server config.Server) {
	e.toolsMu.Lock()
	before := e.server.Swap(&server)
	e.publishTools()
	e.toolsMu.Unlock()
	e.lease.Driver.PolicyChanged()
	if !slices.Equal(before.Roots, server.Roots) {
		e.rootsChanged()
	}
}

func (s *Supervisor) removeEntries(removed func(name string) bool) (leaving []*entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, old := range s.entries {
		if removed != nil && removed(name) {
			s.retire(old, fault.Removed)
			old.standing.close()
			s.catalog.Remove(name)
			delete(s.entries, name)
			leaving = append(leaving, old)
		}
	}
	return leaving
}

// install puts e in the place of the entry of its name, if any, and returns that one.
func (s *Supervisor) install(e *entry) *entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.entries[e.name]
	s.entries[e.name] = e
	if old != nil {
		tools := s.retire(old, fault.Reconfigured)
		if e.problem != nil {
			tools = nil
		}
		e.Tools(tools) // under the new filters
	}
	if e.problem == nil {
		e.start(s.vacated[e.name])
	}
	return old
}

// retire takes an entry out of service, and returns the tools that it offered. The caller holds mu, so no
// call can begin on it any more.
func (s *Supervisor) retire(e *entry, cause string) *listing.Listing {
	e.toolsMu.Lock()
	close(e.retired)
	tools := e.offered
	e.toolsMu.Unlock()
	if e.lease == nil {
		e.release()
		close(e.gone)
		return tools
	}
	s.leaving[e] = struct{}{}
	wasLast := e.lease.Leave()
	if wasLast {
		s.vacated[e.name] = e.gone
	}
	if wasLast && !s.isClosed() {
		e.lease.Driver.Drain(cause)
	}
	go s.seeOff(e, cause)
	return tools
}

// seeOff stops a retired entry's server once its calls have finished, unless others still use it.
func (s *Supervisor) seeOff(e *entry, cause string) {
	s.awaitCalls(e)
	e.awaitCancellations()
	if stopped := e.lease.Release(cause); stopped {
		<-e.lease.Driver.Done()
		e.stopErr = e.lease.Driver.Err()
	}
	e.release()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.leaving, e)
	if s.vacated[e.name] == e.gone {
		delete(s.vacated, e.name)
	}
	close(e.gone)
}

// awaitCalls waits for the entry's calls, but not past Close.
func (s *Supervisor) awaitCalls(e *entry) {
	if s.isClosed() {
		return
	}
	ctx, finished := context.WithTimeout(s.life, s.shared.Waits.Drain)
	go func() {
		defer finished()
		e.calls.Wait()
	}()
	<-ctx.Done()
}

func awaitGone(ctx context.Context, entries []*entry) error {
	var errs []error
	for _, e := range entries {
		select {
		case <-e.gone:
		case <-ctx.Done():
		}
		if !timing.IsClosed(e.gone) {
			errs = append(errs, fmt.Errorf("server %q has not stopped yet: %w", e.name, ctx.Err()))
		} else if e.stopErr != nil {
			errs = append(errs, fmt.Errorf("server %q: %w", e.name, e.stopErr))
		}
	}
	return errors.Join(errs...)
}
