package catalog

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
)

// pinLockWait bounds the wait for another process that is writing the same pin file.
const pinLockWait = 5 * time.Second

// ErrUnknownServer is Accept's error for a server that is not declared.
var ErrUnknownServer = errors.New("no such server")

// applyPinning decides which of a new list's tools are withheld.
func (c *Catalog) applyPinning(s *serverTools, v *view, f *filteredList) {
	if !f.filters.Pin {
		v.pinned, v.withheld = nil, nil
		return
	}
	// The first list is taken on trust, as ssh takes a new host's key. It must be the live server's,
	// and an empty one does not count, since some servers begin with that.
	firstUse := s.pins == nil && !f.list.Cached && len(f.list.Tools) > 0
	if firstUse {
		s.pinFirstList(f.list.Tools)
		c.passSoon()
	}
	wasWatched := s.isPinned()
	v.pinned = f
	if trouble := c.pinTrouble(s); trouble != "" && !wasWatched {
		s.logger.Warn(trouble)
	}
	s.decideWithheld(v)
	c.schedulePoll()
}

func (s *serverTools) isPinned() bool {
	for _, v := range s.views {
		if v.pinned != nil {
			return true
		}
	}
	return false
}

// decideWithheld compares the pinned list with the pins. It covers the tools that the filters leave
// out too, since a raw request is not filtered.
func (s *serverTools) decideWithheld(v *view) {
	before := v.withheld
	v.withheld = nil
	if s.pins == nil { // first use is yet to come
		return
	}
	v.withheld = map[string]*listing.Tool{}
	var news []string
	for _, tool := range v.pinned.candidates {
		if tool.utility || s.pins.Accepts(tool.Name, tool.digests.Whole) {
			continue
		}
		// A cache may be older than an acceptance. If its tools were withheld for that, no call would
		// ever come to wake the server. The live list is checked before any call is sent.
		if v.pinned.list.Cached && s.pins.OnceAccepted(tool.Name, tool.digests.Whole) {
			continue
		}
		v.withheld[tool.Name] = tool.Tool
		if before[tool.Name] == nil && Allowed(v.pinned.filters, tool.Name) {
			news = append(news, tool.Name)
		}
	}
	if len(news) > 0 {
		const mostNamed = 20
		named := strings.Join(news[:min(len(news), mostNamed)], ", ")
		s.logger.Warn("tools are withheld until they are accepted", "count", len(news), "tools", named)
	}
}

// replacePins puts other pins in force. The caller holds mu.
func (c *Catalog) replacePins(s *serverTools, set *pins.Set, saveError error) {
	troubleBefore := c.pinTrouble(s)
	s.pins, s.saveError = set, saveError
	if trouble := c.pinTrouble(s); trouble != "" && troubleBefore == "" {
		s.logger.Warn(trouble)
	}
	for _, v := range s.views {
		if v.pinned != nil {
			s.decideWithheld(v)
			c.publish(s, v, v.pinned)
		}
	}
}

// pinTrouble says why a pinned server's pins do not work as they should, if they do not.
func (c *Catalog) pinTrouble(s *serverTools) string {
	switch {
	case !s.isPinned():
		return ""
	case c.disk == nil:
		return "tools.pin: there is no state directory, so the pins last only as long as this supervisor"
	case s.pins != nil && s.pins.Err != nil:
		return fmt.Sprintf("tools.pin: every tool is withheld, because %v", s.pins.Err)
	case s.saveError != nil:
		return fmt.Sprintf("tools.pin: the pins could not be stored, and would be lost in a restart: %v", s.saveError)
	default:
		return ""
	}
}

func (c *Catalog) pinsOf(s *serverTools) *pins.Set {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return s.pins
}

// reloadPins takes up what another process has stored.
func (c *Catalog) reloadPins(s *serverTools) {
	known := c.pinsOf(s)
	stored := s.files.pins.RefreshOr(s.files.inheritedPins, known)
	if stored == known {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// An Accept may have come since the read. First use, though, gives way to any file.
	if s.pins == known || s.pins.Unsaved() {
		c.replacePins(s, stored, nil)
	}
}

// saveFirstPins stores the pins of first use. If that fails they still hold, and the next poll tries again.
func (c *Catalog) saveFirstPins(s *serverTools) {
	first := c.pinsOf(s)
	if !first.Unsaved() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), pinLockWait)
	defer cancel()
	stored, err := first, s.files.noteProject()
	if err == nil {
		stored, err = s.files.pins.Create(ctx, first)
	}
	if err != nil {
		stored = first
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.pins == first { // or else an Accept has stored them
		c.replacePins(s, stored, err)
	}
}

// Accept pins these definitions for a server, whatever it lists by now. They are stored and in force
// when it returns.
func (c *Catalog) Accept(ctx context.Context, server string, tools []listing.Tool) error {
	c.mu.Lock()
	s := c.servers[server]
	if s == nil || s.removed {
		c.mu.Unlock()
		return ErrUnknownServer
	}
	if c.disk == nil {
		c.replacePins(s, s.pins.With(tools), nil)
		c.mu.Unlock()
		return nil
	}
	known := s.pins
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, pinLockWait)
	defer cancel()
	if err := s.files.noteProject(); err != nil {
		return err
	}
	file := s.files.pins
	stored, err := file.Accept(ctx, known, tools)
	if err != nil {
		return err
	}
	// If other pins came into force meanwhile, they may be older or newer than these. The file knows.
	for !c.swapPins(s, known, stored) {
		known = c.pinsOf(s)
		stored = file.Refresh(stored)
	}
	return nil
}

func (c *Catalog) swapPins(s *serverTools, expected, set *pins.Set) (swapped bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.pins != expected {
		return false
	}
	c.replacePins(s, set, nil)
	return true
}

// Withholds reports whether a pin forbids calling a tool, by the list that was last Set. Every
// route to tools/call must ask just before it sends, once the connection's own list has been Set.
func (c *Catalog) Withholds(key Key, tool string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	s := c.servers[key.Server]
	return s != nil && s.viewOf(key.Instance).withheld[tool] != nil
}

// Withheld returns the server's own names for the tools that pass its filters but not its pins.
func (c *Catalog) Withheld(key Key) []string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if s := c.servers[key.Server]; s != nil {
		return s.viewOf(key.Instance).withheldNames()
	}
	return nil
}

func (v *view) withheldNames() (names []string) {
	for name := range v.withheld {
		if Allowed(v.pinned.filters, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Unaccepted is a withheld tool, with the pins that withhold it.
type Unaccepted struct {
	Server string
	Tool   *listing.Tool
	Pins   *pins.Set
}

// AllWithheld returns what Withheld names, for every server in order, with each definition once.
func (c *Catalog) AllWithheld() (all []Unaccepted) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, server := range slices.Sorted(maps.Keys(c.servers)) {
		s := c.servers[server]
		seen := map[listing.Digest]bool{}
		for _, instance := range slices.Sorted(maps.Keys(s.views)) {
			v := s.views[instance]
			for _, name := range v.withheldNames() {
				if digest := v.withheld[name].Digests().Whole; !seen[digest] {
					seen[digest] = true
					all = append(all, Unaccepted{Server: server, Tool: v.withheld[name], Pins: s.pins})
				}
			}
		}
	}
	return all
}
