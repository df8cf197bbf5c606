package jsonrpc

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// The encoders copy a message's parts once, and do not read them. Each returns one line, without its end but
// with room for it.

// EncodeRequest makes a notification if id is nil. params is an object without _meta, and meta is that
// member's value. With neither, the message has no params.
func EncodeRequest(id json.RawMessage, method string, params, meta json.RawMessage) []byte {
	var room [128]byte // most heads fit, and so cost no allocation
	head := append(room[:0], `{"jsonrpc":"2.0",`...)
	if id != nil {
		head = append(append(append(head, `"id":`...), id...), ',')
	}
	head = rawjson.AppendText(append(head, `"method":`...), method)
	if params == nil && meta == nil {
		return line(head, []byte("}"))
	}
	head = append(head, `,"params":{`...)
	meta, params = rawjson.Inside(meta), rawjson.Inside(params)
	var afterMeta []byte
	if len(meta) > 0 {
		head, afterMeta = append(head, `"_meta":{`...), []byte("},")
	}
	if len(params) == 0 {
		afterMeta = bytes.TrimSuffix(afterMeta, []byte(","))
	}
	return line(head, meta, afterMeta, params, []byte("}}"))
}

// EncodeResponse answers a request, whose id goes back as it was written. refusal may be nil.
func EncodeResponse(id, result json.RawMessage, refusal *Error) []byte {
	if id == nil {
		id = json.RawMessage("null")
	}
	member := `,"result":`
	if refusal != nil {
		member, result = `,"error":`, rawjson.Object{
			"code": strconv.AppendInt(nil, refusal.Code, 10), "message": rawjson.Quote(refusal.Message), "data": refusal.Data,
		}.Encode()
	}
	return line([]byte(`{"jsonrpc":"2.0","id":`), id, []byte(member), result, []byte("}"))
}

// line relies on this: in valid JSON, a line break can only be white space.
func line(parts ...[]byte) []byte {
	joined := bytes.Join(append(slices.Clip(parts), []byte("\n")), nil)
	joined = joined[:len(joined)-1]
	for _, lineBreak := range []byte("\n\r") {
		for rest := joined; ; {
			at := bytes.IndexByte(rest, lineBreak)
			if at < 0 {
				break
			}
			rest[at] = ' '
			rest = rest[at:]
		}
	}
	return joined
}

// TextBlock returns a result's block of text.
func TextBlock(text string) json.RawMessage {
	return rawjson.Object{"type": rawjson.Quote("text"), "text": rawjson.Quote(text)}.Encode()
}

// URIParams returns the params of a request or a notification about one resource.
func URIParams(uri string) json.RawMessage { return rawjson.With(nil, "uri", rawjson.Quote(uri)) }
