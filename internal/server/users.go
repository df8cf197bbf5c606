package server

import (
	"context"
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/states"
)

// This file says when a user's instance is unlike the main one, and what becomes of one that has no login.

// mayDiffer reports whether an owner's instance may connect with other credentials or settings than the main
// one. If so, its failures say nothing of anybody else's instance, and theirs say nothing of it.
func (d *Definition) mayDiffer(o owner) bool {
	if o.user == "" {
		return false
	}
	r, entry := d.registry, d.Entry()
	isUpToTheHost := r.Dial.Resolve != nil || r.Host.SetUp != nil || entry.Transport == config.Custom
	return isUpToTheHost || entry.IdentityHeader.FromProfile || d.wantsLogin()
}

// wantsLogin reports whether the server is known to ask who calls.
func (d *Definition) wantsLogin() bool {
	if d.Entry().OAuth != nil {
		return true
	}
	main := d.Main
	return main.Instance != nil && (main.Connector.WantsLogin() || isTurnedAway(main.Instance.Snapshot()))
}

// needsOwnLists reports whether the main instance cannot answer for an owner's lists.
func (d *Definition) needsOwnLists(o owner) bool {
	if o.user == "" {
		return false
	}
	mainIsDown := d.Main.Instance != nil && d.Main.Instance.Snapshot().Refusing()
	return d.Entry().Instance == config.PerUser || d.wantsLogin() || mainIsDown && d.mayDiffer(o)
}

// cannotAnswerFor reports whether the lease is a stand-in whose lists may not be the caller's.
func (l *Lease) cannotAnswerFor(c *Conversation) bool {
	return l.isStandIn() && l.Definition.needsOwnLists(l.Definition.ownerOf(c))
}

// Describer returns the lease that says what the server is, for a caller whose lease is l: l once it has connected,
// and until then the main one. It returns nil if the main one has a login that is not the caller's.
func (l *Lease) Describer(c *Conversation) *Lease {
	r := l.registry()
	r.mu.RLock()
	defer r.mu.RUnlock()
	if l.Connector.Info().ServerInfo == nil {
		l = l.Definition.Main
	}
	if l.hasAnothersLogin(c) {
		return nil
	}
	return l
}

func (l *Lease) hasAnothersLogin(c *Conversation) bool {
	return l.cannotAnswerFor(c) && l.Definition.wantsLogin()
}

// withoutAnothers leaves out the tools that the main instances have listed under a login that is not the caller's.
func withoutAnothers(items []catalog.Item, leases []*Lease, c *Conversation) []catalog.Item {
	for _, l := range leases {
		if d := l.Definition; l.hasAnothersLogin(c) {
			items = slices.DeleteFunc(items, func(item catalog.Item) bool { return item.Server == d.Name })
		}
	}
	return items
}

// WaitReadyFor is WaitReady for the lease that has a caller's lists.
func (r *Registry) WaitReadyFor(ctx context.Context, name string, c *Conversation) *Failure {
	for {
		l, failure := r.LeaseOf(name, c)
		if failure != nil {
			return failure
		}
		snapshot := l.Instance.awaitUntil(ctx, l.retired, func(s *Snapshot) bool { return s.ready() || s.Refusing() })
		switch isCallers := !l.cannotAnswerFor(c); { // the main instance's first dial may have shown that it is not
		case isCallers && snapshot.ready():
			return nil
		case isCallers && snapshot.State == states.Parked:
			return l.failFor(c, snapshot.refusal())
		case ctx.Err() != nil:
			return l.failFor(c, fault.New(fault.Request, fault.NotReady, "not ready: %w%s", ctx.Err(), snapshot.why()))
		}
	}
}

// isTurnedAway reports whether an instance is parked for want of credentials.
func isTurnedAway(s *Snapshot) bool {
	return s.State == states.Parked && s.Failure != nil && s.Failure.Class == fault.AuthFailed
}

// endIfTurnedAway stops a user's instance that only a login could mend. It would take up a place and watch the
// store for a user who may never return, and their next call finds a login sooner by starting afresh.
// A subscriber makes no next call, so its instance stays.
func (l *Lease) endIfTurnedAway() (ended bool) {
	if l.owner.user == "" || !isTurnedAway(l.Instance.Snapshot()) {
		return false
	}
	r := l.registry()
	r.mu.Lock()
	defer r.mu.Unlock()
	if snapshot := l.Instance.Snapshot(); isTurnedAway(snapshot) && !l.isRetired() && !l.isInUse() {
		l.end(snapshot.Cause)
	}
	return l.isRetired()
}

// endSoonIfTurnedAway is for an instance whose failure no caller may come to hear.
func (l *Lease) endSoonIfTurnedAway() {
	if l.owner.user != "" && isTurnedAway(l.Instance.Snapshot()) {
		time.AfterFunc(l.waits().LoginPoll, func() { l.endIfTurnedAway() })
	}
}

// LoggedIn has a user's instances that are waiting for a login try again, before the user's next call.
// With no user, those are the instances that have the program's own login.
func (d *Definition) LoggedIn(user string) {
	for _, l := range d.Leases() {
		if l.owner.user == user && !l.endIfTurnedAway() && isTurnedAway(l.Instance.Snapshot()) {
			l.Instance.Reconnect()
		}
	}
}

// LoggedOut stops a user's instances, whose sessions were begun under the login.
func (d *Definition) LoggedOut(user string) {
	d.registry.mu.Lock()
	defer d.registry.mu.Unlock()
	for o, l := range d.personal {
		if user != "" && o.user == user {
			l.end(fault.LoginNeeded)
		}
	}
}
