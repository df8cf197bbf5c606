package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/dial"
)

// A Lease is a definition's hold on one instance. Its plain fields are set before anyone else can see it.
type Lease struct {
	Definition *Definition
	// Name is the instance's, and is empty in the main lease.
	Name      string
	Instance  *Instance
	Connector *dial.Connector

	owner            owner
	logger           *slog.Logger
	poolKey          string
	host             *inbound.Host
	state            *sessionState
	notifications    *pump.Pump[Notification] // nil if the host hears none
	rootsUnannounced atomic.Bool
	use              usage
	// mayDiffer is what Definition.mayDiffer said when the lease began. dialsAtOnce is set if the owner waits for its lists.
	mayDiffer, dialsAtOnce bool

	// A lease ends in three steps: it is retired, and takes no new calls; it is released, which ends those
	// that are left; and it is gone.
	calls    sync.WaitGroup
	retired  chan struct{}
	released context.Context
	release  context.CancelFunc
	gone     chan struct{}
	stopErr  error // set before gone closes

	// toolsMu keeps a retired lease from overwriting its successor's tools.
	toolsMu sync.Mutex
	tools   *listing.Listing
}

func (d *Definition) newLease(o owner, name string, state *sessionState) *Lease {
	l := &Lease{
		Definition: d, Name: name, owner: o, logger: d.logger, state: state,
		retired: make(chan struct{}), gone: make(chan struct{}),
	}
	if name != "" {
		l.logger = d.logger.With("instance", name)
	}
	l.released, l.release = context.WithCancel(context.Background())
	l.host, l.notifications = l.newHost(), l.newNotifications()
	l.poolKey = l.keyInPool()
	return l
}

func (l *Lease) registry() *Registry   { return l.Definition.registry }
func (l *Lease) entry() *config.Server { return l.Definition.Entry() }
func (l *Lease) waits() *timing.Waits  { return l.registry().Dial.Waits }
func (l *Lease) isRetired() bool       { return timing.IsClosed(l.retired) }
func (l *Lease) place() place          { return place{l.Definition.Name, l.owner} }

// Key names the lease's tools in the catalog.
func (l *Lease) Key() catalog.Key { return catalog.Key{Server: l.Definition.Name, Instance: l.Name} }

// start joins an instance in the pool, or else starts one. The caller holds the registry's mu.
func (l *Lease) start() {
	r := l.registry()
	pool := r.Pool
	if l.poolKey == "" {
		pool = &Pool{}
	}
	if joined := pool.acquire(l, r.vacated[l.place()]); joined {
		l.bringSubscriptions()
	}
}

// newInstance returns an instance whose first lease is l.
func (l *Lease) newInstance() *Instance {
	d, r := l.Definition, l.registry()
	entry, current := *l.entry(), d.current
	var in *Instance
	switch {
	case l.poolKey != "": // one lease's file must not redirect the others
		current = func() (config.Server, bool) { return entry, in.isEnabledByAny() }
	case l.owner.isSomebody:
		entry.Lazy, entry.IdleTimeout = false, 0 // its list is nobody else's, and the lease has the idle limit
	}
	connector := dial.New(r.Dial, d.Name, entry, current, l.logger)
	connector.Owner = dial.Owner{
		Config: d.source.Load, Pooled: l.poolKey != "", Personal: l.owner.isSomebody, User: l.owner.user,
	}
	connector.Inbound.Hosts = func() []*inbound.Host { return *in.hosts.Load() }
	if r.Host.SetUp != nil {
		connector.SetUp = l.setUp
	}
	outside := world{connector, connector.NewRecorder()}
	cfg := InstanceConfig{Server: entry, Table: r.table, Waits: l.waits(), World: outside, Logger: l.logger}
	switch {
	case l.owner.isSomebody:
		cfg.World = &personalWorld{world: outside, lease: l}
	case entry.Lazy && outside.recorder != nil:
		cfg.Records = outside.recorder
	default:
		cfg.DialsAtOnce = true
	}
	if c := l.owner.conversation; c != nil {
		connector.Owner.Client = c.Client
		if c.Relay != nil && rawjson.IsSet(rawjson.Get(c.Relay.Capabilities, "roots")) {
			connector.Inbound.ExpectRoots() // the call that starts the instance would overtake them
		}
	}
	in = NewInstance(cfg)
	in.connector = connector
	return in
}

// setTools is given the list to offer, or nil when it is withdrawn. It does not block.
func (l *Lease) setTools(tools *listing.Listing) {
	if tools == notListedYet {
		return
	}
	l.toolsMu.Lock()
	defer l.toolsMu.Unlock()
	l.tools = tools
	l.publishTools()
}

// publishTools offers the latest list under the entry's filters. The caller holds toolsMu.
func (l *Lease) publishTools() {
	if !l.isRetired() {
		l.registry().Catalog.Set(l.Key(), l.entry(), l.tools, l.logger)
	}
}

// stepped is told of each step by the instance's loop, and does not block.
func (l *Lease) stepped(r Record) {
	l.announceRoots()
	l.endSoonIfTurnedAway()
	l.registry().Host.OnStep(l, r)
}

// retire takes the lease out of service. The caller holds the registry's mu, so no call can begin on it any more.
func (l *Lease) retire(cause string) {
	r := l.registry()
	l.toolsMu.Lock()
	close(l.retired)
	l.toolsMu.Unlock()
	if l.owner.isSomebody {
		l.use.stopTimer()
		delete(l.Definition.personal, l.owner)
		r.Catalog.Drop(l.Key())
	}
	r.leaving[l] = struct{}{}
	waitsForCalls := cause != fault.Closed && cause != fault.ConversationEnded
	if wasLast := l.Instance.pool.leave(l); wasLast {
		r.vacated[l.place()] = l.gone
		if waitsForCalls {
			l.Instance.drain(cause)
		}
	}
	go l.seeOff(cause, waitsForCalls)
}

// seeOff stops a retired lease's instance, unless others still use it.
func (l *Lease) seeOff(cause string, waitsForCalls bool) {
	r := l.registry()
	if waitsForCalls {
		l.awaitCalls()
	}
	l.awaitCancellations()
	if stopped := l.Instance.pool.release(l, cause); stopped {
		<-l.Instance.Done()
		l.stopErr = l.Instance.err()
	}
	l.release()
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.leaving, l)
	if r.vacated[l.place()] == l.gone {
		delete(r.vacated, l.place())
	}
	close(l.gone)
}

// awaitCalls waits for the lease's calls, but not past Close.
func (l *Lease) awaitCalls() {
	ctx, finished := context.WithTimeout(l.registry().life, l.waits().Drain)
	go func() {
		defer finished()
		l.calls.Wait()
	}()
	<-ctx.Done()
}

func awaitGone(ctx context.Context, leases []*Lease) error {
	var errs []error
	for _, l := range leases {
		select {
		case <-l.gone:
		case <-ctx.Done():
		}
		label := Label(l.Definition.Name, l.Name)
		if !timing.IsClosed(l.gone) {
			errs = append(errs, fmt.Errorf("server %q has not stopped yet: %w", label, ctx.Err()))
		} else if l.stopErr != nil {
			errs = append(errs, fmt.Errorf("server %q: %w", label, l.stopErr))
		}
	}
	return errors.Join(errs...)
}
