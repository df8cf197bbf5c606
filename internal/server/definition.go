package server

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/dial"
)

// A Definition is one server as one supervisor has it configured. A change of policy is made in place, and
// any other makes a new definition. Its plain fields are set before anyone else can see it.
type Definition struct {
	Name  string
	Since time.Time
	// It has either a main lease, or a problem: it is disabled or invalid. The main instance serves every
	// caller of a shared entry. For any other entry it serves nobody, and only answers for the lists.
	Main    *Lease
	Problem *fault.Error

	// id tells this definition from earlier ones of the same name.
	id       uint64
	registry *Registry
	entry    atomic.Pointer[config.Server] // with defaults
	source   atomic.Pointer[config.Config]
	logger   *slog.Logger
	// state is the main lease's session state, which passes from one definition to the next.
	state *sessionState
	// earlier is what was known of the server under the definition that this one has replaced.
	earlier dial.Info

	// personal holds the leases that are callers' own, and dials is the breaker that all their dials pass.
	personal map[owner]*Lease
	dials    *sharedBreaker
}

var lastDefinitionID atomic.Uint64

// newDefinition takes over what the host has set up with the server of that name. The caller holds changeMu.
func (r *Registry) newDefinition(name string, entry config.Server, source *config.Config) *Definition {
	d := &Definition{
		Name: name, Since: time.Now(), Problem: r.ProblemWith(name, entry),
		id: lastDefinitionID.Add(1), registry: r, logger: r.Logger.With("server", name), state: &sessionState{},
	}
	d.entry.Store(&entry)
	d.source.Store(source)
	if old := r.definitions[name]; old != nil {
		d.state = old.state
	}
	switch {
	case d.Problem == nil:
		d.Main = d.newLease(owner{}, "", d.state)
	case !entry.Disabled:
		d.logger.Warn("server not started", "error", d.Problem)
	}
	if entry.Instance.IsPersonal() {
		d.personal, d.dials = map[owner]*Lease{}, newSharedBreaker(entry.Retry.ProbeDelay)
	}
	return d
}

// Entry returns the settings, which must not be changed.
func (d *Definition) Entry() *config.Server { return d.entry.Load() }

// Warnings returns all the warnings of the config that the entry came from, whichever entry they are about.
func (d *Definition) Warnings() []config.Problem { return d.source.Load().Warnings }

// current returns the entry as its source has it now, and whether it is still enabled there.
func (d *Definition) current() (config.Server, bool) {
	return d.source.Load().Refresh(d.Name, *d.Entry())
}

// Leases returns the main one, if there is one, and then the callers' own by name.
func (d *Definition) Leases() []*Lease {
	d.registry.mu.RLock()
	defer d.registry.mu.RUnlock()
	return d.leasesLocked()
}

func (d *Definition) leasesLocked() []*Lease {
	if d.Main == nil {
		return nil
	}
	byName := func(a, b *Lease) int { return cmp.Compare(a.Name, b.Name) }
	return append([]*Lease{d.Main}, slices.SortedFunc(maps.Values(d.personal), byName)...)
}

// ProblemWith says why an entry with its defaults filled in cannot be started, if it cannot.
func (r *Registry) ProblemWith(name string, entry config.Server) *fault.Error {
	err := entry.Validate()
	switch {
	case entry.Disabled:
		return fault.New(fault.Fatal, fault.Disabled, "the server is disabled")
	case strings.TrimSpace(name) == "":
		err = errors.New("a server needs a name")
	case err == nil && entry.Transport == config.Custom && r.Dial.Transport == nil:
		err = errors.New("a custom transport needs Options.Transport")
	case err == nil:
		return nil
	}
	text := redact.New(entry.Secrets...).Text(err.Error())
	return &fault.Error{Class: fault.Fatal, Cause: fault.InvalidConfig, Err: invalid{err, text}}
}

// invalid keeps a config's problems within reach of errors.As.
type invalid struct {
	error
	text string
}

func (i invalid) Error() string { return i.text }
func (i invalid) Unwrap() error { return i.error }
