package server

import (
	"time"

	"github.com/mcpkeep/mcpkeep/fsm"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/states"
	"github.com/mcpkeep/mcpkeep/states/listings"
)

// listingState is one connection's listing machine, which the loop steps beside the lifecycle.
type listingState struct {
	// machine is nil until the first event, since most servers never change their tools.
	machine *fsm.Machine[listings.State, listings.Event, listings.Guard, listings.Effect]
	// backOff is the latest pause after a failure, and zero after a success.
	backOff time.Duration
}

func (in *Instance) stepListing(conn *connection, ev listings.Event) {
	if conn.listing.machine == nil {
		conn.listing.machine = listings.Table.Start()
	}
	step, err := conn.listing.machine.Fire(ev, nil)
	if err != nil {
		in.logUnexpected("listing", err)
	}
	pauseOver := func() { in.stepListing(conn, listings.PauseOver) }
	for _, effect := range step.Effects {
		switch effect {
		case listings.Fetch:
			in.workers.Go(conn.fetchTools)
		case listings.Pause:
			in.after(states.ToolsListed, in.cfg.Waits.Relist, pauseOver)
		case listings.BackOff:
			const longest = 64 // times the first
			first := in.cfg.Waits.ListRetry
			conn.listing.backOff = retry.Doubled(conn.listing.backOff, first, longest*first)
			in.after(states.ToolsListed, conn.listing.backOff, pauseOver)
		}
	}
}

// fetchTools runs off the loop, in its turn and after any Retry-After.
func (conn *connection) fetchTools() {
	in := conn.instance
	if !conn.awaitThrottle() {
		return
	}
	if taken, _ := conn.takeSlot(conn.epoch.ctx); !taken {
		return
	}
	defer conn.freeSlot()
	ctx, cancel := timing.WithTimeout(conn.epoch.ctx, in.cfg.Server.ConnectTimeout)
	defer cancel()
	conn.changed.Store(false)
	tools, failure := conn.live.List(ctx)
	switch {
	case failure == nil:
		in.mailbox.Push(func() { in.toolsFetched(conn, tools) })
	case conn.epoch.ctx.Err() != nil:
	case failure.Class != fault.Request:
		conn.Failed(failure)
	default:
		explained := in.cfg.World.Explain(failure)
		conn.onLoop(func() { in.fetchFailed(conn, explained) })
	}
}

func (in *Instance) toolsFetched(conn *connection, tools *listing.Listing) {
	if conn.epoch == in.epoch {
		in.latestTools, conn.listing.backOff = tools, 0
		in.stepListing(conn, listings.Fetched)
	}
	in.step(event{name: states.ToolsListed, epoch: conn.epoch})
}

func (in *Instance) fetchFailed(conn *connection, failure *fault.Error) {
	if conn.listing.backOff == 0 {
		in.cfg.Logger.Warn("listing tools failed; the last good list stays", "error", failure)
	}
	in.stepListing(conn, listings.FetchFailed)
	in.step(event{name: states.ListFailed, failure: failure})
}

// toolsUsed says that the tool list is being relied on. If it has outlived its ttlMs, it is fetched again.
func (in *Instance) toolsUsed() {
	if conn := in.Snapshot().connection; conn != nil {
		conn.usedTools()
	} else {
		in.recordUsed()
	}
}

// staleListLife is how long a list serves that was stale as it came, so that not every use costs a listing.
const staleListLife = 5 * time.Second

func (conn *connection) hasExpired(tools *fetchedTools) bool {
	age := time.Since(tools.at)
	if tools.Stale && age >= staleListLife && !conn.client.ServerInfo().Offers("tools", "listChanged") {
		return true
	}
	return tools.TTL > 0 && age >= tools.TTL
}

func (conn *connection) usedTools() *listing.Listing {
	tools := conn.tools.Load()
	if conn.hasExpired(tools) && conn.expiring.CompareAndSwap(false, true) {
		conn.onLoop(func() {
			conn.expiring.Store(false)
			conn.instance.stepListing(conn, listings.Expired)
		})
	}
	return tools.Listing
}
