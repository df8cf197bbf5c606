package server

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/dial"
)

// Apply starts or changes the entries of cfg, and removes the servers that removed holds for. It returns when
// the old instances are gone, or ctx ends. removed may be nil.
func (r *Registry) Apply(ctx context.Context, cfg *config.Config, removed func(name string) bool) error {
	r.changeMu.Lock()
	if r.IsClosed() {
		r.changeMu.Unlock()
		return Closed("")
	}
	names := slices.Sorted(maps.Keys(cfg.Servers))
	r.Catalog.DeclareFrom(cfg)
	fresh := r.freshDefinitions(cfg, names)
	leaving := r.remove(removed)
	for _, d := range fresh {
		leaving = append(leaving, r.install(d)...)
	}
	r.changeMu.Unlock()
	return awaitGone(ctx, leaving)
}

// freshDefinitions returns a new definition for each server that must be started, and updates the others in place.
func (r *Registry) freshDefinitions(cfg *config.Config, names []string) (fresh []*Definition) {
	source := new(*cfg)
	for _, name := range names {
		entry, old := cfg.Servers[name].WithDefaults(), r.definitions[name]
		switch {
		case old == nil:
		case sameEntry(*old.Entry(), entry):
			old.follow(source)
			continue
		case old.Problem == nil && r.ProblemWith(name, entry) == nil && sameConnection(*old.Entry(), entry):
			old.follow(source)
			old.changePolicy(entry)
			continue
		}
		fresh = append(fresh, r.newDefinition(name, entry, source))
	}
	return fresh
}

func (d *Definition) follow(source *config.Config) {
	if source.Path != "" {
		d.source.Store(source)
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
	a.Tools, a.Untrusted, a.AlwaysAsk = b.Tools, b.Untrusted, b.AlwaysAsk
	a.MaxTimeout, a.MaxInstances = b.MaxTimeout, b.MaxInstances
	if a.Roots != nil && b.Roots != nil { // whether there are any is part of the handshake
		a.Roots = b.Roots
	}
	return sameEntry(a, b)
}

func (d *Definition) changePolicy(entry config.Server) {
	before := d.entry.Swap(&entry)
	for _, l := range d.Leases() {
		l.toolsMu.Lock()
		if l.tools != nil {
			l.publishTools()
		}
		l.toolsMu.Unlock()
		l.Instance.policyChanged()
		if !slices.Equal(before.Roots, entry.Roots) {
			l.rootsChanged()
		}
	}
}

func (r *Registry) remove(removed func(name string) bool) (leaving []*Lease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, old := range r.definitions {
		if removed != nil && removed(name) {
			leaving = append(leaving, old.retire(fault.Removed)...)
			old.state.close()
			r.Catalog.Remove(name)
			delete(r.definitions, name)
		}
	}
	return leaving
}

// retire ends every lease, and what the callers have set up with their own instances.
// The caller holds the registry's mu.
func (d *Definition) retire(cause string) []*Lease {
	leases := d.leasesLocked()
	for _, l := range leases {
		l.retire(cause)
		if l.owner.isSomebody {
			l.state.close()
		}
	}
	return leases
}

// install puts d in the place of the definition of its name, if any, and returns that one's leases.
// The tools stay listed, and each caller keeps what they have set up, unless the instances now serve others.
func (r *Registry) install(d *Definition) (leaving []*Lease) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.definitions[d.Name]
	r.definitions[d.Name] = d
	if old != nil {
		leaving = old.leasesLocked()
	}
	for _, l := range leaving {
		l.retire(fault.Reconfigured)
		switch {
		case d.Problem == nil && !l.owner.isSomebody:
			d.earlier = l.Description()
			d.Main.setTools(l.lastTools()) // under the new filters
		case !l.owner.isSomebody:
			r.Catalog.Set(l.Key(), d.Entry(), nil, d.logger)
		case d.Problem == nil && d.Entry().Instance == old.Entry().Instance:
			d.startPersonal(l.owner, l.Name, l.state, l.usersTools()).use.lastEnd.Store(l.use.lastEnd.Load())
		default:
			l.state.close()
		}
	}
	if d.Problem == nil {
		d.Main.start()
	}
	return leaving
}

func (l *Lease) lastTools() *listing.Listing {
	l.toolsMu.Lock()
	defer l.toolsMu.Unlock()
	return l.tools
}

// Description returns what the server has said of itself. While an edit restarts it, that stays as long as its tools do.
func (l *Lease) Description() dial.Info {
	info := l.Connector.Info()
	if info.ServerInfo == nil && l.lastTools() != nil {
		return l.Definition.earlier
	}
	return info
}

// usersTools is lastTools for a user, to whom the main instance may have nothing to offer. It is nil for anybody else.
func (l *Lease) usersTools() *listing.Listing {
	if l.owner.user == "" {
		return nil
	}
	return l.lastTools()
}
