package fit

import (
	"encoding/json"
	"net/url"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// noticeKey is the member of structuredContent that repeats a notice, since some clients show a model nothing else.
const noticeKey = "mcpkeep_notice"

// WithNotice adds a text for the model to a tool's result that has been fitted. It goes last, since programs read the first block.
func WithNotice(result json.RawMessage, text string) json.RawMessage {
	content := []json.RawMessage{jsonrpc.TextBlock(text)}
	if earlier := rawjson.Get(result, "content"); !isEmpty(earlier) {
		content = []json.RawMessage{rawjson.Inside(earlier), content[0]}
	}
	if structured := rawjson.Get(result, "structuredContent"); rawjson.IsObject(structured) {
		result = rawjson.With(result, "structuredContent", rawjson.With(structured, noticeKey, rawjson.Quote(text)))
	}
	return rawjson.With(result, "content", rawjson.Array(content...))
}

// admitNotice returns an output schema that the results of [WithNotice] fit too. Most need no change.
// It returns nil for one that cannot be made to.
func admitNotice(schema json.RawMessage) json.RawMessage {
	const mostParts = 64
	var targets [][]string
	parts, possible := 0, true
	var widen func(json.RawMessage) json.RawMessage
	widen = func(part json.RawMessage) json.RawMessage {
		parts++
		rawjson.Members(part, func(key, value []byte) {
			switch string(key) {
			case "additionalProperties", "unevaluatedProperties":
				if string(value) != "true" && string(value) != "{}" {
					properties := rawjson.With(rawjson.Get(part, "properties"), noticeKey, []byte(`{"type":"string"}`))
					part = rawjson.With(part, "properties", properties)
				}
			case "allOf", "anyOf", "oneOf":
				var branches []json.RawMessage
				rawjson.Elements(value, func(branch []byte) {
					if possible = possible && parts < mostParts; possible {
						branches = append(branches, widen(branch))
					}
				})
				part = rawjson.With(part, string(key), rawjson.Array(branches...))
			case "$ref":
				path, isLocal := pointerOf(value)
				targets, possible = append(targets, path), possible && isLocal
			case "propertyNames": // zod writes this one for every record
				possible = possible && rawjson.TextAt(value, "type") == "string" && len(rawjson.Without(value, "type")) == len("{}")
			case "patternProperties", "maxProperties", "const", "enum", "not", "if", "dependencies", "dependentSchemas", "$dynamicRef":
				possible = false
			}
		})
		possible = possible && parts < mostParts
		return part
	}
	schema = widen(schema)
	for i := 0; i < len(targets) && possible; i++ {
		schema = replaceAt(schema, targets[i], widen)
	}
	if !possible {
		return nil
	}
	return schema
}

// pointerOf returns the keys that a $ref leads through, if it stays within its own schema.
func pointerOf(ref []byte) (path []string, isLocal bool) {
	text, _ := rawjson.Text(ref)
	pointer, err := url.PathUnescape(text)
	if err != nil || pointer != "#" && !strings.HasPrefix(pointer, "#/") || strings.Count(pointer, "/") > jsonrpc.MaxDepth {
		return nil, false
	}
	for _, key := range strings.Split(pointer, "/")[1:] {
		path = append(path, strings.ReplaceAll(strings.ReplaceAll(key, "~1", "/"), "~0", "~"))
	}
	return path, true
}

// replaceAt changes nothing if the path leads nowhere.
func replaceAt(value json.RawMessage, path []string, replace func(json.RawMessage) json.RawMessage) json.RawMessage {
	if len(path) == 0 {
		return replace(value)
	}
	inner := rawjson.Get(value, path[0])
	if inner == nil {
		return value
	}
	return rawjson.With(value, path[0], replaceAt(inner, path[1:], replace))
}
