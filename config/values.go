package config

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/homedir"
	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// A value binds a kind of setting to a field: how it is read, shown and described to editors.
type value struct {
	decode func(*entry, *node)
	// show returns the effective value as JSON, or nil for one that is not set.
	show func() json.RawMessage
	// schema names the value's definition in the JSON Schema; choices, if any, replace it.
	schema  string
	choices []string
}

func marshal[T any](v T) json.RawMessage {
	encoded, _ := rawjson.Encode(v) // strings, numbers and collections of them
	return encoded
}

func showUnlessZero[T comparable](field *T) func() json.RawMessage {
	return func() json.RawMessage {
		if zero := new(T); *field == *zero {
			return nil
		}
		return marshal(*field)
	}
}

// into returns a decoder that stores what read accepts.
func into[T any](field *T, read func(*entry, *node) (T, bool)) func(*entry, *node) {
	return func(e *entry, n *node) {
		if v, ok := read(e, n); ok {
			*field = v
		}
	}
}

func (e *entry) text(n *node) (string, bool) {
	if n.kind == list || n.kind == mapping {
		e.fail("must be a single value, not %s; quote it if it is meant as text", n.kind)
		return "", false
	}
	if eatenBackslash().MatchString(n.text) {
		e.fail(`is a Windows path in which \ began an escape; double each \, or use /`)
		return "", false
	}
	if curlyQuoted().MatchString(n.text) {
		e.warn("is in curly quotes, which count as part of the value")
	}
	text, err := e.expand(n.text)
	if err != nil {
		e.fail("%v", err)
	}
	return text, err == nil
}

var (
	// "C:\tools\node" is valid JSON and YAML, and holds a tab and a line break.
	eatenBackslash = lazy.Regexp(`^[A-Za-z]:(?:[\\/][^\a-\r\x1b]*)?[\a-\r\x1b]\S`)
	curlyQuoted    = lazy.Regexp(`^[“‘„].*[”’“]$`)
)

func (e *entry) trimmed(n *node) (string, bool) {
	text, ok := e.text(n)
	if trimmed := strings.TrimSpace(text); trimmed != text {
		e.warn("has whitespace around its value, which is removed")
		return trimmed, ok
	}
	return text, ok
}

func (e *entry) path(n *node) (string, bool) {
	text, ok := e.trimmed(n)
	return homedir.Expand(text), ok
}

func (e *entry) paths(n *node) ([]string, bool) {
	paths, ok := e.texts(n)
	for i, path := range paths {
		paths[i] = homedir.Expand(strings.TrimSpace(path))
	}
	return paths, ok
}

func (e *entry) word(n *node) (string, bool) {
	text, ok := e.text(n)
	return strings.ToLower(strings.TrimSpace(text)), ok
}

func parseFlag(text string) (on, ok bool) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on", "1":
		return true, true
	case "false", "no", "off", "0":
		return false, true
	}
	return false, false
}

func (e *entry) flag(n *node) (on, ok bool) {
	text, ok := e.text(n)
	if !ok {
		return false, false
	}
	on, ok = parseFlag(text)
	if !ok {
		e.fail("%s is not true or false", quoted(n))
	}
	return on, ok
}

func (e *entry) number(n *node) (float64, bool) {
	text, ok := e.word(n)
	number, err := strconv.ParseFloat(text, 64)
	if ok && (err != nil || math.IsNaN(number) || math.IsInf(number, 0)) {
		e.fail("%s is not a number", quoted(n))
		return 0, false
	}
	return number, ok
}

func (e *entry) count(n *node) (int, bool) {
	number, ok := e.number(n)
	if ok && (number != math.Trunc(number) || math.Abs(number) > math.MaxInt32) {
		e.fail("%s is not a whole number up to %d", quoted(n), math.MaxInt32)
		return 0, false
	}
	return int(number), ok
}

func (e *entry) duration(n *node) (time.Duration, bool) {
	text, ok := e.word(n)
	spelled := text
	if seconds, err := strconv.ParseFloat(text, 64); err == nil {
		spelled = strconv.FormatFloat(seconds, 'f', -1, 64) + "s"
	}
	d, err := time.ParseDuration(spelled)
	if ok && err != nil {
		e.fail("%s is not a time: give seconds (90, 1.5) or a duration (90s, 5m)", quoted(n))
	}
	return d, ok && err == nil
}

// texts never returns nil, since an empty list is not the same as none.
func (e *entry) texts(n *node) ([]string, bool) {
	texts := []string{}
	for _, item := range n.elements() {
		e.line = item.line
		if item.kind == null && item.text == "" {
			e.fail(`has an empty item; write "" if it is meant`)
		} else if text, ok := e.text(item); ok {
			texts = append(texts, text)
		}
	}
	return texts, true
}

func textValue(field *string) value {
	return value{into(field, (*entry).trimmed), showUnlessZero(field), "text", nil}
}

func pathValue(field *string) value {
	return value{into(field, (*entry).path), showUnlessZero(field), "text", nil}
}

func flagValue(field *bool) value {
	return value{into(field, (*entry).flag), func() json.RawMessage { return marshal(*field) }, "flag", nil}
}

// negatedFlag binds a key that is true by default to a field that is false by default.
func negatedFlag(field *bool) value {
	read := func(e *entry, n *node) (bool, bool) {
		on, ok := e.flag(n)
		return !on, ok
	}
	return value{into(field, read), func() json.RawMessage { return marshal(!*field) }, "flag", nil}
}

// nonZero refuses a zero, which in the field would silently mean the default.
func nonZero[T comparable](read func(*entry, *node) (T, bool)) func(*entry, *node) (T, bool) {
	return func(e *entry, n *node) (T, bool) {
		v, ok := read(e, n)
		if ok && v == *new(T) {
			e.fail("must be more than 0; leave it out for the default")
		}
		return v, ok
	}
}

func countValue(field *int) value {
	return value{into(field, nonZero((*entry).count)), showUnlessZero(field), "number", nil}
}

func optional[T any](field **T, read func(*entry, *node) (T, bool)) value {
	return value{into(field, func(e *entry, n *node) (*T, bool) {
		v, ok := read(e, n)
		return &v, ok
	}), showUnlessZero(field), "number", nil}
}

func durationValue(field *time.Duration) value {
	v := durationOrOff(field)
	v.decode = into(field, nonZero((*entry).duration))
	return v
}

func durationOrOff(field *time.Duration) value {
	return value{into(field, (*entry).duration), func() json.RawMessage {
		if *field == 0 {
			return nil
		}
		return marshal(field.Seconds())
	}, "time", nil}
}

func listValue(field *[]string, read func(*entry, *node) ([]string, bool), schema string) value {
	return value{into(field, read), func() json.RawMessage {
		if *field == nil {
			return nil
		}
		return marshal(*field)
	}, schema, nil}
}

// names takes one name or a list. "a, b" would be one name that matches nothing, and so would
// silently undo an exclusion.
func (e *entry) names(n *node) ([]string, bool) {
	names, ok := e.texts(n)
	for i, name := range names {
		names[i] = strings.TrimSpace(name)
		if strings.ContainsAny(names[i], ",\n") {
			e.fail("holds several names in one value; write a list, such as [a, b]")
		}
	}
	return names, ok
}

func namesValue(field *[]string) value { return listValue(field, (*entry).names, "names") }

// exclusionsValue adds up the lists of all its spellings.
func exclusionsValue(field *[]string) value {
	return listValue(field, func(e *entry, n *node) ([]string, bool) {
		names, ok := e.names(n)
		return slices.Concat(*field, names), ok
	}, "names")
}

// readMap reads a mapping whose keys are the user's own names.
func readMap[V any](e *entry, n *node, read func(*entry, *node) (V, bool)) map[string]V {
	if n.kind != mapping && !n.isEmpty() {
		e.fail("must be a mapping from names to values, not %s", n.kind)
		return nil
	}
	prefix := e.key + "."
	values := map[string]V{}
	for _, m := range e.members(prefix, n) {
		e.key, e.line = prefix+m.key, m.line
		switch {
		case m.value.kind != null:
			e.lines[e.key] = m.line
			values[m.key], _ = read(e, m.value)
		case strings.ContainsAny(m.key, ":="):
			e.fail(noValue)
		case prefix == "headers.":
			e.warn("has no value, so it is not sent")
		}
	}
	return values
}

func mapValue(field *map[string]string, read func(*entry, *node) (string, bool)) value {
	decode := func(e *entry, n *node) { *field = readMap(e, n, read) }
	return value{decode, func() json.RawMessage {
		if len(*field) == 0 {
			return nil
		}
		return marshal(*field)
	}, "variables", nil}
}

// A choice is a field's value and its spellings. The first spelling is the one shown.
type choice[T comparable] struct {
	value     T
	spellings string
}

func choiceValue[T comparable](field *T, choices ...choice[T]) value {
	var spellings []string
	meanings := map[string]T{}
	for _, c := range choices {
		for spelling := range strings.FieldsSeq(c.spellings) {
			spellings, meanings[spelling] = append(spellings, spelling), c.value
		}
	}
	read := func(e *entry, n *node) (T, bool) {
		word, ok := e.word(n)
		meaning, known := meanings[word]
		if ok && !known {
			e.fail("%s is not one of %s", quoted(n), strings.Join(spellings, ", "))
		}
		return meaning, known
	}
	return value{into(field, read), func() json.RawMessage {
		for _, spelling := range spellings {
			if meanings[spelling] == *field {
				return marshal(spelling)
			}
		}
		return nil
	}, "", spellings}
}
