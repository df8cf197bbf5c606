// Package portable rewrites a tool's JSON Schema into the subset that model providers accept.
// Schemas are free-form JSON, so this package works on decoded JSON values.
package portable

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

type object = map[string]any

const (
	maxRepeats = 2       // of one $ref within itself
	maxNodes   = 10_000  // after inlining
	maxBytes   = 2 << 20 // likewise: a $ref repeats all the text of its target
	maxDepth   = 64
)

type converter struct {
	base         any      // what a $ref is relative to: the root, or the nearest part with an $id
	refIsAlone   bool     // up to draft 7, the keywords beside a $ref do not count
	open         []string // the $refs being inlined
	nodes, bytes int
	notes        []string
}

// Convert returns the portable form of schema, and its caveats: each way in which it accepts other
// arguments, and then each part of it that a provider may still refuse.
func Convert(schema json.RawMessage) (json.RawMessage, []string) {
	root, differences := convert(schema)
	return encode(root), append(differences, refusals(root)...)
}

func convert(schema json.RawMessage) (root object, differences []string) {
	c := &converter{}
	decoder := json.NewDecoder(bytes.NewReader(schema))
	decoder.UseNumber()
	if decoder.Decode(&c.base) != nil {
		c.note("the schema is not JSON, or is nested too deeply to read, so any object is accepted")
		c.base = object{}
	}
	dialect, _ := asObject(c.base)["$schema"].(string)
	c.refIsAlone = strings.Contains(dialect, "/draft-0")
	root = c.flatten(c.schema(c.base, 0))
	if _, has := root["properties"].(object); !has {
		root["properties"] = object{}
	}
	root["type"] = "object"
	c.fixRequired(root)
	return root, c.notes
}

func encode(value any) []byte {
	encoded, _ := rawjson.Encode(value) // it holds only decoded JSON
	return encoded
}

func (c *converter) note(text string) {
	if !slices.Contains(c.notes, text) {
		c.notes = append(c.notes, text)
	}
}

const tooLarge = "the schema is too large or too deep, so parts of it accept anything"

// schema returns a converted copy of value.
func (c *converter) schema(value any, depth int) object {
	source, isObject := value.(object)
	c.nodes++
	switch {
	case value == true, isEmptyList(value):
		return object{}
	case value == false:
		return object{"not": object{}}
	case !isObject:
		c.note("a part that is not a schema accepts anything")
		return object{}
	case c.nodes > maxNodes || c.bytes > maxBytes || depth > maxDepth:
		c.note(tooLarge)
		return object{}
	}
	if hasID(source) {
		restore := c.rebase(source)
		defer restore()
	}
	out := object{}
	ref, isRef := source["$ref"].(string)
	c.bytes += len(ref)
	for _, key := range slices.Sorted(maps.Keys(source)) {
		c.bytes += len(key)
		overruled := isRef && c.refIsAlone && !describes(key)
		if !overruled {
			c.keyword(out, key, source[key], depth+1)
		}
	}
	modernBound(out, "minimum", "exclusiveMinimum")
	modernBound(out, "maximum", "exclusiveMaximum")
	foldUnion(out)
	if _, has := out["items"]; !has && slices.Contains(types(out), "array") {
		out["items"] = object{}
	}
	c.fixRequired(out)
	if isRef {
		return combine(c.inline(ref, depth), out)
	}
	return out
}

// keyword adds to out the portable form of one keyword, if it has one.
func (c *converter) keyword(out object, key string, value any, depth int) {
	list, isList := value.([]any)
	if wouldLose(key, value) {
		c.note("a value of " + key + " that is not valid JSON Schema is left out")
	}
	switch key {
	case "$ref", "$defs", "definitions", "$schema", "$id", "$anchor", "$dynamicAnchor", "$comment":
	case "$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems", "additionalItems", "dependencies":
		c.note(key + " is left out")
	case "properties", "patternProperties", "dependentSchemas":
		out[key] = c.namedSchemas(asObject(value), depth)
	case "anyOf", "oneOf", "allOf", "prefixItems":
		if len(list) > 0 {
			out[key] = c.schemas(list, depth)
		}
	case "items":
		if isList && len(list) > 0 {
			c.note("a tuple's items accept anything")
			value = true
		}
		out[key] = c.schema(value, depth)
	case "additionalProperties":
		if _, isFlag := value.(bool); !isFlag {
			value = c.schema(value, depth)
		}
		out[key] = value
	case "not", "if", "then", "else", "contains", "propertyNames", "contentSchema":
		out[key] = c.schema(value, depth)
	case "dependentRequired":
		if isEmptyList(value) {
			value = object{}
		}
		c.data(out, key, value)
	case "type":
		if len(list) == 1 {
			value = list[0]
		}
		c.data(out, key, value)
	default:
		c.data(out, key, value)
	}
}

// isEmptyList also means an empty object, which PHP writes as [].
func isEmptyList(value any) bool {
	list, isList := value.([]any)
	return isList && len(list) == 0
}

// wouldLose reports whether a keyword that is rewritten says something in a shape that cannot be read.
func wouldLose(key string, value any) bool {
	list, isList := value.([]any)
	_, isObject := value.(object)
	_, isText := value.(string)
	if value == nil || isEmptyList(value) {
		return false
	}
	switch key {
	case "$ref":
		return !isText
	case "properties", "patternProperties", "dependentSchemas":
		return !isObject
	case "anyOf", "oneOf", "allOf", "prefixItems":
		return !isList
	case "required": // in draft 3, a flag on the property itself
		return value != false && (!isList || len(texts(value)) < len(list))
	}
	return false
}

// data copies a keyword whose value is not a schema.
func (c *converter) data(out object, key string, value any) {
	text := encode(value)
	c.bytes += len(text)
	isData := key == "const" || key == "enum" || key == "dependentRequired" || describes(key)
	// An unknown keyword that holds a $ref is a store of definitions, as OpenAPI's components is.
	isStore := !isData && bytes.Contains(text, []byte(`"$ref":`))
	switch {
	case isStore:
	case isDeeperThan(maxDepth, value):
		c.note(tooLarge)
	default:
		out[key] = value
	}
}

func isDeeperThan(levels int, value any) bool {
	members, isList := value.([]any)
	if !isList {
		members = slices.Collect(maps.Values(asObject(value)))
	}
	return slices.ContainsFunc(members, func(member any) bool { return levels == 0 || isDeeperThan(levels-1, member) })
}

// modernBound rewrites draft 4's flag as the number that later drafts, and so providers, demand.
func modernBound(s object, inclusive, exclusive string) {
	isExclusive, isFlag := s[exclusive].(bool)
	if !isFlag {
		return
	}
	delete(s, exclusive)
	if isExclusive && s[inclusive] != nil {
		s[exclusive] = s[inclusive]
		delete(s, inclusive)
	}
}

func (c *converter) namedSchemas(children object, depth int) object {
	converted := object{}
	for _, name := range slices.Sorted(maps.Keys(children)) {
		c.bytes += len(name)
		converted[name] = c.schema(children[name], depth)
	}
	return converted
}

func (c *converter) schemas(list []any, depth int) (converted []any) {
	for _, item := range list {
		converted = append(converted, c.schema(item, depth))
	}
	return converted
}

// fixRequired leaves required naming only properties that exist. It declares a missing one where
// that changes nothing, since a model would otherwise never send it.
func (c *converter) fixRequired(s object) {
	var kept []any
	properties := asObject(s["properties"])
	for _, name := range distinct(texts(s["required"])) {
		if properties[name] == nil && !isOpen(s) {
			c.note("a required name that is not among the properties is left out")
			continue
		}
		kept = append(kept, name)
		if properties == nil {
			properties = object{}
			s["properties"] = properties
		}
		if properties[name] == nil {
			properties[name] = object{}
		}
	}
	s["required"] = kept
	if len(kept) == 0 {
		delete(s, "required")
	}
}

// isOpen reports whether s takes any value under a name that it does not declare.
func isOpen(s object) bool {
	extra, isSchema := s["additionalProperties"].(object)
	return s["additionalProperties"] != false && (!isSchema || only(extra))
}

// distinct keeps the first of each value.
func distinct[T any](values []T) (kept []T) {
	seen := map[string]bool{}
	for _, value := range values {
		if key := string(encode(value)); !seen[key] {
			seen[key], kept = true, append(kept, value)
		}
	}
	return kept
}

func asObject(value any) object {
	o, _ := value.(object)
	return o
}

func texts(value any) (all []string) {
	list, _ := value.([]any)
	for _, item := range list {
		if text, ok := item.(string); ok {
			all = append(all, text)
		}
	}
	return all
}

func types(s object) []string {
	if one, ok := s["type"].(string); ok {
		return []string{one}
	}
	return texts(s["type"])
}

func describes(key string) bool {
	return slices.Contains([]string{"title", "description", "default", "examples", "deprecated"}, key)
}

// only reports whether s has no keywords but these, and those that merely describe.
func only(s object, keys ...string) bool {
	for key := range s {
		if !slices.Contains(keys, key) && !describes(key) {
			return false
		}
	}
	return true
}
