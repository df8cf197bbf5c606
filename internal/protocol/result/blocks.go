package result

import (
	"encoding/base64"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

// addBlock reads one content block: as it is, or else mended, or else as text.
func (d *decoder) addBlock(raw []byte) {
	block := plainText(raw)
	if block == nil {
		block = bySDK(raw)
	}
	if block == nil {
		d.deviations |= wire.OddContent
		block = bySDK(mend(raw))
	}
	if block == nil {
		block = d.asText(raw)
	}
	d.result.Content = append(d.result.Content, block)
}

// plainText reads the commonest block, and the largest, in one pass. It returns nil for any other.
func plainText(raw []byte) mcp.Content {
	var isText, hasMore bool
	var quoted []byte
	_, isObject := rawjson.Members(raw, func(key, value []byte) {
		switch string(key) {
		case "type":
			isText = string(value) == `"text"`
		case "text":
			quoted = value
		default:
			hasMore = true
		}
	})
	if !isObject || !isText || hasMore {
		return nil
	}
	if text, ok := rawjson.Text(quoted); ok {
		return &mcp.TextContent{Text: text}
	}
	return nil
}

// payloads names the member in which each type of block has what it says. The SDK takes a block that
// lacks it for an empty one, which would lose whatever the block has instead.
var payloads = map[string]string{
	"text": "text", "image": "data", "audio": "data", "resource": "resource", "resource_link": "uri",
	"tool_use": "name", "tool_result": "toolUseId",
}

// bySDK returns nil for a block that the SDK cannot read in full.
func bySDK(raw []byte) mcp.Content {
	payload, isKnown := payloads[rawjson.TextAt(raw, "type")]
	if !isKnown || rawjson.Absent(rawjson.Get(raw, payload)) {
		return nil
	}
	var holder mcp.CallToolResult
	if holder.UnmarshalJSON(slices.Concat([]byte(`{"content":[`), raw, []byte(`]}`))) != nil {
		return nil
	}
	return holder.Content[0]
}

// mend keeps only what a block says, in the protocol's shape.
func mend(raw []byte) []byte {
	raw = rawjson.Without(raw, "annotations", "_meta", "icons", "size")
	if rawjson.Get(raw, "type") == nil && len(rawjson.Inside(rawjson.Without(raw, "text"))) == 0 {
		raw = rawjson.With(raw, "type", []byte(`"text"`))
	}
	if resource := rawjson.Get(raw, "resource"); rawjson.IsObject(resource) {
		return rawjson.With(raw, "resource", mendBase64(rawjson.Without(resource, "_meta"), "blob"))
	}
	return mendBase64(raw, "data")
}

// mendBase64 rewrites a member that is a data URL, or base64 of another alphabet or without its padding.
func mendBase64(object []byte, key string) []byte {
	text, isText := rawjson.Text(rawjson.Get(object, key))
	if !isText {
		return object
	}
	if header, data, isURL := strings.Cut(text, ";base64,"); isURL && strings.HasPrefix(header, "data:") {
		text = data
		if rawjson.TextAt(object, "mimeType") == "" {
			object = rawjson.With(object, "mimeType", rawjson.Quote(strings.TrimPrefix(header, "data:")))
		}
	}
	text = strings.NewReplacer("-", "+", "_", "/", "=", "", " ", "").Replace(text)
	data, err := base64.RawStdEncoding.DecodeString(text)
	if err != nil {
		return object
	}
	return rawjson.With(object, key, rawjson.Quote(base64.StdEncoding.EncodeToString(data)))
}
