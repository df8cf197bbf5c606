// Package result decodes what a tool returned.
//
// The tool has run, so all that can be read of its result is passed on: a part of the wrong shape becomes
// text, and is never dropped in silence.
package result

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// maxBlocks bounds a result's content, since each block costs far more memory than its text does.
const maxBlocks = 100_000

// Decode returns a tool's final result, and the ways in which it deviated.
func Decode(raw json.RawMessage) (*mcp.CallToolResult, jsonrpc.Deviations, *fault.Error) {
	result, deviations, failure := decode(raw)
	if failure == nil || failure.Cause != fault.BadReply {
		return result, deviations, failure
	}
	result, deviations, failure = decode(withoutNaN(raw))
	return result, deviations | jsonrpc.OddResult, failure
}

// IsError reports what Decode would of a result's IsError. It decodes the rest only if that may hold another result.
func IsError(raw []byte) bool {
	var d decoder
	rawjson.Members(raw, d.add)
	if d.toolResult != nil {
		if result, _, failure := Decode(raw); failure == nil {
			return result.IsError
		}
	}
	return !slices.Contains(waysToSayNo, string(d.isError))
}

// textOrNaN matches a string, or one of the words that Python writes for a number that JSON lacks.
var textOrNaN = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)

// withoutNaN puts null for those words, as JavaScript would have.
func withoutNaN(raw []byte) []byte {
	return textOrNaN.ReplaceAllFunc(raw, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return []byte("null")
	})
}

func decode(raw []byte) (*mcp.CallToolResult, jsonrpc.Deviations, *fault.Error) {
	var d decoder
	_, isObject := rawjson.Members(raw, d.add)
	result := &mcp.CallToolResult{}
	if d.complete {
		*result = *sdk().complete
	}
	result.Content = []mcp.Content{}
	d.result = result
	switch {
	case rawjson.Absent(raw):
		d.fail(fault.BadReply, "the result is null")
	case isObject:
		d.readObject(raw)
	default:
		d.readOwnValue(raw)
	}
	if d.failure != nil {
		return nil, 0, d.failure
	}
	return result, d.deviations, nil
}

// A decoder holds a result's members as they were written, and what has been made of them.
type decoder struct {
	content, structured, isError, meta, toolResult []byte
	complete                                       bool
	foreign                                        bool // it has a member that the protocol does not know

	result     *mcp.CallToolResult
	deviations jsonrpc.Deviations
	failure    *fault.Error
}

func (d *decoder) add(key, value []byte) {
	switch string(key) {
	case "content":
		d.content = value
	case "structuredContent":
		d.structured = value
	case "isError":
		d.isError = value
	case "structured_content": // Python's names for the two
		d.structured = d.misnamed(d.structured, value)
	case "is_error":
		d.isError = d.misnamed(d.isError, value)
	case "_meta":
		d.meta = value
	case "toolResult":
		d.toolResult = value
	case "resultType":
		d.complete = string(value) == `"complete"`
		d.foreign = d.foreign || !d.complete
	default:
		d.foreign = true
	}
}

// misnamed returns the value of a member with the wrong name, unless one with the right name has come.
func (d *decoder) misnamed(proper, value []byte) []byte {
	if proper != nil || rawjson.Absent(value) {
		return proper
	}
	d.deviations |= jsonrpc.OddResult
	return value
}

func (d *decoder) fail(cause, format string, args ...any) {
	if d.failure == nil {
		d.failure = fault.New(fault.Request, cause, format, args...)
	}
}

func (d *decoder) readObject(raw []byte) {
	ofNames := d.deviations
	d.deviations = 0
	d.readContent()
	hasOddContent := d.deviations != 0
	d.deviations |= ofNames
	if d.structured != nil {
		d.result.StructuredContent = d.structure(d.structured)
	}
	if d.structured != nil && d.result.StructuredContent == nil {
		d.result.StructuredContent = json.RawMessage("null") // as the SDK tells it from none
	}
	d.result.IsError = !slices.Contains(waysToSayNo, string(d.isError))
	d.result.Meta = d.readMeta(d.meta)
	saysNothing := len(d.result.Content) == 0 && rawjson.Absent(d.structured)
	switch {
	case saysNothing && rawjson.Get(d.toolResult, "content") != nil:
		d.readWrapped()
	case saysNothing && d.toolResult != nil: // the shape of 2024-10-07
		d.readOwnValue(d.toolResult)
	case saysNothing && d.foreign:
		d.readOwnValue(rawjson.Without(raw, "_meta", "content", "isError"))
	case d.foreign && hasOddContent && rawjson.Absent(d.structured):
		// Its content was no content, so it is likely the tool's own object.
		d.result.StructuredContent = d.structure(raw)
	}
}

var waysToSayNo = []string{``, `null`, `false`, `"false"`, `"False"`, `0`, `""`}

// readWrapped reads a result of today's shape that stands inside one of the oldest.
func (d *decoder) readWrapped() {
	wrapped, failed := d.toolResult, d.result.IsError
	d.deviations |= jsonrpc.OddResult
	rawjson.Members(wrapped, d.add)
	d.toolResult = nil
	d.readObject(wrapped)
	d.result.IsError = d.result.IsError || failed
}

func (d *decoder) readMeta(raw []byte) mcp.Meta {
	if !rawjson.IsObject(raw) {
		return nil
	}
	if d.isTooDense(raw) {
		return nil
	}
	meta, _ := exactOrFloat(d.value(raw, fastjson.UseNumber)).(map[string]any)
	return meta
}

func (d *decoder) readContent() {
	if block := soleText(d.content); block != nil {
		d.result.Content = append(d.result.Content, block)
		return
	}
	if d.isTooDense(d.content) {
		return
	}
	isList := rawjson.Elements(d.content, func(block []byte) {
		if len(d.result.Content) == maxBlocks {
			d.fail(fault.TooLarge, "the result has more than the limit of %d blocks", maxBlocks)
		}
		if d.failure == nil {
			d.addBlock(block)
		}
	})
	if !isList && !rawjson.Absent(d.content) {
		d.deviations |= jsonrpc.OddResult
		d.result.Content = d.result.Content[:0]
		d.addBlock(d.content)
	}
}

// readOwnValue takes a value that is the tool's own, with nothing of the protocol's around it.
func (d *decoder) readOwnValue(raw []byte) {
	d.deviations |= jsonrpc.OddResult
	d.result.Content = append(d.result.Content[:0], d.asText(raw))
	if rawjson.IsObject(raw) {
		d.result.StructuredContent = d.structure(raw)
	}
}

// asText returns a string's text, and any other value's JSON.
func (d *decoder) asText(raw []byte) *mcp.TextContent {
	text, isText := rawjson.Text(raw)
	if !isText {
		text = string(raw)
	}
	if !isText && !fastjson.Valid(raw) {
		d.fail(fault.BadReply, "the reply is not valid JSON")
	}
	return &mcp.TextContent{Text: text}
}

// structure leaves content as it was written if it has too many values to be decoded.
func (d *decoder) structure(raw []byte) any {
	if jsonrpc.CheckDensity(raw) == nil {
		return d.value(raw, sdk().numbers)
	}
	if !fastjson.Valid(raw) {
		d.fail(fault.BadReply, "the reply is not valid JSON")
	}
	return json.RawMessage(raw)
}

func (d *decoder) isTooDense(raw []byte) bool {
	failure := jsonrpc.CheckDensity(raw)
	d.failure = cmp.Or(d.failure, failure)
	return failure != nil
}

func (d *decoder) value(raw []byte, flags fastjson.ParseFlags) (value any) {
	if rest, err := fastjson.Parse(raw, &value, flags); err != nil || len(rest) > 0 {
		d.fail(fault.BadReply, "the reply is not valid JSON")
	}
	return value
}

// exactOrFloat turns each json.Number into a float64, as the SDK has them in _meta, unless it is an
// integer that would lose digits.
func exactOrFloat(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for key, inner := range v {
			v[key] = exactOrFloat(inner)
		}
	case []any:
		for i, inner := range v {
			v[i] = exactOrFloat(inner)
		}
	case json.Number:
		number, err := v.Float64()
		isInteger := !slices.ContainsFunc([]byte(v), func(c byte) bool { return c == '.' || c == 'e' || c == 'E' })
		if err == nil && (!isInteger || strconv.FormatFloat(number, 'f', 0, 64) == v.String()) {
			return number
		}
	}
	return value
}

// sdk returns two things that only the SDK's own decoder shows: a result whose private type is
// "complete", and how it has been set to read the numbers in structured content.
var sdk = sync.OnceValue(func() (habits struct {
	complete *mcp.CallToolResult
	numbers  fastjson.ParseFlags
},
) {
	habits.complete = &mcp.CallToolResult{}
	_ = habits.complete.UnmarshalJSON([]byte(`{"resultType":"complete","structuredContent":0}`)) // a constant
	if _, exact := habits.complete.StructuredContent.(json.Number); exact {
		habits.numbers = fastjson.UseNumber
	}
	habits.complete.StructuredContent = nil
	return habits
})
