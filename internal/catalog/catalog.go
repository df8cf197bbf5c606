// Package catalog keeps the tools that a supervisor offers. It gives them names that are legal,
// unique and stable, notices when their definitions change, and withholds those that a pin forbids.
package catalog

import (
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

// Item is one offered tool.
type Item struct {
	Name, Server string
	*listing.Tool
	Changed, Cached, Parallel bool
}

// Catalog is safe for concurrent use.
//
// One lock, mu, guards the catalog and all its shelves, and is never held during I/O. So Set,
// Remove and every query are fit for a server's loop. The disk is used by Declare and Accept, on
// their callers' goroutines, and by the background pass in disk.go.
type Catalog struct {
	disk *disk // nil without a state directory

	mu       sync.RWMutex
	servers  map[string]*shelf
	removed  []*shelf            // the servers that are only remembered, oldest first
	names    map[string]*record  // by the name that a model sees
	prefixes map[string][]string // the servers whose names begin so, sorted
	version  uint64
	count    int
}

// A shelf is all that is known of one server.
type shelf struct {
	server  string
	removed bool
	records map[string]*record // by the server's own name for the tool
	logger  *slog.Logger

	// What is on offer. The slice is replaced and never changed, so readers may keep it.
	items       []Item
	itemsDigest listing.Digest

	// What was last logged.
	dropped, filterWarnings []string

	pins      *pins.Set
	saveError error                    // why the first pins are not in a file yet
	pinned    *offer                   // the current one, kept only while the entry has tools.pin
	withheld  map[string]*listing.Tool // by the server's own name
}

// A record is what is remembered of one tool, even while the server does not list it.
type record struct {
	shelf    *shelf
	remote   string
	name     string // empty for a tool that only an earlier run has seen
	contract contract
	changed  bool
	reported bool // this definition's findings have been logged
	appOnly  bool
}

// New returns an empty catalog that stores nothing.
func New() *Catalog {
	return &Catalog{servers: map[string]*shelf{}, names: map[string]*record{}, prefixes: map[string][]string{}}
}

// Set replaces a declared server's tools in one step. A nil list withdraws them.
// What is new or changed, and looks wrong, is logged.
func (c *Catalog) Set(server string, entry *config.Server, list *listing.Listing, logger *slog.Logger) {
	var o *offer
	if list != nil {
		o = newOffer(server, entry, list) // the costly part, so outside the lock
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.servers[server]
	if s == nil || s.removed {
		return
	}
	if o == nil {
		c.withdraw(s)
		return
	}
	s.logger = logger
	c.giveNames(s, o)
	c.noteChanges(s, o)
	s.reportFlaws(o)
	c.applyPinning(s, o)
	c.publish(s, o)
}

func (c *Catalog) withdraw(s *shelf) {
	s.pinned, s.withheld = nil, nil
	c.replaceItems(s, nil, listing.Digest{})
}

// publish offers the tools that neither a filter nor a pin holds back.
func (c *Catalog) publish(s *shelf, o *offer) {
	items := make([]Item, 0, len(o.candidates))
	hash := sha256.New()
	for i := range o.candidates {
		tool := &o.candidates[i]
		if !tool.forModel || s.withheld[tool.Name] != nil {
			continue
		}
		r := s.records[tool.Name]
		items = append(items, Item{
			Name: r.name, Server: s.server, Tool: tool.Tool,
			Changed: r.changed, Cached: o.list.Cached, Parallel: o.parallel,
		})
		hash.Write(tool.digests.Whole[:])
	}
	var digest listing.Digest
	if len(items) > 0 {
		digest = listing.Digest(hash.Sum(nil))
	}
	c.replaceItems(s, items, digest)
}

func (c *Catalog) replaceItems(s *shelf, items []Item, digest listing.Digest) {
	if digest != s.itemsDigest {
		c.version++
	}
	c.count += len(items) - len(s.items)
	s.items, s.itemsDigest = items, digest
}

// reportFlaws logs what is wrong with a list or its filters, once and not at each listing.
func (s *shelf) reportFlaws(o *offer) {
	if len(o.list.Dropped) > 0 && !slices.Equal(o.list.Dropped, s.dropped) {
		s.logger.Warn("tools were dropped", "reasons", strings.Join(o.list.Dropped, "; "))
	}
	if len(o.warnings) > 0 && !slices.Equal(o.warnings, s.filterWarnings) {
		s.logger.Warn("a filter may be misspelt", "warnings", strings.Join(o.warnings, "; "))
	}
	s.dropped, s.filterWarnings = o.list.Dropped, o.warnings
}

// Lookup returns the tool that a model knows by name, even if it is withdrawn or withheld.
func (c *Catalog) Lookup(name string) (server, remote string, ok bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	r := c.names[name]
	if r == nil || r.appOnly {
		return "", "", false
	}
	return r.shelf.server, r.remote, true
}

// Shelves returns each server's tools, by server name, and their total. They must not be changed.
func (c *Catalog) Shelves() (shelves [][]Item, total int) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	shelves = make([][]Item, 0, len(c.servers))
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
	if s := c.servers[server]; s != nil {
		return len(s.items)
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
