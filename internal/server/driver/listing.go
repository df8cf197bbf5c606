package driver

import (
	"time"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/states/listings"
)

// listingState is one link's listing machine, which the loop steps beside the lifecycle.
type listingState struct {
	// machine is nil until the first event, since most servers never change their tools.
	machine  *fsm.Machine[listings.State, listings.Event, listings.Guard, listings.Effect]
	failures int // in a row
}

func (s *Server) stepListing(l *link, ev listings.Event) {
	if l.listing.machine == nil {
		l.listing.machine = listings.Table.Start()
	}
	step, err := l.listing.machine.Fire(ev, nil)
	if err != nil {
		s.logUnexpected("listing", err)
	}
	pauseOver := func() { s.stepListing(l, listings.PauseOver) }
	for _, effect := range step.Effects {
		switch effect {
		case listings.Fetch:
			s.workers.Go(l.fetchTools)
		case listings.Pause:
			s.after(states.ToolsListed, s.cfg.Waits.Relist, pauseOver)
		case listings.BackOff:
			const mostDoublings = 6
			s.after(states.ToolsListed, s.cfg.Waits.Doubt<<min(l.listing.failures-1, mostDoublings), pauseOver)
		}
	}
}

// fetchTools runs off the loop, in its turn and after any Retry-After.
func (l *link) fetchTools() {
	s := l.server
	if !l.awaitThrottle() {
		return
	}
	if taken, _ := l.takeSlot(l.epoch.ctx); !taken {
		return
	}
	defer l.freeSlot()
	ctx, cancel := timing.WithTimeout(l.epoch.ctx, s.cfg.Server.ConnectTimeout)
	defer cancel()
	l.changed.Store(false)
	tools, failure := l.conn.List(ctx)
	switch {
	case failure == nil:
		s.mailbox.Push(func() { s.toolsFetched(l, tools) })
	case l.epoch.ctx.Err() != nil:
	case failure.Class != fault.Request:
		l.Failed(failure)
	default:
		explained := s.cfg.World.Explain(failure)
		l.onLoop(func() { s.fetchFailed(l, explained) })
	}
}

func (s *Server) toolsFetched(l *link, tools *listing.Listing) {
	if l.epoch == s.epoch {
		s.latestTools, l.listing.failures = tools, 0
		s.stepListing(l, listings.Fetched)
	}
	s.step(event{name: states.ToolsListed, epoch: l.epoch})
}

func (s *Server) fetchFailed(l *link, failure *fault.Error) {
	l.listing.failures++
	if l.listing.failures == 1 {
		s.cfg.Logger.Warn("listing tools failed; the last good list stays", "error", failure)
	}
	s.stepListing(l, listings.FetchFailed)
	s.step(event{name: states.ListFailed, failure: failure})
}

// ToolsUsed says that the tool list is being relied on. If it has outlived its ttlMs, it is fetched again.
func (s *Server) ToolsUsed() {
	if l := s.Snapshot().link; l != nil {
		l.usedTools()
	}
}

func (l *link) usedTools() *listing.Listing {
	tools := l.tools.Load()
	hasExpired := tools.TTL > 0 && time.Since(tools.at) >= tools.TTL
	if hasExpired && l.expiring.CompareAndSwap(false, true) {
		l.onLoop(func() {
			l.expiring.Store(false)
			l.server.stepListing(l, listings.Expired)
		})
	}
	return tools.Listing
}
