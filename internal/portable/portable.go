// Package portable rewrites a tool's JSON Schema into the subset that model providers accept.
// Schemas are free-form JSON, so this package works on decoded JSON values.
package portable

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

type object = map[string]any

const (
	maxRepeats = 2      // of one $ref within itself
	maxNodes   = 10_000 // after inlining
	maxDepth   = 64
)

type converter struct {
	root  any
	open  []string // the $refs being inlined
	nodes int
	notes []string
}

// Convert returns the portable form of schema, and each way in which it accepts other arguments.
func Convert(schema json.RawMessage) (json.RawMessage, []string) {
	c := &converter{}
	decoder := json.NewDecoder(bytes.NewReader(schema))
	decoder.UseNumber()
	if decoder.Decode(&c.root) != nil {
		c.note("the schema is not JSON, so any object is accepted")
		c.root = object{}
	}
	root := c.flatten(c.schema(c.root, 0))
	if _, has := root["properties"].(object); !has {
		root["properties"] = object{}
	}
	root["type"] = "object"
	c.fixRequired(root)
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(root) // it holds only decoded JSON
	return bytes.TrimSpace(out.Bytes()), c.notes
}

func (c *converter) note(text string) {
	if !slices.Contains(c.notes, text) {
		c.notes = append(c.notes, text)
	}
}

// schema returns a converted copy of value.
func (c *converter) schema(value any, depth int) object {
	source, isObject := value.(object)
	switch c.nodes++; {
	case value == true:
		return object{}
	case value == false:
		return object{"not": object{}}
	case !isObject:
		c.note("a part that is not a schema accepts anything")
		return object{}
	case c.nodes > maxNodes || depth > maxDepth:
		c.note("the schema is too large or too deep, so parts of it accept anything")
		return object{}
	}
	out := object{}
	for _, key := range slices.Sorted(maps.Keys(source)) {
		c.keyword(out, key, source[key], depth+1)
	}
	foldUnion(out)
	if _, has := out["items"]; !has && slices.Contains(types(out), "array") {
		out["items"] = object{}
	}
	c.fixRequired(out)
	if ref, has := source["$ref"].(string); has {
		return combine(c.inline(ref, depth), out)
	}
	return out
}

func (c *converter) keyword(out object, key string, value any, depth int) {
	list, isList := value.([]any)
	switch key {
	case "$ref", "$defs", "definitions", "$schema", "$id", "$anchor", "$dynamicAnchor", "$comment":
	case "$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems", "additionalItems", "dependencies":
		c.note(key + " is left out")
	case "properties", "patternProperties", "dependentSchemas":
		children, converted := asObject(value), object{}
		for _, name := range slices.Sorted(maps.Keys(children)) {
			converted[name] = c.schema(children[name], depth)
		}
		out[key] = converted
	case "anyOf", "oneOf", "allOf", "prefixItems":
		if len(list) > 0 {
			out[key] = c.schemas(list, depth)
		}
	case "items":
		if out[key] = (object{}); isList {
			c.note("a tuple's items accept anything")
		} else {
			out[key] = c.schema(value, depth)
		}
	case "additionalProperties":
		if out[key] = value; value != true && value != false {
			out[key] = c.schema(value, depth)
		}
	case "not", "if", "then", "else", "contains", "propertyNames", "contentSchema":
		out[key] = c.schema(value, depth)
	default:
		out[key] = value
	}
}

func (c *converter) schemas(list []any, depth int) (converted []any) {
	for _, item := range list {
		converted = append(converted, c.schema(item, depth))
	}
	return converted
}

func (c *converter) inline(ref string, depth int) object {
	target, found := c.resolve(ref)
	repeats := len(c.open) - len(slices.DeleteFunc(slices.Clone(c.open), func(open string) bool { return open == ref }))
	switch {
	case !found:
		c.note("a $ref that leads outside the schema, or nowhere, accepts anything")
		return object{}
	case repeats >= maxRepeats:
		c.note("a recursive $ref is followed only " + strconv.Itoa(maxRepeats) + " levels deep")
		if kind, has := asObject(target)["type"]; has {
			return c.schema(object{"type": kind}, 0)
		}
		return object{}
	}
	c.open = append(c.open, ref)
	defer func() { c.open = c.open[:len(c.open)-1] }()
	return c.schema(target, depth+1)
}

// resolve follows a JSON pointer within the schema. It never fetches anything.
func (c *converter) resolve(ref string) (any, bool) {
	pointer, err := url.PathUnescape(ref)
	if err != nil || pointer != "#" && !strings.HasPrefix(pointer, "#/") {
		return nil, false
	}
	at := c.root
	for _, token := range strings.Split(pointer, "/")[1:] {
		token = strings.NewReplacer("~1", "/", "~0", "~").Replace(token)
		list, _ := at.([]any)
		if i, err := strconv.Atoi(token); err == nil && i >= 0 && i < len(list) {
			at = list[i]
		} else if at = asObject(at)[token]; at == nil {
			return nil, false
		}
	}
	return at, true
}

// fixRequired leaves required naming only properties that exist.
func (c *converter) fixRequired(s object) {
	required, isList := s["required"].([]any)
	properties, described := s["properties"].(object)
	switch {
	case !isList:
		delete(s, "required")
	case !described && only(s, "required"): // a bare condition, as in a oneOf
		properties = object{}
		for _, name := range texts(required) {
			properties[name] = object{}
		}
		s["properties"] = properties
	default:
		kept := slices.DeleteFunc(slices.Clone(required), func(name any) bool {
			text, _ := name.(string)
			return properties[text] == nil
		})
		if s["required"] = kept; len(kept) < len(required) {
			c.note("a required name that is not among the properties is left out")
		}
		if len(kept) == 0 {
			delete(s, "required")
		}
	}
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

// only reports whether s has no keywords but these, and those that merely describe.
func only(s object, keys ...string) bool {
	for key := range s {
		if !slices.Contains(keys, key) && !slices.Contains([]string{"title", "description", "default", "examples", "deprecated"}, key) {
			return false
		}
	}
	return true
}
