// Package listing holds what one server offers, as the server itself names it.
package listing

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

// Limits on one server's list.
const (
	MaxPages     = 50
	MaxTools     = 10_000
	maxNameBytes = 512
	maxToolBytes = 1 << 20
	maxDropped   = 100
)

// Tool is one usable tool. Its JSON form is the protocol's.
type Tool struct {
	Name         string          `json:"name"`
	Title        string          `json:"title,omitempty"`
	Description  string          `json:"description,omitempty"`
	InputSchema  json.RawMessage `json:"inputSchema"`
	OutputSchema json.RawMessage `json:"outputSchema,omitempty"`
	Annotations  json.RawMessage `json:"annotations,omitempty"`
	// ReadOnly is set only by a readOnlyHint of exactly true.
	ReadOnly bool     `json:"-"`
	Findings []string `json:"-"`
}

// Listing is immutable once Finish has been called.
type Listing struct {
	Tools []Tool // by name
	// Dropped says what was left out, and why.
	Dropped            []string
	Resources, Prompts bool
	// TTL is how long the server allows the list to be cached. Zero sets no limit.
	TTL time.Duration
	// Cached is set if the list came from disk and not from the live server.
	Cached bool
}

// Find returns the tool of that name, or nil.
func (l *Listing) Find(name string) *Tool {
	if i, found := slices.BinarySearchFunc(l.Tools, name, func(t Tool, name string) int { return strings.Compare(t.Name, name) }); found {
		return &l.Tools[i]
	}
	return nil
}

// Drop notes something that was left out.
func (l *Listing) Drop(format string, args ...any) {
	if len(l.Dropped) < maxDropped {
		l.Dropped = append(l.Dropped, (*redact.Redactor)(nil).Excerpt(fmt.Sprintf(format, args...), 300))
	}
}

// AddPage adds the tools of one tools/list result, and returns its cursor, or nil after the last page.
func (l *Listing) AddPage(result []byte) (cursor *string, err error) {
	var page struct {
		Tools      []json.RawMessage `json:"tools"`
		NextCursor *string           `json:"nextCursor"`
		TTL        json.RawMessage   `json:"ttlMs"`
	}
	if err := decode(result, &page); err != nil {
		return nil, errors.New("the tool list is malformed")
	}
	if ttl := parseTTL(page.TTL); ttl > 0 && (l.TTL == 0 || ttl < l.TTL) {
		l.TTL = ttl
	}
	for _, raw := range page.Tools {
		if len(l.Tools) == MaxTools {
			l.Drop("tools past the limit of %d", MaxTools)
			page.NextCursor = nil
			break
		}
		l.Add(raw)
	}
	return page.NextCursor, nil
}

// parseTTL takes what is not a positive number as no limit, since a bad hint must not cost the list.
func parseTTL(raw json.RawMessage) time.Duration {
	const longest = 10 * 365 * 24 * time.Hour
	if ms, _ := strconv.ParseFloat(string(raw), 64); ms > 0 {
		return time.Duration(math.Ceil(min(ms, float64(longest.Milliseconds())))) * time.Millisecond
	}
	return 0
}

// Add adds one tool, or drops it alone if it is malformed.
func (l *Listing) Add(raw []byte) {
	var tool Tool
	if reason := tool.parse(raw); reason != "" {
		var named struct {
			Name string `json:"name"`
		}
		_ = decode(raw, &named) // the name is only for the message
		l.Drop("tool %.100q: %s", named.Name, reason)
		return
	}
	l.Tools = append(l.Tools, tool)
}

// Finish sorts the tools, and keeps the first of each name.
func (l *Listing) Finish() {
	slices.SortStableFunc(l.Tools, func(a, b Tool) int { return strings.Compare(a.Name, b.Name) })
	l.Tools = slices.Clone(slices.CompactFunc(l.Tools, func(a, b Tool) bool {
		if a.Name == b.Name && !reflect.DeepEqual(a, b) { // an exact repeat, from a page sent twice, loses nothing
			l.Drop("tool %q: an earlier tool has the same name", a.Name)
		}
		return a.Name == b.Name
	}))
}

// decode matches keys exactly, as the protocol does.
func decode[T any](data []byte, into *T) error {
	_, err := fastjson.Parse(data, into, fastjson.DontMatchCaseInsensitiveStructFields)
	return err
}

func (t *Tool) parse(raw []byte) (reason string) {
	if len(raw) > maxToolBytes {
		return fmt.Sprintf("larger than the limit of %d bytes", maxToolBytes)
	}
	if decode(raw, t) != nil {
		return "it is not an object, or its name, title or description is not text"
	}
	if t.Name == "" || len(t.Name) > maxNameBytes {
		return fmt.Sprintf("its name is empty, or longer than the limit of %d bytes", maxNameBytes)
	}
	for _, field := range []*json.RawMessage{&t.InputSchema, &t.OutputSchema, &t.Annotations} {
		if bytes.Equal(*field, []byte("null")) {
			*field = nil
		} else if !utf8.Valid(*field) { // a provider would refuse the whole request
			*field = bytes.ToValidUTF8(*field, []byte("\uFFFD"))
		}
	}
	if t.InputSchema == nil { // older servers leave it out for a tool with no arguments
		t.InputSchema = json.RawMessage(`{"type":"object"}`)
	}
	var schema struct {
		Type       json.RawMessage            `json:"type"`
		Properties map[string]json.RawMessage `json:"properties"`
		Required   []string                   `json:"required"`
	}
	if decode(t.InputSchema, &schema) != nil || schema.Type != nil && !bytes.Contains(schema.Type, []byte(`"object"`)) {
		return "its inputSchema is not the JSON Schema of an object"
	}
	var hints struct {
		ReadOnly json.RawMessage `json:"readOnlyHint"`
	}
	t.ReadOnly = t.Annotations != nil && decode(t.Annotations, &hints) == nil && string(hints.ReadOnly) == "true"
	t.Findings = scan(t)
	return ""
}
