// Package catalog keeps the tools that a supervisor offers. It gives them names that are legal,
// unique and stable, notices when their definitions change, and withholds those that a pin forbids.
package catalog

import (
	"cmp"
	"crypto/sha256"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
)

// Item is one offered tool, as a model may be given it.
type Item struct {
	Name, Server string
	*listing.Tool
	Changed, Cached, Parallel bool
}

// Catalog is safe for concurrent use.
//
// One lock, mu, guards the catalog and all its servers, and is never held during I/O. So Set,
// Remove and every query are fit for a server's loop. The disk is used by DeclareFrom and Accept, on
// their callers' goroutines, and by the background pass in disk.go.
type Catalog struct {
	disk *disk // nil without a state directory

	mu       sync.RWMutex
	servers  map[string]*serverTools
	removed  []*serverTools      // the servers that are only remembered, oldest first
	names    map[string]*record  // by the name that a model sees
	prefixes map[string][]string // the servers whose names begin so, sorted
	version  uint64
	changed  chan struct{} // closed when version next grows; nil while nobody waits
}

// A serverTools is all that is known of one server.
type serverTools struct {
	server  string
	files   files // which never change
	removed bool
	records map[string]*record // by the server's own name for the tool
	logger  *slog.Logger

	// views holds what each instance offers, by its name. That of "" is for every caller who has no instance.
	views map[string]*view

	// What was last logged.
	dropped, filterWarnings []string

	pins      *pins.Set
	orphans   []*pins.Set // what a first use may take over
	saveError error       // why the first pins are not in a file yet
}

// A view is what one instance of a server offers.
type view struct {
	// The slice is replaced and never changed, so readers may keep it.
	items  []Item
	digest listing.Digest

	pinned   *filteredList            // the current one, kept only while the entry has tools.pin
	withheld map[string]*listing.Tool // by the server's own name
}

// Key names one instance of a server. Its Instance is empty for the one that lists the tools for everybody.
type Key struct{ Server, Instance string }

// viewOf returns an instance's own view, or else everybody's.
func (s *serverTools) viewOf(instance string) *view { return cmp.Or(s.views[instance], s.views[""]) }

// A record is what is remembered of one tool, even while the server does not list it.
type record struct {
	owner    *serverTools
	remote   string
	name     string // empty for a tool that only an earlier run has seen
	contract contract
	changed  bool
	reported bool // this definition's findings have been logged
	// appOnly is set if some instance's list has reserved it for an app. Another's may still offer it to a model.
	appOnly bool
}

func (r *record) isOffered() bool {
	for _, v := range r.owner.views {
		if slices.ContainsFunc(v.items, func(item Item) bool { return item.Name == r.name }) {
			return true
		}
	}
	return false
}

// Set replaces the tools of one instance of a declared server, in one step. A nil list withdraws them.
// What is new or changed, and looks wrong, is logged.
func (c *Catalog) Set(key Key, entry *config.Server, list *listing.Listing, logger *slog.Logger) {
	var f *filteredList
	if list != nil {
		f = filter(key.Server, entry, list) // the costly part, so outside the lock
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.servers[key.Server]
	if s == nil || s.removed {
		return
	}
	if s.views[key.Instance] == nil {
		s.views[key.Instance] = &view{digest: s.views[""].digest} // which its caller has seen until now
	}
	v := s.views[key.Instance]
	if f == nil {
		c.withdraw(v)
		return
	}
	if key.Instance == "" || s.logger == nil {
		s.logger = logger
	}
	c.giveNames(s, f, key.Instance == "")
	c.noteChanges(s, f, key.Instance == "")
	s.reportFlaws(f)
	c.applyPinning(s, v, f)
	c.publish(s, v, f)
}

// Drop forgets the list of a caller's own instance, so that the caller sees everybody's again.
func (c *Catalog) Drop(key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.servers[key.Server]; s != nil && s.views[key.Instance] != nil {
		c.replaceItems(s.views[key.Instance], nil, s.views[""].digest)
		delete(s.views, key.Instance)
	}
}

func (c *Catalog) withdraw(v *view) {
	v.pinned, v.withheld = nil, nil
	c.replaceItems(v, nil, listing.Digest{})
}

// publish offers the tools that neither a filter nor a pin holds back.
func (c *Catalog) publish(s *serverTools, v *view, f *filteredList) {
	items := make([]Item, 0, len(f.candidates))
	hash := sha256.New()
	for i := range f.candidates {
		tool := &f.candidates[i]
		r := s.records[tool.Name]
		if !tool.forModel || v.withheld[tool.Name] != nil || r == nil {
			continue
		}
		items = append(items, Item{
			Name: r.name, Server: s.server, Tool: tool.shown,
			Changed: r.changed || tool.differsFrom(r, f), Cached: f.list.Cached, Parallel: f.parallel,
		})
		hash.Write(tool.digests.Whole[:])
	}
	var digest listing.Digest
	if len(items) > 0 {
		digest = listing.Digest(hash.Sum(nil))
	}
	c.replaceItems(v, items, digest)
}

func (c *Catalog) replaceItems(v *view, items []Item, digest listing.Digest) {
	if digest != v.digest {
		c.version++
		if c.changed != nil {
			close(c.changed)
			c.changed = nil
		}
	}
	v.items, v.digest = items, digest
}

// reportFlaws logs what is wrong with a list or its filters, once and not at each listing.
func (s *serverTools) reportFlaws(f *filteredList) {
	if len(f.list.Dropped) > 0 && !slices.Equal(f.list.Dropped, s.dropped) {
		s.logger.Warn("tools were dropped", "reasons", strings.Join(f.list.Dropped, "; "))
	}
	if len(f.warnings) > 0 && !slices.Equal(f.warnings, s.filterWarnings) {
		s.logger.Warn("a filter may be misspelt", "warnings", strings.Join(f.warnings, "; "))
	}
	s.dropped, s.filterWarnings = f.list.Dropped, f.warnings
}

// Lookup returns the tool that a model knows by name, even if it is withdrawn or withheld.
func (c *Catalog) Lookup(name string) (server, remote string, ok bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	r := c.names[name]
	if r == nil || r.appOnly && !r.isOffered() {
		return "", "", false
	}
	return r.owner.server, r.remote, true
}

// Items returns the tools that one caller is offered, by server. instances holds the names of the caller's own.
func (c *Catalog) Items(instances map[string]string) []Item {
	c.mu.RLock()
	defer c.mu.RUnlock()
	lists := make([][]Item, 0, len(c.servers))
	for _, server := range slices.Sorted(maps.Keys(c.servers)) {
		lists = append(lists, c.servers[server].viewOf(instances[server]).items)
	}
	return slices.Concat(lists...)
}

// Changed returns a channel that is closed when Version next grows.
func (c *Catalog) Changed() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return c.changed
}

// Version changes whenever the offered names or definitions do.
func (c *Catalog) Version() uint64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.version
}

// Count returns how many tools an instance offers.
func (c *Catalog) Count(key Key) int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if s := c.servers[key.Server]; s != nil {
		return len(s.viewOf(key.Instance).items)
	}
	return 0
}

// Warnings returns what looks wrong with a server's filters and pins.
func (c *Catalog) Warnings(server string) []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	s := c.servers[server]
	if s == nil {
		return nil
	}
	warnings := slices.Clone(s.filterWarnings)
	if trouble := c.pinTrouble(s); trouble != "" {
		warnings = append(warnings, trouble)
	}
	return warnings
}
