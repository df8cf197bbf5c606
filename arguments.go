package mcpkeep

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// encodeObject returns a request's params, or the like, as a valid object on one line.
func encodeObject(what string, value any) (json.RawMessage, error) {
	return appendObject(nil, what, value)
}

// appendObject is encodeObject onto the end of to. The result has room for one more byte.
func appendObject(to []byte, what string, value any) ([]byte, error) {
	var whole []byte
	var err error
	switch raw := value.(type) {
	case []byte:
		whole, err = appendRaw(to, raw)
	case json.RawMessage:
		whole, err = appendRaw(to, raw)
	default:
		whole, err = rawjson.Append(to, value)
	}
	if err != nil {
		return nil, fmt.Errorf("the %s: %w", what, err)
	}
	switch encoded := whole[len(to):]; {
	case rawjson.Absent(encoded):
		return append(whole[:len(to)], "{}"...), nil
	case !rawjson.IsObject(encoded):
		return nil, fmt.Errorf("the %s must be a JSON object: a map, a struct or a json.RawMessage of one, not this %T",
			what, value)
	}
	return whole, nil
}

func appendRaw(to, raw []byte) ([]byte, error) {
	line, err := oneLine(raw)
	return append(slices.Grow(to, len(line)+1), line...), err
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

// toolParams returns the params of a tools/call, with the arguments copied only once.
func toolParams(tool string, arguments any) (json.RawMessage, error) {
	const usualSize = 128
	params := append(make([]byte, 0, usualSize), `{"name":`...)
	params = append(rawjson.AppendText(params, tool), `,"arguments":`...)
	params, err := appendObject(params, "arguments", arguments)
	if err != nil {
		return nil, err
	}
	return append(params, '}'), nil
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
