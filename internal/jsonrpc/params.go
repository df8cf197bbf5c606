package jsonrpc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// EncodeObject returns a request's params, or the like, as a valid object on one line.
// Raw JSON that is so already is not copied.
func EncodeObject(what string, value any) (json.RawMessage, error) {
	return appendObject(nil, what, value)
}

// appendObject is EncodeObject onto the end of to. Unless to is nil, the result has room for one more byte.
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
		return append(to, "{}"...), nil
	case !rawjson.IsObject(encoded):
		return nil, fmt.Errorf("the %s must be a JSON object: a map, a struct or a json.RawMessage of one, not this %T",
			what, value)
	}
	return whole, nil
}

func appendRaw(to, raw []byte) ([]byte, error) {
	line, err := oneLine(raw)
	if to == nil {
		return slices.Clip(line), err
	}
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
	if len(raw) <= deepest {
		return fastjson.Valid(raw)
	}
	_, depth := rawjson.ValueEnd(raw, 0)
	return depth > 0 && depth <= deepest && fastjson.Valid(raw)
}

// ToolParams returns the params of a tools/call, with the arguments copied only once.
func ToolParams(tool string, arguments any) (json.RawMessage, error) {
	const usualSize = 128
	params := append(make([]byte, 0, usualSize), `{"name":`...)
	params = append(rawjson.AppendText(params, tool), `,"arguments":`...)
	params, err := appendObject(params, "arguments", arguments)
	if err != nil {
		return nil, err
	}
	return append(params, '}'), nil
}

// maxParams bounds the members of a request's params, of which the protocol has a handful.
const maxParams = 1024

var errTooManyParams = fmt.Errorf("the params have more than the limit of %d members", maxParams)

// Params are a request's, taken apart.
type Params struct {
	// Rest is all but _meta, whose value is Meta. Name is the text of that member.
	Rest, Meta json.RawMessage
	Name       string
	// Resumes is set if they carry on a call that an earlier request has begun.
	Resumes bool
}

// SplitParams reads a valid object once. It refuses a key that is there twice, in any case of letters:
// the server might read another tool's name, or other arguments, than those that were checked.
func SplitParams(params json.RawMessage) (Params, error) {
	type member struct{ key, value []byte }
	split := Params{Rest: params}
	others := make([]member, 0, 8)
	var err error
	seen := map[string]bool{}
	rawjson.Members(params, func(key, value []byte) {
		if len(seen) == maxParams {
			err = errTooManyParams
			return
		}
		folded := strings.Map(foldCase, string(key))
		if seen[folded] {
			err = fmt.Errorf("the params have the key %.100q twice", key)
		}
		seen[folded] = true
		switch string(key) {
		case "_meta":
			split.Meta = value
			return
		case "name":
			split.Name, _ = rawjson.Text(value)
		case "requestState", "inputResponses":
			split.Resumes = split.Resumes || !rawjson.Absent(value)
		}
		others = append(others, member{key, value})
	})
	switch {
	case err != nil, split.Meta == nil:
		return split, err
	case rawjson.Absent(split.Meta):
		split.Meta = nil
	case !rawjson.IsObject(split.Meta):
		return split, errors.New("_meta must be a JSON object")
	}
	rest := append(make([]byte, 0, len(params)), '{')
	for _, m := range others {
		rest = rawjson.AppendMember(rest, string(m.key), m.value)
	}
	rest = append(rest, '}')
	split.Rest = rest
	return split, nil
}

func foldCase(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }
