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
)

// Apply makes cfg the whole set of servers. It starts new entries and leaves unchanged ones alone.
// A removed entry is stopped, and a changed one started again with its new settings, once its calls
// have finished (30 s at most); its tools stay listed, and new calls wait for it.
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
	source := new(*cfg)
	var fresh, leaving []*entry
	for _, name := range names {
		if server, old := cfg.Servers[name].WithDefaults(), s.entries[name]; old == nil || !sameEntry(old.server, server) {
			e := s.newEntry(name, server)
			e.source.Store(source)
			fresh = append(fresh, e)
		} else if cfg.Path != "" {
			old.source.Store(source)
		}
	}
	s.mu.Lock()
	for name, old := range s.entries {
		if removed != nil && removed(name) {
			leaving = append(leaving, s.retire(old, fault.Removed))
			s.catalog.Remove(name)
			delete(s.entries, name)
		}
	}
	s.mu.Unlock()
	for _, e := range fresh {
		if old := s.install(e); old != nil {
			leaving = append(leaving, old)
		}
	}
	s.changeMu.Unlock()
	s.observers.wake()
	return awaitGone(ctx, leaving)
}

func sameEntry(a, b config.Server) bool {
	sameErr := fmt.Sprint(a.Err) == fmt.Sprint(b.Err)
	a.Err, b.Err = nil, nil
	a.Secrets, b.Secrets = slices.Sorted(slices.Values(a.Secrets)), slices.Sorted(slices.Values(b.Secrets))
	return sameErr && reflect.DeepEqual(a, b)
}

// install puts e in the place of the entry of its name, if any, and returns that one.
func (s *Supervisor) install(e *entry) *entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.entries[e.name]
	if s.entries[e.name] = e; old != nil {
		if s.retire(old, fault.Reconfigured); e.problem == nil {
			e.offered = old.offered
		}
		e.Tools(e.offered) // under the new filters
	}
	if e.problem == nil {
		e.start(s.vacated[e.name])
	}
	return old
}

// retire takes an entry out of service. The caller holds mu, so no call can begin on it any more.
func (s *Supervisor) retire(e *entry, cause string) *entry {
	e.toolsMu.Lock()
	close(e.retired)
	e.toolsMu.Unlock()
	if e.lease == nil {
		close(e.gone)
		return e
	}
	if s.leaving[e] = (struct{}{}); e.lease.Leave() {
		s.vacated[e.name] = e.gone
	}
	go func() {
		s.drain(e)
		if e.lease.Release(cause) {
			<-e.lease.Driver.Done()
			e.stopErr = e.lease.Driver.Err()
		}
		e.release()
		s.mu.Lock()
		defer s.mu.Unlock()
		if delete(s.leaving, e); s.vacated[e.name] == e.gone {
			delete(s.vacated, e.name)
		}
		close(e.gone)
	}()
	return e
}

// drain waits for the entry's calls, but not past Close.
func (s *Supervisor) drain(e *entry) {
	if s.isClosed() {
		return
	}
	ctx, finished := context.WithTimeout(context.Background(), s.shared.Waits.Drain)
	go func() {
		defer finished()
		e.calls.Wait()
	}()
	select {
	case <-ctx.Done():
	case <-s.closing:
	}
}

func awaitGone(ctx context.Context, entries []*entry) error {
	var errs []error
	for _, e := range entries {
		select {
		case <-e.gone:
		case <-ctx.Done():
		}
		if !isClosed(e.gone) {
			errs = append(errs, fmt.Errorf("server %q has not stopped yet: %w", e.name, ctx.Err()))
		} else if e.stopErr != nil {
			errs = append(errs, fmt.Errorf("server %q: %w", e.name, e.stopErr))
		}
	}
	return errors.Join(errs...)
}
