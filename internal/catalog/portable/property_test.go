package portable

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
)

// A generator draws schemas and arguments from one small vocabulary, so that they often agree.
type generator struct {
	*rand.Rand
	store string // $defs, or draft 7's definitions
	defs  int    // how many a $ref may name
}

var (
	names   = []string{"a", "b", "c"}
	scalars = []any{nil, true, false, 0.0, 1.0, 2.5, 7.0, "", "a", "long"}
	kinds   = []string{"string", "integer", "number", "boolean", "null", "array", "object"}
)

func pick[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

func several(g *generator, least int, one func() any) []any {
	items := make([]any, least+g.IntN(3))
	for i := range items {
		items[i] = one()
	}
	return items
}

func (g *generator) value(depth int) any {
	switch n := g.IntN(8); {
	case depth > 0 && n == 0:
		return several(g, 0, func() any { return g.value(depth - 1) })
	case depth > 0 && n == 1:
		return g.arguments(depth - 1)
	}
	return pick(g, scalars...)
}

func (g *generator) arguments(depth int) object {
	o := object{}
	for _, name := range names {
		if g.IntN(3) > 0 {
			o[name] = g.value(depth)
		}
	}
	return o
}

func (g *generator) object(depth int) object {
	properties := object{}
	s := object{"properties": properties}
	var required []string
	for _, name := range names {
		if g.IntN(2) == 0 {
			properties[name] = g.schema(depth - 1)
		}
		if g.IntN(5) == 0 {
			required = append(required, name)
			s["required"] = required
		}
	}
	switch g.IntN(14) {
	case 0:
		s["additionalProperties"] = g.IntN(2) == 0
	case 1:
		s["additionalProperties"] = g.schema(depth - 1)
	case 2:
		s["patternProperties"] = object{"^b": g.schema(depth - 1)}
	case 3, 4, 5:
		if depth > 0 {
			s[pick(g, "allOf", "allOf", "anyOf", "oneOf")] = several(g, 1, func() any { return g.object(depth - 1) })
		}
	}
	if g.IntN(2) == 0 {
		s["type"] = "object"
	}
	return s
}

func (g *generator) leaf() object {
	return pick(g,
		object{}, object{"type": pick(g, kinds...)}, object{"type": []string{"string", "number", "null"}},
		object{"const": pick(g, scalars...)}, object{"enum": []any{pick(g, scalars...), "z"}, "type": pick(g, kinds...)},
		object{"minimum": 1}, object{"maxLength": 1}, object{"required": []string{pick(g, names...)}})
}

func (g *generator) schema(depth int) any {
	if depth <= 0 {
		return g.leaf()
	}
	child, union := func() any { return g.schema(depth - 1) }, pick(g, "anyOf", "oneOf")
	switch g.IntN(12) {
	case 0:
		return g.object(depth)
	case 1:
		return pick(g, object{"type": "array"}, object{"items": child()}, object{"type": "array", "contains": child()})
	case 2:
		return object{union: []any{child(), object{"type": "null"}}}
	case 3:
		s := pick(g, object{}, g.leaf())
		s[union] = several(g, 1, func() any { return object{"const": pick(g, scalars...)} })
		return s
	case 4:
		return object{pick(g, union, "allOf"): several(g, 1, child)}
	case 5:
		return pick(g, object{"not": child()}, object{"if": child(), "then": child(), "else": child()})
	case 6:
		return g.IntN(4) > 0
	case 7, 8, 9:
		return g.refer(pick(g, object{"description": "d"}, g.leaf()))
	case 10:
		return pick(g, object{}, object{}, object{"properties": object{"a": object{"$ref": "#"}}})
	}
	return g.leaf()
}

// refer names only an earlier definition, since a validator never returns from a loop of bare $refs.
func (g *generator) refer(s object) object {
	if g.defs > 0 {
		s["$ref"] = fmt.Sprintf("#/%s/d%d", g.store, g.IntN(g.defs))
	}
	return s
}

func (g *generator) document() []byte {
	g.store = pick(g, "$defs", "definitions")
	defs := object{}
	for g.defs = 0; g.defs < 3; g.defs++ {
		defs[fmt.Sprint("d", g.defs)] = pick[any](g, g.schema(2), g.object(1))
	}
	root := g.object(3)
	if g.IntN(8) == 0 {
		root = g.refer(pick(g, root, object{}))
	}
	root[g.store] = defs
	if g.store == "definitions" {
		root["$schema"] = "http://json-schema.org/draft-07/schema#"
	}
	return encode(root)
}

func validator(t *testing.T, text []byte) *jsonschema.Resolved {
	t.Helper()
	var schema jsonschema.Schema
	if err := json.Unmarshal(text, &schema); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	resolved, err := schema.Resolve(nil)
	if err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return resolved
}

func TestAnUnmarkedSchemaAcceptsTheSameArguments(t *testing.T) {
	const schemas, argumentsEach = 1500, 20
	unmarked, valid, invalid := 0, 0, 0
	for seed := range uint64(schemas) {
		g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
		original := g.document()
		root, differences := convert(original)
		portable := encode(root)
		checkForm(t, portable)
		after := validator(t, portable)
		if len(differences) > 0 {
			continue
		}
		unmarked++
		before := validator(t, original)
		for range argumentsEach {
			arguments := g.arguments(2)
			was, is := before.Validate(arguments), after.Validate(arguments)
			if (was == nil) != (is == nil) {
				t.Fatalf("seed %d, arguments %s\n%s: %v\n%s: %v", seed, encode(arguments), original, was, portable, is)
			}
			if was == nil {
				valid++
			} else {
				invalid++
			}
		}
	}
	t.Logf("%d of %d schemas unmarked; under those, %d valid and %d invalid arguments", unmarked, schemas, valid, invalid)
	if unmarked < schemas/2 || min(valid, invalid) < schemas*argumentsEach/5 {
		t.Error("too few cases could have failed")
	}
}
