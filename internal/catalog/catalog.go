// Package catalog gives the tools of all servers names that are legal, unique and stable, and keeps
// the list that a supervisor offers.
package catalog

import (
	"context"
	"hash/maphash"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

// maxRemembered bounds the names kept for one server. Past it, those no longer listed are forgotten.
const maxRemembered = 5 * listing.MaxTools

// Item is one offered tool.
type Item struct {
	Name, Server string
	*listing.Tool
	Changed, Cached, Parallel bool
}

// A holder has a name for the supervisor's life.
type holder struct {
	name, server, remote string
	definition           uint64
	changed              bool
}

type shelf struct {
	holders  map[string]*holder // by the server's own name
	items    []Item
	dropped  []string
	warnings []string
	withheld []string // sorted
}

// Catalog is safe for concurrent use.
type Catalog struct {
	mu       sync.RWMutex
	seed     maphash.Seed
	names    map[string]*holder
	servers  map[string]*shelf
	prefixes map[string][]string
	version  uint64
	count    int

	stateDir, profile string
}

// New returns an empty catalog.
func New() *Catalog {
	return &Catalog{seed: maphash.MakeSeed(), names: map[string]*holder{}, servers: map[string]*shelf{}, prefixes: map[string][]string{}}
}

// Open returns an empty catalog that keeps what must outlast it in stateDir, unless that is empty.
// Declare reads from there, so it must not be called on a server's loop or under a lock that calls need.
func Open(stateDir, profile string) *Catalog {
	c := New()
	c.stateDir, c.profile = stateDir, profile
	return c
}

// Close waits, until ctx ends, for what is still to be written. It may be called again.
func (c *Catalog) Close(context.Context) error { return nil }

// Remove withdraws the tools of a server that is no longer configured. It does no I/O.
// The server must be declared again before its next Set.
func (c *Catalog) Remove(server string) { c.Set(server, nil, nil, nil) }

// Withholds reports whether a pin forbids calling a tool, by the list that was last Set. Every
// route to tools/call must ask just before it sends, once the connection's own list has been Set.
func (c *Catalog) Withholds(server, tool string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	s := c.servers[server]
	return s != nil && slices.Contains(s.withheld, tool)
}

// Withheld returns the server's own names for the tools that its pins withhold.
func (c *Catalog) Withheld(server string) []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Clone(c.servers[server].withheld)
}

// Set replaces a declared server's tools in one step. A nil list withdraws them.
// What is new or changed, and looks wrong, is logged.
func (c *Catalog) Set(server string, entry *config.Server, list *listing.Listing, logger *slog.Logger) {
	var tools []*listing.Tool
	var warnings []string
	if list != nil {
		tools, warnings = offered(entry.Tools, list), misspelt(server, entry.Tools, list)
	}
	definitions := make([]uint64, len(tools))
	for i, t := range tools {
		definitions[i] = c.fingerprint(t)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.servers[server]
	c.name(server, s, tools)
	items, differs := make([]Item, len(tools)), false
	for i, t := range tools {
		h := s.holders[t.Name]
		if h.definition != definitions[i] {
			if h.changed, h.definition, differs = h.definition != 0, definitions[i], true; h.changed {
				logger.Warn("a tool's definition changed", "tool", h.name)
			}
			if len(t.Findings) > 0 {
				logger.Warn("a tool's description looks suspicious", "tool", h.name, "findings", strings.Join(t.Findings, "; "))
			}
		}
		items[i] = Item{h.name, server, t, h.changed, list.Cached, entry.ParallelCalls}
	}
	if list != nil && !slices.Equal(list.Dropped, s.dropped) {
		if s.dropped = list.Dropped; len(s.dropped) > 0 {
			logger.Warn("tools were dropped", "reasons", strings.Join(s.dropped, "; "))
		}
	}
	if list != nil && !slices.Equal(warnings, s.warnings) {
		if s.warnings = warnings; len(warnings) > 0 {
			logger.Warn("a filter may be misspelt", "warnings", strings.Join(warnings, "; "))
		}
	}
	if differs || !slices.EqualFunc(items, s.items, func(a, b Item) bool { return a.Name == b.Name }) {
		c.version++
	}
	c.count += len(items) - len(s.items)
	s.items = items
}

// name gives out the plain names first, in the list's order, so that a hashed one never displaces one.
func (c *Catalog) name(server string, s *shelf, tools []*listing.Tool) {
	if len(s.holders) > maxRemembered {
		kept := map[string]*holder{}
		for _, item := range s.items {
			kept[item.Tool.Name] = s.holders[item.Tool.Name]
		}
		for remote, h := range s.holders {
			if kept[remote] == nil {
				delete(c.names, h.name)
			}
		}
		s.holders = kept
	}
	give := func(name, remote string) {
		h := &holder{name: name, server: server, remote: remote}
		c.names[name], s.holders[remote] = h, h
	}
	for _, t := range tools {
		if s.holders[t.Name] == nil {
			if name, ok := c.plainName(server, t.Name); ok {
				give(name, t.Name)
			}
		}
	}
	for _, t := range tools {
		if s.holders[t.Name] == nil {
			give(c.hashedName(server, t.Name), t.Name)
		}
	}
}

// Lookup returns who holds a name, even if the tool is withdrawn.
func (c *Catalog) Lookup(name string) (server, remote string, ok bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if h := c.names[name]; h != nil {
		return h.server, h.remote, true
	}
	return "", "", false
}

// Shelves returns each server's tools, by server name, and their total. They must not be changed.
func (c *Catalog) Shelves() (shelves [][]Item, total int) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, server := range slices.Sorted(maps.Keys(c.servers)) {
		shelves = append(shelves, c.servers[server].items)
	}
	return shelves, c.count
}

// Version changes whenever the offered names or definitions do.
func (c *Catalog) Version() uint64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.version
}

// Count returns how many tools a server offers.
func (c *Catalog) Count(server string) int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.servers[server].items)
}

// Warnings returns what looked wrong in a server's filters, when it last listed its tools.
func (c *Catalog) Warnings(server string) []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Clone(c.servers[server].warnings)
}
