package portable

import (
	"maps"
	"reflect"
	"slices"
)

// combine returns a schema that demands both a and b.
func combine(a, b object) object {
	if !only(b) && !only(a) {
		return object{"allOf": []any{a, b}}
	}
	merged := maps.Clone(a)
	maps.Copy(merged, b)
	return merged
}

// foldUnion rewrites, where that is exact, a union of constants as an enum and a union with null as a list of types.
func foldUnion(s object) {
	for _, key := range []string{"anyOf", "oneOf"} {
		branches, _ := s[key].([]any)
		if len(branches) == 0 || !only(s, key, "type") {
			continue
		}
		folded := foldConstants(branches, key == "oneOf")
		if folded == nil && s["type"] == nil {
			folded = foldNull(branches)
		}
		if folded != nil {
			delete(s, key)
			maps.Copy(folded, s)
			maps.Copy(s, folded)
		}
	}
}

// foldConstants handles text, flags, whole numbers and null: the values whose equality is plain.
func foldConstants(branches []any, exclusive bool) object {
	var values, kinds []any
	for _, item := range branches {
		branch := asObject(item)
		own, _ := branch["enum"].([]any)
		switch constant, isConstant := branch["const"]; {
		case isConstant && only(branch, "const", "type"):
			own = []any{constant}
		case branch["type"] == "null" && only(branch, "type"):
			own = []any{nil}
		case len(own) == 0 || !only(branch, "enum", "type"):
			return nil
		}
		for _, value := range own {
			kind := kindOf(value)
			if kind == "" || branch["type"] != nil && !admits(branch, kind) || exclusive && slices.Contains(values, value) {
				return nil
			}
			values, kinds = appendNew(values, value), appendNew(kinds, kind)
		}
	}
	if len(kinds) == 1 {
		return object{"enum": values, "type": kinds[0]}
	}
	return object{"enum": values, "type": kinds}
}

func admits(s object, kind string) bool {
	return slices.Contains(types(s), kind) || kind == "integer" && slices.Contains(types(s), "number")
}

func kindOf(value any) string {
	switch value := value.(type) {
	case nil:
		return "null"
	case string:
		return "string"
	case bool:
		return "boolean"
	case interface{ Int64() (int64, error) }:
		if _, err := value.Int64(); err == nil {
			return "integer"
		}
	}
	return ""
}

func appendNew(list []any, value any) []any {
	if slices.ContainsFunc(list, func(other any) bool { return reflect.DeepEqual(other, value) }) {
		return list
	}
	return append(list, value)
}

func foldNull(branches []any) object {
	isNull := func(item any) bool { return asObject(item)["type"] == "null" && only(asObject(item), "type") }
	if len(branches) != 2 || isNull(branches[0]) == isNull(branches[1]) {
		return nil
	}
	other := maps.Clone(asObject(branches[1-slices.IndexFunc(branches, isNull)]))
	kind, simple := other["type"].(string)
	for _, key := range []string{"enum", "const", "anyOf", "oneOf", "allOf", "not", "if"} { // these would judge null too
		if _, has := other[key]; has {
			return nil
		}
	}
	if !simple || kind == "null" {
		return nil
	}
	other["type"] = []any{kind, "null"}
	return other
}

// flatten merges a root's combinators into one object schema, which is all that providers take there.
func (c *converter) flatten(root object) object {
	for _, key := range []string{"allOf", "anyOf", "oneOf"} {
		items, _ := root[key].([]any)
		delete(root, key)
		var branches []object
		for _, item := range items {
			branches = append(branches, c.flatten(asObject(item)))
		}
		if key != "allOf" && len(branches) > 1 {
			c.note("the root's " + key + " is merged into one object, so its choice is not enforced")
			branches = []object{either(branches)}
		}
		for _, branch := range branches {
			c.absorb(root, branch)
		}
	}
	for _, key := range []string{"not", "if", "then", "else", "enum", "const"} {
		if _, has := root[key]; has {
			c.note("the root's " + key + " is left out")
			delete(root, key)
		}
	}
	return root
}

// absorb adds to root what branch demands.
func (c *converter) absorb(root, branch object) {
	if !only(branch, "type", "properties", "required") || root["additionalProperties"] != nil || root["patternProperties"] != nil {
		c.note("the root's parts are merged, keeping only their properties and required names")
	}
	properties := object{}
	maps.Copy(properties, asObject(root["properties"]))
	for name, schema := range asObject(branch["properties"]) {
		if known := asObject(properties[name]); known != nil && !reflect.DeepEqual(known, schema) {
			schema = combine(known, asObject(schema))
		}
		properties[name] = schema
	}
	root["properties"] = properties
	required, _ := root["required"].([]any)
	for _, name := range texts(branch["required"]) {
		required = appendNew(slices.Clip(required), name)
	}
	if root["required"] = required; root["description"] == nil && branch["description"] != nil {
		root["description"] = branch["description"]
	}
}

// either returns an object with every branch's properties, which requires what they all require.
func either(branches []object) object {
	choices := map[string][]any{}
	for _, branch := range branches {
		for name, schema := range asObject(branch["properties"]) {
			choices[name] = appendNew(choices[name], schema)
		}
	}
	properties := object{}
	for name, schemas := range choices {
		if properties[name] = schemas[0]; len(schemas) > 1 {
			union := object{"anyOf": schemas}
			foldUnion(union)
			properties[name] = union
		}
	}
	var required []any
	for _, name := range texts(branches[0]["required"]) {
		if !slices.ContainsFunc(branches, func(b object) bool { return !slices.Contains(texts(b["required"]), name) }) {
			required = append(required, name)
		}
	}
	return object{"properties": properties, "required": required}
}
