package gateway_test

import (
	"encoding/json"
	"math/rand/v2"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

var oddValues = []string{
	`null`, `true`, `false`, `0`, `-1`, `1.5`, `""`, `"x"`, `"object"`, `"array"`, `"url"`, `"text"`, `"task"`, `"input_required"`,
	`[]`, `{}`, `[null]`, `["a",1]`, `[{}]`, `{"type":"x"}`, `{"a":[]}`,
}

// mutate returns JSON in which about one value in rarity is missing, repeated, wrapped or of another kind.
func mutate(r *rand.Rand, value json.RawMessage, rarity int) json.RawMessage {
	inner := func(value json.RawMessage, keep func(json.RawMessage)) {
		switch r.IntN(4 * rarity) {
		case 0:
		case 1, 2:
			keep(json.RawMessage(oddValues[r.IntN(len(oddValues))]))
		case 3:
			keep(value)
			keep(rawjson.Array(value))
		default:
			keep(mutate(r, value, rarity))
		}
	}
	object := []byte("{")
	if _, isObject := rawjson.Members(value, func(key, member []byte) {
		inner(member, func(kept json.RawMessage) { object = rawjson.AppendMember(object, string(key), kept) })
	}); isObject {
		return append(object, '}')
	}
	var elements []json.RawMessage
	if rawjson.Elements(value, func(element []byte) {
		inner(element, func(kept json.RawMessage) { elements = append(elements, kept) })
	}) {
		return rawjson.Array(elements...)
	}
	return value
}
