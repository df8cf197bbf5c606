package catalog

import (
	"maps"
	"slices"

	"github.com/mcpkeep/mcpkeep/config"
)

// Limits on what is remembered of removed servers. Past either, the oldest is forgotten.
const (
	maxRemovedServers = 64
	maxRemovedTools   = 1000
)

// DeclareFrom makes the servers of cfg known before any of them lists its tools. It reads what is stored about
// them, so it must not be called on a server's loop, or under a lock that calls need.
// A server keeps the project that it was first declared in, until it is removed.
func (c *Catalog) DeclareFrom(cfg *config.Config) {
	for _, server := range slices.Sorted(maps.Keys(cfg.Servers)) {
		s, isNew := c.declare(server, c.disk.filesOf(cfg, server))
		if c.disk == nil {
			continue
		}
		if isNew {
			c.loadContracts(s)
		}
		c.reloadPins(s) // even for an old one, whose entry may be about to gain tools.pin
		if cfg.Servers[server].Tools.Pin {
			c.findOrphans(s)
		}
	}
}

func (c *Catalog) declare(server string, files files) (s *serverTools, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s = c.servers[server]; s != nil {
		c.removed = slices.DeleteFunc(c.removed, func(other *serverTools) bool { return other == s })
		if !s.removed || s.files.pins == files.pins {
			s.removed = false
			return s, false
		}
		c.forget(s) // it was another project's
	}
	s = &serverTools{server: server, files: files, records: map[string]*record{}, views: map[string]*view{"": {}}}
	c.servers[server] = s
	prefix := prefixOf(server)
	at, _ := slices.BinarySearch(c.prefixes[prefix], server)
	c.prefixes[prefix] = slices.Insert(c.prefixes[prefix], at, server)
	return s, true
}

// Remove withdraws the tools of a server that is no longer configured. Its names stay reserved for a
// while, so that a model that still calls one is told that the server is gone, and reaches no other.
// The server must be declared again before its next Set.
func (c *Catalog) Remove(server string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.servers[server]
	if s == nil || s.removed {
		return
	}
	for _, v := range s.views {
		c.withdraw(v)
	}
	s.views = map[string]*view{"": {}}
	s.removed = true
	s.dropped, s.filterWarnings = nil, nil
	if !s.pins.Unsaved() {
		s.pins = nil // DeclareFrom would read them again
	}
	c.removed = append(c.removed, s)
	for len(c.removed) > maxRemovedServers || c.removedTools() > maxRemovedTools {
		c.forget(c.removed[0])
		c.removed = slices.Delete(c.removed, 0, 1)
	}
}

func (c *Catalog) removedTools() (count int) {
	for _, s := range c.removed {
		count += max(len(s.records), s.pins.Len())
	}
	return count
}

func (c *Catalog) forget(s *serverTools) {
	delete(c.servers, s.server)
	for _, r := range s.records {
		delete(c.names, r.name)
	}
	prefix := prefixOf(s.server)
	c.prefixes[prefix] = slices.DeleteFunc(c.prefixes[prefix], func(other string) bool { return other == s.server })
	if len(c.prefixes[prefix]) == 0 {
		delete(c.prefixes, prefix)
	}
}
