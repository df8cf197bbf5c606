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
	"github.com/mcpkeep/mcpkeep/internal/dial"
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
	isSomebody bool
	// user, unless empty, is whose login and settings the instance has.
	user string
	// An instance that is one conversation's has either that conversation, or its key.
	conversation *Conversation
	key          string
}

// ownerOf returns whom the instance for a caller's calls serves.
func (d *Definition) ownerOf(c *Conversation) owner {
	c = cmp.Or(c, d.registry.unnamed)
	switch d.Entry().Instance {
	case config.PerUser:
		return owner{isSomebody: true, user: c.User}
	case config.PerConversation:
		return cmp.Or(c.Shares, c).asOwner()
	default:
		return owner{}
	}
}

func (c *Conversation) asOwner() owner {
	if c.Key != "" {
		return owner{isSomebody: true, user: c.User, key: c.Key}
	}
	return owner{isSomebody: true, user: c.User, conversation: c}
}

// leaseOf returns the caller's own lease, or else the main one. The caller holds the registry's mu.
func (d *Definition) leaseOf(c *Conversation) *Lease { return cmp.Or(d.personal[d.ownerOf(c)], d.Main) }

// isStandIn reports whether the lease only answers for the lists of callers who have no instance yet.
func (l *Lease) isStandIn() bool { return !l.owner.isSomebody && l.entry().Instance.IsPersonal() }

// addPersonal gives an owner an instance, which connects at its first call, or at once if the owner needs its lists.
// The caller holds the registry's mu.
func (d *Definition) addPersonal(o owner) (*Lease, *Failure) {
	if main := d.Main.Instance.Snapshot(); main.Refusing() && !d.mayDiffer(o) { // its probes find out for all
		return nil, d.Main.Fail(main.refusal())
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
	return d.startPersonal(o, name, &sessionState{}, nil), nil
}

// startPersonal takes the tools to offer until the instance has listed its own, or nil.
func (d *Definition) startPersonal(o owner, name string, state *sessionState, tools *listing.Listing) *Lease {
	l := d.newLease(o, name, state)
	d.personal[o] = l
	if tools != nil || d.needsOwnLists(o) && d.wantsLogin() {
		l.setTools(tools)
	}
	l.mayDiffer, l.dialsAtOnce = d.mayDiffer(o), tools == nil && d.needsOwnLists(o)
	l.use.lastEnd.Store(new(time.Now()))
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
	if !l.isInUse() {
		left -= time.Since(*l.use.lastEnd.Load())
	}
	if left > 0 {
		l.use.timer.Reset(left)
		return
	}
	l.end(fault.Idle)
}

func (l *Lease) isInUse() bool {
	return l.use.calls.Load() > 0 || len(l.state.snapshot().Subscriptions) > 0
}

// end retires a lease that has no successor. The caller holds the registry's mu.
func (l *Lease) end(cause string) {
	l.retire(cause)
	l.state.close()
}

// End stops a conversation's own instances, and refuses its calls from now on. It returns when they are gone.
func (r *Registry) End(ctx context.Context, c *Conversation) error {
	var leaving []*Lease
	r.mu.Lock()
	c.ended.Store(true)
	for _, d := range r.definitions {
		if l := d.personal[c.asOwner()]; l != nil {
			l.end(fault.ConversationEnded)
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

// A personalWorld is that of a caller's own instance. It starts dormant, and dials through its definition's
// breaker, unless it is a user's that is unlike the others.
type personalWorld struct {
	world
	lease *Lease
	// counted is set while its dials keep failing. They count once, so that one caller cannot shut out the others.
	counted bool
}

func (w *personalWorld) Cached(context.Context) *listing.Listing {
	if w.lease.dialsAtOnce {
		return nil
	}
	return notListedYet
}

func (w *personalWorld) Dial(ctx context.Context, d *Dial) (Live, *listing.Listing, *fault.Error) {
	l := w.lease
	ctx = dial.WithUser(ctx, l.owner.user)
	if l.mayDiffer {
		return w.world.Dial(ctx, d)
	}
	breaker := l.Definition.dials
	permit, allowed := breaker.Allow()
	if !allowed {
		// Only the code, since the text may quote another caller's instance.
		cause := *breaker.lastCause.Load()
		return nil, nil, fault.New(fault.Fatal, cause,
			"not started, since the server's last %d instances could not start (%s)", failuresToStop, cause)
	}
	live, tools, failure := w.world.Dial(ctx, d)
	wasGivenUp := errors.Is(context.Cause(ctx), context.Canceled)
	if !wasGivenUp && l.owner.user == "" {
		l.Definition.checkRecordAgainst(tools)
	}
	switch {
	case failure == nil:
		w.counted = false
		permit.Report(retry.Answered)
	case w.counted, failure.Class == fault.AuthFailed, wasGivenUp:
		permit.Report(retry.Inconclusive)
	default:
		w.counted = true
		breaker.lastCause.Store(&failure.Cause)
		permit.Report(retry.Failed)
	}
	return live, tools, failure
}
