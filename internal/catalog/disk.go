package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
)

// pinPoll is the time between looks at the pin files, for what another process has accepted.
const pinPoll = time.Second

// A disk does a catalog's I/O in the background. Work is never queued as data: a server is marked,
// and a pass then stores it as it is by that time. So a slow disk costs no memory.
//
// Passes run one at a time, on a goroutine that exists only while one is due.
type disk struct {
	stateDir, profile string
	passes            *pump.Pump[struct{}]
	sweeper           *statefile.Sweeper

	// Catalog.mu guards these.
	newContracts map[string]bool // by server
	poll         *time.Timer     // nil unless a poll is scheduled
	closed       bool
}

// Open returns an empty catalog that keeps what must outlast it in stateDir, unless that is empty.
// Until Close, it also keeps that folder within its bounds.
func Open(stateDir, profile string) *Catalog {
	c := &Catalog{servers: map[string]*serverTools{}, names: map[string]*record{}, prefixes: map[string][]string{}}
	if stateDir != "" {
		c.disk = &disk{stateDir: stateDir, profile: profile, newContracts: map[string]bool{}}
		c.disk.passes = pump.New(1, func(struct{}, int) { c.pass() })
		c.disk.sweeper = statefile.StartSweeper(stateDir)
	}
	return c
}

// Close waits, until ctx ends, for what is still to be written. It is an error if first pins cannot be,
// since the next start would take any definitions on trust. It may be called again.
func (c *Catalog) Close(ctx context.Context) error {
	if c.disk == nil {
		return nil
	}
	c.mu.Lock()
	c.disk.closed = true
	if c.disk.poll != nil {
		c.disk.poll.Stop()
	}
	if c.unsavedPins() != nil {
		c.disk.passes.Push(struct{}{}) // a last try
	}
	c.mu.Unlock()
	defer c.disk.sweeper.Stop(ctx)
	if !c.disk.passes.Flush(ctx.Done()) {
		return fmt.Errorf("mcpkeep: tool definitions are still being written to %s: %w", c.disk.stateDir, ctx.Err())
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.unsavedPins()
}

// unsavedPins needs Catalog.mu.
func (c *Catalog) unsavedPins() error {
	var errs []error
	for _, server := range slices.Sorted(maps.Keys(c.servers)) {
		if err := c.servers[server].saveError; err != nil {
			errs = append(errs, fmt.Errorf("mcpkeep: server %q: its tools are not pinned for the next start: %w", server, err))
		}
	}
	return errors.Join(errs...)
}

// passSoon, like the two below it, needs Catalog.mu.
func (c *Catalog) passSoon() {
	if c.disk != nil && !c.disk.closed {
		c.disk.passes.Push(struct{}{})
	}
}

func (c *Catalog) saveContractsSoon(s *serverTools) {
	if c.disk != nil {
		c.disk.newContracts[s.server] = true
		c.passSoon()
	}
}

func (c *Catalog) schedulePoll() {
	if c.disk == nil || c.disk.closed || c.disk.poll != nil {
		return
	}
	c.disk.poll = time.AfterFunc(pinPoll, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.disk.poll = nil
		c.passSoon()
	})
}

// pass sees to the pins first, since they are what protects the user.
func (c *Catalog) pass() {
	pinned, learnt := c.dueWork()
	for _, s := range pinned {
		c.reloadPins(s)
		c.saveFirstPins(s)
	}
	for _, s := range learnt {
		c.saveContracts(s)
	}
}

func (c *Catalog) dueWork() (pinned, learnt []*serverTools) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.servers {
		if s.isPinned() || s.pins.Unsaved() {
			pinned = append(pinned, s)
		}
		if c.disk.newContracts[s.server] {
			learnt = append(learnt, s)
		}
	}
	clear(c.disk.newContracts)
	if len(pinned) > 0 {
		c.schedulePoll()
	}
	return pinned, learnt
}
