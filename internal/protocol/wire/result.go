package wire

import (
	"encoding/json"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	fastjson "github.com/segmentio/encoding/json"
)

const (
	// withheldFrom is the size from which a stand-in saves more than it costs.
	withheldFrom = 1 << 10
	// StandIn is what the SDK is given in place of a withheld result.
	StandIn = `{"content":[]}`
)

// Withheld is a large, final result of a tool call, kept from the SDK's connection. That would scan
// it up to six times on its way to the decoder, and structured content three times more.
type Withheld struct{ rest, structured []byte }

// withhold returns nil for a result that is small, or that the SDK may have to act on.
func withhold(result []byte) *Withheld {
	if len(result) < withheldFrom {
		return nil
	}
	w, final := &Withheld{rest: result}, true
	others := make([][]byte, 0, 8)
	_, ok := members(result, func(key, value []byte) {
		switch string(key) {
		case `"structuredContent"`:
			final = final && w.structured == nil && (value[0] == '{' || value[0] == '[')
			w.structured = value
			return
		case `"resultType"`:
			final = final && string(value) == `"complete"`
		case `"content"`, `"isError"`, `"_meta"`:
		default:
			final = false
		}
		others = append(others, key, value)
	})
	if !ok || !final {
		return nil
	}
	if w.structured != nil {
		w.rest = []byte(`{"structuredContent":0`)
		for i := 0; i < len(others); i += 2 {
			w.rest = append(append(append(append(w.rest, ','), others[i]...), ':'), others[i+1]...)
		}
		w.rest = append(w.rest, '}')
	}
	return w
}

// Decode gives what the SDK would have.
func (w *Withheld) Decode() (*mcp.CallToolResult, error) {
	result := new(mcp.CallToolResult)
	if err := result.UnmarshalJSON(w.rest); err != nil || w.structured == nil {
		return result, err
	}
	var flags fastjson.ParseFlags
	if _, exact := result.StructuredContent.(json.Number); exact { // the 0 shows how the SDK is set to read numbers
		flags = fastjson.UseNumber
	}
	result.StructuredContent = nil
	_, err := fastjson.Parse(w.structured, &result.StructuredContent, flags)
	return result, err
}
