package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/dial"
	"github.com/mcpkeep/mcpkeep/internal/lifecycle"
)

// Config is what the servers of one supervisor have in common.
type Config struct {
	Dial    *dial.Shared
	Catalog *catalog.Catalog
	Host    Host
	// Pool is nil unless instances are shared with other registries.
	Pool *Pool
	// Logger must not block.
	Logger *slog.Logger
}

// Registry holds the servers of one supervisor. It is safe for concurrent use.
type Registry struct {
	Config
	table *lifecycle.Table
	// unnamed is the conversation of the calls that name none.
	unnamed *Conversation
	// tellNotice runs a call's progress or log function, and survives its panic.
	tellNotice func(n notice, missed int)

	// life ends at Close.
	life context.Context
	end  context.CancelFunc

	// changeMu makes changes to the definitions take turns, and is taken before mu. Either is enough to read
	// definitions. mu alone guards the rest, and the definitions' leases. Calls need only mu.
	changeMu    sync.Mutex
	mu          sync.RWMutex
	definitions map[string]*Definition
	leaving     map[*Lease]struct{}
	// vacated holds the end of each instance that a successor must wait for.
	vacated map[place]<-chan struct{}
	// draining is set once no new call may begin, and hasStarted once every first dial has ended.
	draining   bool
	hasStarted atomic.Bool
}

// A place is a server and an owner. A new instance starts only once the previous one in its place is gone.
type place struct {
	server string
	owner  owner
}

// NewRegistry returns a registry with no servers. The caller must Close it.
func NewRegistry(cfg Config) *Registry {
	r := &Registry{
		Config: cfg, table: lifecycle.NewTable(), unnamed: NewConversation(Identity{Name: "default"}),
		definitions: map[string]*Definition{}, leaving: map[*Lease]struct{}{}, vacated: map[place]<-chan struct{}{},
	}
	r.life, r.end = context.WithCancel(context.Background())
	r.tellNotice = pump.Guarded(func(n notice, _ int) { n.tell() }, r.LogPanic("a call's progress or log function"))
	return r
}

// Close stops every server, and returns when they are gone or ctx ends. allHeard reports whether the host's
// functions have been given every notification.
func (r *Registry) Close(ctx context.Context) (allHeard bool, _ error) {
	leaving := r.retireAll()
	err := errors.Join(awaitGone(ctx, leaving), r.Catalog.Close(ctx))
	for _, l := range leaving {
		if l.notifications != nil && !l.notifications.Flush(ctx.Done()) {
			return false, err
		}
	}
	return true, err
}

// retireAll returns every lease that has yet to go.
func (r *Registry) retireAll() []*Lease {
	r.changeMu.Lock()
	defer r.changeMu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.IsClosed() {
		r.end()
		for _, d := range r.definitions {
			d.retire(fault.Closed)
			d.state.close()
			r.Catalog.Set(catalog.Key{Server: d.Name}, d.Entry(), nil, d.logger)
		}
	}
	return slices.Collect(maps.Keys(r.leaving))
}

// IsClosed reports whether Close has been called.
func (r *Registry) IsClosed() bool { return timing.IsClosed(r.life.Done()) }

// Definitions returns every definition, sorted by name.
func (r *Registry) Definitions() []*Definition {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.SortedFunc(maps.Values(r.definitions), func(a, b *Definition) int { return cmp.Compare(a.Name, b.Name) })
}

// Running returns the definition of a server that has a main lease.
func (r *Registry) Running(name string) (*Definition, *Failure) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.definitionLocked(name)
}

// runningLocked is Running for a caller who has new work for the server.
func (r *Registry) runningLocked(name string) (*Definition, *Failure) {
	if r.draining && !r.IsClosed() {
		return nil, shuttingDown(name)
	}
	return r.definitionLocked(name)
}

func (r *Registry) definitionLocked(name string) (*Definition, *Failure) {
	switch d := r.definitions[name]; {
	case r.IsClosed():
		return nil, Closed(name)
	case d == nil:
		return nil, Unknown(name)
	case d.Problem != nil:
		return nil, Stopped(name, d.Problem)
	default:
		return d, nil
	}
}

// Find returns the main lease of the server of that name, or else the lease with that label, or nil.
func (r *Registry) Find(label string) *Lease {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if d := r.definitions[label]; d != nil {
		return d.Main
	}
	for _, d := range r.definitions {
		for _, l := range d.personal {
			if Label(d.Name, l.Name) == label {
				return l
			}
		}
	}
	return nil
}

// Label names an instance among those of all servers.
func Label(server, instance string) string {
	if instance == "" {
		return server
	}
	return server + "@" + instance
}

// LeaseOf returns the lease that tells a caller about a server: the caller's own, or else the main one.
// Where that cannot answer for the caller, it starts the caller's own. c may be nil, as everywhere.
func (r *Registry) LeaseOf(server string, c *Conversation) (*Lease, *Failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	d, failure := r.definitionLocked(server)
	if failure != nil {
		return nil, failure
	}
	switch l := d.leaseOf(c); {
	case !l.cannotAnswerFor(c):
		return l, nil
	case r.draining:
		return nil, shuttingDown(server)
	case c.hasEnded():
		return nil, Stopped(server, fault.New(fault.Request, fault.ConversationEnded, "the conversation has ended"))
	}
	return d.addPersonal(d.ownerOf(c))
}

// LeasesOf returns the caller's own lease, or else the main one, of every server that has one, in no order.
func (r *Registry) LeasesOf(c *Conversation) []*Lease {
	r.mu.RLock()
	defer r.mu.RUnlock()
	leases := make([]*Lease, 0, len(r.definitions))
	for _, d := range r.definitions {
		if d.Problem == nil {
			leases = append(leases, d.leaseOf(c))
		}
	}
	return leases
}

// Tools returns the tools that a caller is offered. A list that has outlived its ttlMs is fetched again, in the background.
func (r *Registry) Tools(c *Conversation) []catalog.Item {
	own, leases := map[string]string{}, r.LeasesOf(c)
	for _, l := range leases {
		l.Instance.toolsUsed()
		if l.Name != "" {
			own[l.Definition.Name] = l.Name
		}
	}
	return withoutAnothers(r.Catalog.Items(own), leases, c)
}
