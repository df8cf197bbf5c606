package catalog

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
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

	// Catalog.mu guards these.
	newContracts map[string]bool // by server
	poll         *time.Timer     // nil unless a poll is scheduled
	closed       bool
}

// Open returns an empty catalog that keeps what must outlast it in stateDir, unless that is empty.
func Open(stateDir, profile string) *Catalog {
	c := New()
	if stateDir != "" {
		c.disk = &disk{stateDir: stateDir, profile: profile, newContracts: map[string]bool{}}
		c.disk.passes = pump.New(1, func(struct{}, int) { c.pass() })
	}
	return c
}

// Close waits, until ctx ends, for what is still to be written. It may be called again.
func (c *Catalog) Close(ctx context.Context) error {
	if c.disk == nil {
		return nil
	}
	c.mu.Lock()
	c.disk.closed = true
	if c.disk.poll != nil {
		c.disk.poll.Stop()
	}
	c.mu.Unlock()
	if !c.disk.passes.Flush(ctx.Done()) {
		return fmt.Errorf("mcpkeep: tool definitions are still being written to %s: %w", c.disk.stateDir, ctx.Err())
	}
	return nil
}

// Files go by the entry's name, and not by its command or URL: a new version in the arguments is just
// when a definition must be compared with the old one.
func (d *disk) path(kind, server string) string {
	return filepath.Join(d.stateDir, kind, statefile.Name(d.profile), statefile.Name(server)+".json")
}

func (d *disk) seenPath(server string) string   { return d.path("seen", server) }
func (d *disk) pinFile(server string) pins.File { return pins.File(d.path("pins", server)) }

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
