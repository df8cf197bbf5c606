package portable

import (
	"maps"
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
		allowed := allowedKinds(branch)
		for _, value := range own {
			kind := kindOf(value)
			if !slices.Contains(allowed, kind) {
				return nil
			}
			values, kinds = append(values, value), append(kinds, kind)
		}
	}
	count := len(values)
	values, kinds = distinct(values), distinct(kinds)
	if exclusive && len(values) < count {
		return nil
	}
	if len(kinds) == 1 {
		return object{"enum": values, "type": kinds[0]}
	}
	return object{"enum": values, "type": kinds}
}

// allowedKinds returns those of kindOf's results that the type of s lets through.
func allowedKinds(s object) []string {
	declared := types(s)
	isRefused := func(kind string) bool {
		isNumber := kind == "integer" && slices.Contains(declared, "number")
		return s["type"] != nil && !slices.Contains(declared, kind) && !isNumber
	}
	return slices.DeleteFunc([]string{"null", "string", "boolean", "integer"}, isRefused)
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

func foldNull(branches []any) object {
	isNull := func(item any) bool { return asObject(item)["type"] == "null" && only(asObject(item), "type") }
	if len(branches) != 2 || isNull(branches[0]) == isNull(branches[1]) {
		return nil
	}
	other := maps.Clone(asObject(branches[1-slices.IndexFunc(branches, isNull)]))
	kind, simple := other["type"].(string)
	// These would judge null too.
	for _, key := range []string{"enum", "const", "anyOf", "oneOf", "allOf", "not", "if"} {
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
	var parts []object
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
		parts = append(parts, branches...)
	}
	if root["type"] != nil && !slices.Contains(types(root), "object") {
		c.note("the root is taken to be an object, though its type says otherwise")
	}
	delete(root, "type")
	for _, key := range []string{"not", "if", "then", "else", "enum", "const"} {
		if _, has := root[key]; has {
			c.note("the root's " + key + " is left out")
			delete(root, key)
		}
	}
	parts = slices.DeleteFunc(parts, func(part object) bool {
		if root["description"] == nil && part["description"] != nil {
			root["description"] = part["description"]
		}
		return only(part)
	})
	if len(parts) == 1 && only(root) {
		return combine(parts[0], root)
	} else if len(parts) > 0 {
		c.absorb(root, parts)
	}
	return root
}

// absorb adds to root what the parts demand.
func (c *converter) absorb(root object, parts []object) {
	required, _ := root["required"].([]any)
	for _, part := range parts {
		if !only(part, "properties", "required") || !isOpen(root) {
			c.note("the root's parts are merged, keeping only their properties and required names")
		}
		own, _ := part["required"].([]any)
		required = append(required, own...)
	}
	root["properties"], root["required"] = mergeProperties(slices.Insert(parts, 0, root), "allOf"), required
}

// either returns an object with every branch's properties, which requires what they all require.
func either(branches []object) object {
	demands := map[string]int{}
	for _, branch := range branches {
		for _, name := range distinct(texts(branch["required"])) {
			demands[name]++
		}
	}
	var required []any
	for _, name := range texts(branches[0]["required"]) {
		if demands[name] == len(branches) {
			required = append(required, name)
		}
	}
	return object{"properties": mergeProperties(branches, "anyOf"), "required": required}
}

// mergeProperties returns the properties of all the parts. Those that share a name go under combinator.
func mergeProperties(parts []object, combinator string) object {
	byName := map[string][]any{}
	for _, part := range parts {
		for name, schema := range asObject(part["properties"]) {
			byName[name] = append(byName[name], schema)
		}
	}
	properties := object{}
	for name, schemas := range byName {
		// A schema that accepts anything adds nothing to an allOf, and is the whole of an anyOf.
		count := len(schemas)
		schemas = slices.DeleteFunc(schemas, func(s any) bool { return len(asObject(s)) == 0 })
		anything := len(schemas) == 0 || combinator == "anyOf" && len(schemas) < count
		schemas = distinct(schemas)
		switch {
		case anything:
			properties[name] = object{}
		case len(schemas) == 1:
			properties[name] = schemas[0]
		default:
			merged := object{combinator: schemas}
			foldUnion(merged)
			properties[name] = merged
		}
	}
	return properties
}
