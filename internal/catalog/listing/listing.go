// Package listing holds what one server offers, as the server itself names it.
package listing

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

// Limits on one server's list.
const (
	MaxTools       = 10_000
	maxEntries     = 2 * MaxTools // on one page
	maxPageNesting = 10_000
	maxDropped     = 100
)

// Listing is immutable once Finish has been called.
type Listing struct {
	Tools []Tool // by name
	// Dropped says what was left out, and why.
	Dropped            []string
	Resources, Prompts bool
	// TTL is how long the server allows the list to be cached. Zero sets no limit.
	TTL time.Duration
	// Stale is set if the server allows it no time at all, which many say of a list that never changes.
	Stale bool
	// Cached is set if the list came from disk and not from the live server.
	Cached bool
	// Private is set if any page had the cacheScope "private": the list is for this user alone.
	Private bool
	// Mended is set if a tool had to be repaired, as for an empty object that was written as [].
	Mended bool
	// Record is nil if none is kept of the server, and in a bare tool list from disk.
	Record *Record
}

// Find returns the tool of that name, or nil.
func (l *Listing) Find(name string) *Tool {
	i, found := sort.Find(len(l.Tools), func(i int) int { return strings.Compare(name, l.Tools[i].Name) })
	if !found {
		return nil
	}
	return &l.Tools[i]
}

// Drop notes something that was left out.
func (l *Listing) Drop(format string, args ...any) {
	if len(l.Dropped) == maxDropped {
		return
	}
	const longestReason = 300
	var patternsOnly *redact.Redactor // the entry's own secrets are hidden later, by who knows them
	l.Dropped = append(l.Dropped, patternsOnly.Excerpt(fmt.Sprintf(format, args...), longestReason))
}

// AddPage adds the tools of one tools/list result, and reports whether there is room for no more.
func (l *Listing) AddPage(result []byte) (isFull bool, err error) {
	var page struct {
		Tools      json.RawMessage `json:"tools"`
		NextCursor *string         `json:"nextCursor"` // one of another type would cut the list short unseen
		TTL        json.RawMessage `json:"ttlMs"`
		CacheScope json.RawMessage `json:"cacheScope"`
	}
	if nestsDeeperThan(maxPageNesting, result) {
		return false, fmt.Errorf("the tool list is nested deeper than the limit of %d levels", maxPageNesting)
	}
	if err := decode(result, &page); err != nil || !rawjson.Absent(page.Tools) && page.Tools[0] != '[' {
		return false, errors.New("the tool list is malformed")
	}
	ttl := parseTTL(page.TTL)
	isStrictest := ttl > 0 && (l.TTL == 0 || ttl < l.TTL)
	if isStrictest {
		l.TTL = ttl
	}
	if ms, err := strconv.ParseFloat(string(page.TTL), 64); err == nil && ms <= 0 {
		l.Stale = true
	}
	if string(page.CacheScope) == `"private"` {
		l.Private = true
	}
	entries := 0 // the malformed count too, or millions of them would each be read
	rawjson.Elements(page.Tools, func(raw []byte) {
		entries++
		if isFull = len(l.Tools) == MaxTools || entries > maxEntries; !isFull {
			l.Add(raw)
		}
	})
	if isFull {
		l.Drop("tools past the limit of %d", MaxTools)
	}
	return isFull, nil
}

// parseTTL takes what is not a positive number as no limit, since a bad hint must not cost the list.
func parseTTL(raw json.RawMessage) time.Duration {
	const longest = 10 * 365 * 24 * time.Hour
	ms, _ := strconv.ParseFloat(string(raw), 64) // zero if it is no number, and infinite if it is too large
	if ms > 0 {
		ms = min(ms, float64(longest.Milliseconds()))
		return time.Duration(math.Ceil(ms)) * time.Millisecond
	}
	return 0
}

// Add adds one tool, or drops it alone if it is malformed.
func (l *Listing) Add(raw []byte) {
	if len(raw) > maxToolBytes {
		l.dropTool(raw, fmt.Errorf("larger than the limit of %d bytes", maxToolBytes))
		return
	}
	var tool Tool
	mended, err := tool.parse(raw)
	if err != nil {
		l.dropTool(raw, err)
		return
	}
	l.Mended = l.Mended || mended
	l.Tools = append(l.Tools, tool)
}

func (l *Listing) dropTool(raw []byte, reason error) {
	var named struct {
		Name string `json:"name"`
	}
	_ = decode(raw, &named) // the name is only for the message
	l.Drop("tool %.100q: %v", named.Name, reason)
}

// Finish sorts the tools, and keeps the first of each name.
func (l *Listing) Finish() {
	slices.SortStableFunc(l.Tools, func(a, b Tool) int { return strings.Compare(a.Name, b.Name) })
	distinct := slices.CompactFunc(l.Tools, func(a, b Tool) bool {
		if a.Name != b.Name {
			return false
		}
		if !reflect.DeepEqual(a, b) { // an exact repeat, from a page sent twice, loses nothing
			l.Drop("tool %q: an earlier tool has the same name", a.Name)
		}
		return true
	})
	l.Tools = slices.Clone(distinct) // to let go of the spare capacity
}
