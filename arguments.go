package mcpkeep

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// encodeObject returns a tool's arguments, or a request's params, as a valid object on one line.
// Raw JSON that is so already is returned as it is.
func encodeObject(what string, value any) (json.RawMessage, error) {
	var encoded json.RawMessage
	var err error
	switch raw := value.(type) {
	case []byte:
		encoded, err = oneLine(raw)
	case json.RawMessage:
		encoded, err = oneLine(raw)
	default:
		encoded, err = rawjson.Encode(value)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("the %s: %w", what, err)
	case rawjson.Absent(encoded):
		return json.RawMessage("{}"), nil
	case !rawjson.IsObject(encoded):
		return nil, fmt.Errorf("the %s must be a JSON object: a map, a struct or a json.RawMessage of one, not this %T", what, value)
	}
	return encoded, nil
}

func oneLine(raw []byte) (json.RawMessage, error) {
	raw = bytes.TrimSpace(raw)
	hasLineBreak := bytes.IndexByte(raw, '\n') >= 0 || bytes.IndexByte(raw, '\r') >= 0
	if len(raw) == 0 || !hasLineBreak && isShallowAndValid(raw) {
		return raw, nil
	}
	var compact bytes.Buffer
	err := json.Compact(&compact, raw)
	return compact.Bytes(), err
}

// isShallowAndValid keeps deep nesting from the quick check, which recurses.
func isShallowAndValid(raw []byte) bool {
	const deepest = 1000
	_, depth := rawjson.ValueEnd(raw, 0)
	return depth > 0 && depth <= deepest && fastjson.Valid(raw)
}

// toolParams returns the params of a tools/call.
func toolParams(tool string, arguments json.RawMessage) json.RawMessage {
	const punctuation = 32
	params := make([]byte, 0, len(tool)+len(arguments)+punctuation)
	params = rawjson.AppendText(append(params, `{"name":`...), tool)
	params = append(append(params, `,"arguments":`...), arguments...)
	return append(params, '}')
}

// splitParams takes _meta out of a request's params. It refuses a key that is there twice, in any case of
// letters: the server might read another tool's name, or other arguments, than those that were checked.
func splitParams(params json.RawMessage) (rest, meta json.RawMessage, err error) {
	seen := map[string]bool{}
	rawjson.Members(params, func(key, value []byte) {
		folded := strings.ToLower(strings.ToUpper(string(key)))
		if seen[folded] {
			err = fmt.Errorf("the params have the key %.100q twice", key)
		}
		seen[folded] = true
		if string(key) == "_meta" {
			meta = value
		}
	})
	switch {
	case err != nil:
		return nil, nil, err
	case meta == nil:
		return params, nil, nil
	case !rawjson.IsObject(meta) && !rawjson.Absent(meta):
		return nil, nil, errors.New("_meta must be a JSON object")
	}
	return rawjson.Without(params, "_meta"), meta, nil
}
