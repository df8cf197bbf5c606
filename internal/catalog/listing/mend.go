package listing

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// This file repairs what PHP and Lua servers write. Their languages have one type for both lists
// and maps, so an empty object comes out as [], and an empty list as {}. Only the faulty value is
// replaced: the rest of a schema stays the server's own text.

// maxMendDepth is how many schemas deep the repairs reach.
const maxMendDepth = 16

const (
	emptyObject = `{}`
	emptyList   = `[]`
)

// mayNeedMending spares nearly every schema the walk. Each fault is a null, an empty list, or an
// object after "required".
func mayNeedMending(schema []byte) bool {
	return bytes.Contains(schema, []byte("null")) || follows(schema, "[", "]") || follows(schema, `"required"`, "{")
}

// follows reports whether next comes after some first, with only spaces and colons between them.
func follows(text []byte, first, next string) bool {
	for {
		_, rest, found := bytes.Cut(text, []byte(first))
		if !found {
			return false
		}
		text = bytes.TrimLeft(rest, ": \t\r\n")
		if bytes.HasPrefix(text, []byte(next)) {
			return true
		}
	}
}

func isEmptyList(value []byte) bool {
	inside, opens := bytes.CutPrefix(value, []byte("["))
	return opens && string(bytes.TrimSpace(inside)) == "]"
}

// mend repairs the parts of a tool, and reports whether any needed it.
func (t *Tool) mend() (mended bool) {
	for _, part := range []*json.RawMessage{&t.InputSchema, &t.OutputSchema, &t.Annotations, &t.Meta, &t.Execution} {
		if isEmptyList(*part) {
			*part = nil
			mended = true
		}
	}
	for _, schema := range []*json.RawMessage{&t.InputSchema, &t.OutputSchema} {
		if !mayNeedMending(*schema) {
			continue
		}
		repaired := mendSchema(*schema, maxMendDepth)
		mended = mended || !bytes.Equal(repaired, *schema)
		*schema = repaired
	}
	return mended
}

func mendSchema(schema []byte, depthLeft int) []byte {
	if isEmptyList(schema) {
		return []byte(emptyObject)
	}
	if depthLeft == 0 || !rawjson.IsObject(schema) {
		return schema
	}
	mendInner := func(_ string, inner []byte) []byte { return mendSchema(inner, depthLeft-1) }
	return replaceValues(schema, func(keyword string, value []byte) []byte {
		switch keyword {
		case "properties", "patternProperties", "$defs", "definitions":
			if isEmptyList(value) || rawjson.Absent(value) {
				return []byte(emptyObject)
			}
			return replaceValues(value, mendInner)
		case "anyOf", "oneOf", "allOf", "prefixItems":
			return replaceValues(value, mendInner)
		case "items", "additionalProperties":
			return mendInner(keyword, value)
		case "required":
			return mendRequired(value)
		default:
			return value
		}
	})
}

// mendRequired also takes {"0":"a","2":"b"}, which is how PHP writes a list with a gap in it.
func mendRequired(value []byte) []byte {
	if rawjson.Absent(value) {
		return []byte(emptyList)
	}
	if !rawjson.IsObject(value) {
		return value
	}
	var names [][]byte
	replaceValues(value, func(_ string, name []byte) []byte {
		names = append(names, name)
		return name
	})
	return slices.Concat([]byte("["), bytes.Join(names, []byte(",")), []byte("]"))
}

// replaceValues returns an object or a list with each of its values replaced, and all else as it
// was written. The key of a list's value is empty. Any other JSON is returned as it is.
func replaceValues(container []byte, replace func(key string, value []byte) []byte) []byte {
	decoder := json.NewDecoder(bytes.NewReader(container))
	if _, err := decoder.Token(); err != nil {
		return container
	}
	var replaced []byte
	copied := 0
	for decoder.More() {
		var key string
		if rawjson.IsObject(container) {
			token, err := decoder.Token()
			if err != nil {
				return container
			}
			key, _ = token.(string)
		}
		var value json.RawMessage
		if decoder.Decode(&value) != nil {
			return container
		}
		end := int(decoder.InputOffset())
		replaced = append(replaced, container[copied:end-len(value)]...)
		replaced = append(replaced, replace(key, value)...)
		copied = end
	}
	return append(replaced, container[copied:]...)
}
