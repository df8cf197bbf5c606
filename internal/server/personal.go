package server

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/retry"
)

// This file starts, bounds and ends the instances that are callers' own.

const (
	// personalIdle is how long such an instance may go without a call, unless the entry has its own idle limit.
	personalIdle = 30 * time.Minute
	// failuresToStop is how many of them must fail to start, in a row, before no more are tried for a while.
	failuresToStop = 3
)

// An owner is whom an instance serves. The zero value is everybody.
type owner struct {
	isSomebody   bool
	user         string
	conversation *Conversation
}

// ownerOf returns whom the instance for a caller's calls serves.
func (d *Definition) ownerOf(c *Conversation) owner {
	c = cmp.Or(c, d.registry.unnamed)
	switch d.Entry().Instance {
	case config.PerUser:
		return owner{isSomebody: true, user: c.User}
	case config.PerConversation:
		return owner{isSomebody: true, conversation: cmp.Or(c.Shares, c)}
	default:
		return owner{}
	}
}

// leaseOf returns the caller's own lease, or else the main one. The caller holds the registry's mu.
func (d *Definition) leaseOf(c *Conversation) *Lease { return cmp.Or(d.personal[d.ownerOf(c)], d.Main) }

// isStandIn reports whether the lease only answers for the lists of callers who have no instance yet.
func (l *Lease) isStandIn() bool { return !l.owner.isSomebody && l.entry().Instance.IsPersonal() }

// addPersonal gives an owner an instance, which connects at its first call. The caller holds the registry's mu.
func (d *Definition) addPersonal(o owner) (*Lease, *Failure) {
	if main := d.Main.Instance.Snapshot(); main.Refusing() { // its probes find out for all when the server is back
		return nil, d.Main.Fail(main.Refusal())
	}
	if limit := d.Entry().MaxInstances; len(d.personal) >= limit {
		return nil, d.Main.Fail(fault.New(fault.Request, fault.TooManyInstances,
			"the limit of %d instances are in use by other callers (max_instances); "+
				"one is freed when its conversation ends, or after %s without a call", limit, d.idleLimit()))
	}
	name := instanceName(cmp.Or(o.user, "user"))
	if o.conversation != nil {
		name = o.conversation.ID
	}
	return d.startPersonal(o, name, &sessionState{}), nil
}

func (d *Definition) startPersonal(o owner, name string, state *sessionState) *Lease {
	l := d.newLease(o, name, state)
	d.personal[o] = l
	l.start()
	l.use.timer = time.AfterFunc(d.idleLimit(), l.endIfIdle)
	return l
}

func (d *Definition) idleLimit() time.Duration { return cmp.Or(d.Entry().IdleTimeout, personalIdle) }

// usage is what tells whether a personal lease is idle. The registry's mu guards the timer.
type usage struct {
	calls   atomic.Int32
	lastEnd atomic.Pointer[time.Time]
	timer   *time.Timer
}

func (u *usage) stopTimer() { u.timer.Stop() }

// beginCall needs the registry's mu, for reading at least.
func (l *Lease) beginCall() {
	l.calls.Add(1)
	l.use.calls.Add(1)
}

func (l *Lease) endCall() {
	if l.owner.isSomebody {
		l.use.lastEnd.Store(new(time.Now()))
	}
	l.use.calls.Add(-1)
	l.calls.Done()
}

// endIfIdle raises stop, whatever state the instance is in, so that one which is parked is not probed for ever.
func (l *Lease) endIfIdle() {
	r, left := l.registry(), l.Definition.idleLimit()
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.isRetired() {
		return
	}
	if isInUse := l.use.calls.Load() > 0 || len(l.state.snapshot().Subscriptions) > 0; !isInUse {
		left -= time.Since(*cmp.Or(l.use.lastEnd.Load(), &l.Definition.Since))
	}
	if left > 0 {
		l.use.timer.Reset(left)
		return
	}
	l.retire(fault.Idle)
	l.state.close()
}

// End stops a conversation's own instances, and refuses its calls from now on. It returns when they are gone.
func (r *Registry) End(ctx context.Context, c *Conversation) error {
	var leaving []*Lease
	r.mu.Lock()
	c.ended.Store(true)
	for _, d := range r.definitions {
		if l := d.personal[owner{isSomebody: true, conversation: c}]; l != nil {
			l.retire(fault.ConversationEnded)
			l.state.close()
			leaving = append(leaving, l)
		}
	}
	r.mu.Unlock()
	return awaitGone(ctx, leaving)
}

// A sharedBreaker keeps a server that cannot start from being tried afresh for each new caller.
type sharedBreaker struct {
	*retry.Breaker
	lastCause atomic.Pointer[string]
}

func newSharedBreaker(cooldown time.Duration) *sharedBreaker {
	return &sharedBreaker{Breaker: retry.NewBreaker(failuresToStop, cooldown)}
}

// notListedYet stands for the tools of an instance that has yet to connect. Its caller sees the main list.
var notListedYet = &listing.Listing{Cached: true}

// A personalWorld is that of an instance which starts dormant, and dials through its definition's breaker.
type personalWorld struct {
	world
	breaker *sharedBreaker
	// counted is set while its dials keep failing. They count once, so that one caller cannot shut out the others.
	counted bool
}

func (*personalWorld) Cached(context.Context) *listing.Listing { return notListedYet }

func (w *personalWorld) Dial(ctx context.Context, d *Dial) (Live, *listing.Listing, *fault.Error) {
	permit, allowed := w.breaker.Allow()
	if !allowed {
		// Only the code, since the text may quote another caller's instance.
		cause := *w.breaker.lastCause.Load()
		return nil, nil, fault.New(fault.Fatal, cause,
			"not started, since the server's last %d instances could not start (%s)", failuresToStop, cause)
	}
	live, tools, failure := w.world.Dial(ctx, d)
	switch {
	case failure == nil:
		w.counted = false
		permit.Report(retry.Answered)
	case w.counted, failure.Class == fault.AuthFailed, errors.Is(context.Cause(ctx), context.Canceled):
		permit.Report(retry.Inconclusive)
	default:
		w.counted = true
		w.breaker.lastCause.Store(&failure.Cause)
		permit.Report(retry.Failed)
	}
	return live, tools, failure
}
