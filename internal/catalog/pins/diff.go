package pins

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

// maxPathBytes keeps a difference in proportion to its definitions. Under a longer path, values
// are shown whole.
const maxPathBytes = 200

// Diff describes how one definition differs from another, which is nil for a new tool. Each place
// that differs gets a line with its path, then one with "- " and the old value, one with "+ " and the
// new, or both. Nothing is cut, and whatever a person could not see is written as an escape.
func Diff(accepted, current json.RawMessage) string {
	if accepted == nil {
		accepted = json.RawMessage("{}")
	}
	var text strings.Builder
	writeDiff(&text, "", accepted, current)
	return strings.TrimSuffix(text.String(), "\n")
}

func writeDiff(text *strings.Builder, path string, before, after json.RawMessage) {
	if listing.SameJSON(before, after) {
		return
	}
	old, current := parseObject(before), parseObject(after)
	if old != nil && current != nil && len(path) <= maxPathBytes {
		added := slices.DeleteFunc(current.keys, func(key string) bool { return old.values[key] != nil })
		for _, key := range slices.Concat(old.keys, added) {
			writeDiff(text, join(path, key), old.values[key], current.values[key])
		}
		return
	}
	fmt.Fprintf(text, "%s:\n", path)
	if before != nil {
		fmt.Fprintf(text, "- %s\n", Visible(string(before)))
	}
	if after != nil {
		fmt.Fprintf(text, "+ %s\n", Visible(string(after)))
	}
}

type object struct {
	keys   []string
	values map[string]json.RawMessage
}

// parseObject returns nil for what is no object, and for one that repeats a key: that must be shown
// whole, or one of the values would go unseen.
func parseObject(value json.RawMessage) *object {
	parsed := &object{values: map[string]json.RawMessage{}}
	_, isObject := rawjson.Members(value, func(key, member []byte) {
		parsed.keys = append(parsed.keys, string(key))
		parsed.values[string(key)] = member
	})
	if !isObject || len(parsed.values) < len(parsed.keys) {
		return nil
	}
	return parsed
}

// join quotes any key that could pass for several, or for something else on the screen.
func join(path, key string) string {
	isOdd := func(r rune) bool {
		isPlain := unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("_$-", r)
		return !isPlain || r > unicode.MaxASCII
	}
	if key == "" || strings.ContainsFunc(key, isOdd) {
		key = Visible(fmt.Sprintf("%q", key))
	}
	if path == "" {
		return key
	}
	return path + "." + key
}

// Visible writes as an escape each character that a terminal would obey, or that has no shape.
func Visible(text string) string {
	var shown strings.Builder
	for _, r := range text {
		shapeless := unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
		if unicode.IsPrint(r) && !shapeless {
			shown.WriteRune(r)
			continue
		}
		shown.WriteString(strings.Trim(fmt.Sprintf("%+q", string(r)), `"`))
	}
	return shown.String()
}
