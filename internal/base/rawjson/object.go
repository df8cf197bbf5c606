package rawjson

import (
	"encoding/json"
	"maps"
	"slices"
)

// Object is a JSON object whose members are as they were written. It suits one that is read or changed in
// several places; for one member, [Get] and [With] are cheaper.
type Object map[string]json.RawMessage

// ObjectOf shares data with its members. It is empty for anything but an object.
func ObjectOf(data []byte) Object {
	o := Object{}
	if _, ok := Members(data, func(key, value []byte) { o[string(key)] = value }); !ok {
		clear(o)
	}
	return o
}

// Text returns a member that is a string, or "".
func (o Object) Text(key string) string {
	text, _ := Text(o[key])
	return text
}

// Has reports whether a member is there, and is neither null nor false.
func (o Object) Has(key string) bool { return IsSet(o[key]) }

// IsSet reports whether a value is there, and is neither null nor false.
func IsSet(value []byte) bool { return !Absent(value) && string(value) != "false" }

// Encode writes the members in the order of their keys, without those that are empty.
func (o Object) Encode() json.RawMessage {
	size := len("{}")
	for key, value := range o {
		size += len(key) + len(value) + len(`"":,`)
	}
	encoded := append(make([]byte, 0, size), '{')
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if len(o[key]) > 0 {
			encoded = AppendMember(encoded, key, o[key])
		}
	}
	return append(encoded, '}')
}

// ElementsOf returns nil for anything but an array.
func ElementsOf(data []byte) (elements []json.RawMessage) {
	if !Elements(data, func(value []byte) { elements = append(elements, value) }) {
		return nil
	}
	return elements
}

// Array writes the elements as one.
func Array(elements ...json.RawMessage) json.RawMessage {
	encoded := []byte{'['}
	for i, element := range elements {
		if i > 0 {
			encoded = append(encoded, ',')
		}
		encoded = append(encoded, element...)
	}
	return append(encoded, ']')
}
