package result

import (
	"encoding/base64"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// addBlock reads one content block: as it is, or else mended, or else as text.
func (d *decoder) addBlock(raw []byte) {
	block := plainText(raw)
	if block == nil {
		block = bySDK(raw)
		d.keepDigits(block, raw)
	}
	if block == nil {
		d.deviations |= jsonrpc.OddContent
		block = bySDK(mend(raw))
	}
	if block == nil {
		block = d.asText(raw)
	}
	d.result.Content = append(d.result.Content, block)
}

// keepDigits reads a block's _meta again, since the SDK rounds the integers there.
func (d *decoder) keepDigits(block mcp.Content, raw []byte) {
	var meta *mcp.Meta
	switch b := block.(type) {
	case *mcp.TextContent:
		meta = &b.Meta
	case *mcp.ImageContent:
		meta = &b.Meta
	case *mcp.AudioContent:
		meta = &b.Meta
	case *mcp.ResourceLink:
		meta = &b.Meta
	case *mcp.EmbeddedResource:
		meta = &b.Meta
	}
	if meta != nil && len(*meta) > 0 {
		*meta = d.readMeta(rawjson.Get(raw, "_meta"))
	}
}

// soleText reads a list that is one plain text block, as most are, without first searching for the block's
// end. It returns nil for any other.
func soleText(list []byte) mcp.Content {
	if len(list) < len("[]") || list[0] != '[' || list[len(list)-1] != ']' {
		return nil
	}
	return plainText(list[1 : len(list)-1])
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
	if payload == "resource" && hidesItsContents(rawjson.Get(raw, payload)) {
		return nil
	}
	var holder mcp.CallToolResult
	if holder.UnmarshalJSON(slices.Concat([]byte(`{"content":[`), raw, []byte(`]}`))) != nil {
		return nil
	}
	return holder.Content[0]
}

// hidesItsContents reports whether a resource has neither text nor a blob, but something in their place.
func hidesItsContents(resource []byte) bool {
	isEmpty := rawjson.Absent(rawjson.Get(resource, "text")) && rawjson.Absent(rawjson.Get(resource, "blob"))
	return isEmpty && !hasOnly(resource, "uri", "mimeType", "_meta", "text", "blob")
}

func hasOnly(object []byte, keys ...string) bool {
	return len(rawjson.Inside(rawjson.Without(object, keys...))) == 0
}

// mend keeps only what a block says, in the protocol's shape.
func mend(raw []byte) []byte {
	raw = rawjson.Without(raw, "annotations", "_meta", "icons", "size")
	if rawjson.Get(raw, "type") == nil && hasOnly(raw, "text") {
		raw = rawjson.With(raw, "type", []byte(`"text"`))
	} else if rawjson.TextAt(raw, "type") == "text" && hasOnly(raw, "type") { // an empty text was left out
		raw = rawjson.With(raw, "text", []byte(`""`))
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
