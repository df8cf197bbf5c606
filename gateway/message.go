package gateway

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	fastjson "github.com/segmentio/encoding/json"
)

// maxMessageBytes bounds one message from a client.
const maxMessageBytes = 64 << 20

// An object is a JSON object whose members are as they were written, and share the text that it was read from.
type object map[string]json.RawMessage

// objectOf returns an empty object for anything but an object.
func objectOf(raw []byte) object {
	if len(raw) == 0 {
		return object{}
	}
	o := object{} // or the decoder would make a large one
	if decode(raw, &o) != nil || o == nil {
		return object{}
	}
	return o
}

// elementsOf returns nil for anything but an array.
func elementsOf(raw []byte) []json.RawMessage {
	var elements []json.RawMessage
	if len(raw) == 0 || decode(raw, &elements) != nil {
		return nil
	}
	return elements
}

func decode[T any](raw []byte, into *T) error {
	rest, err := fastjson.Parse(raw, into, fastjson.DontCopyRawMessage|fastjson.DontMatchCaseInsensitiveStructFields)
	if err == nil && len(rest) > 0 {
		return errors.New("there is text after the value")
	}
	return err
}

// text returns a member that is a string, or "".
func (o object) text(key string) string { return textOf(o[key]) }

func textOf(raw []byte) string {
	if len(raw) == 0 {
		return ""
	}
	var text string
	if decode(raw, &text) != nil {
		return ""
	}
	return text
}

func (o object) child(key string) object { return objectOf(o[key]) }

// has reports whether a member is there, and is neither null nor false.
func (o object) has(key string) bool {
	value := string(o[key])
	return value != "" && value != "null" && value != "false"
}

type member struct {
	key   string
	value json.RawMessage
}

// encode leaves out the members that are nil, and reads none of the others. changes replace those of their keys.
func (o object) encode(changes ...member) json.RawMessage {
	members := append(make([]member, 0, 8), changes...)
	for key, value := range o {
		if !slices.ContainsFunc(changes, func(change member) bool { return change.key == key }) {
			members = append(members, member{key, value})
		}
	}
	members = slices.DeleteFunc(members, func(m member) bool { return m.value == nil })
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.key, b.key) })
	size := len("{}\n")
	for _, m := range members {
		size += len(m.key) + len(m.value) + len(`"":,`)
	}
	encoded := append(make([]byte, 0, size), '{')
	for i, m := range members {
		if i > 0 {
			encoded = append(encoded, ',')
		}
		encoded = append(fastjson.AppendEscape(encoded, m.key, 0), ':')
		encoded = append(encoded, m.value...)
	}
	return append(encoded, '}')
}

// with returns a copy in which key has this value. A nil value removes it.
func (o object) with(key string, value json.RawMessage) object {
	changed := make(object, len(o)+1)
	maps.Copy(changed, o)
	changed[key] = value
	return changed
}

func quote(text string) json.RawMessage { return fastjson.AppendEscape(nil, text, 0) }

func array(elements []json.RawMessage) json.RawMessage {
	encoded := []byte{'['}
	for i, element := range elements {
		if i > 0 {
			encoded = append(encoded, ',')
		}
		encoded = append(encoded, element...)
	}
	return append(encoded, ']')
}

var (
	emptyObject = json.RawMessage(`{}`)
	jsonTrue    = json.RawMessage(`true`)
	jsonNull    = json.RawMessage(`null`)
	jsonVersion = json.RawMessage(`"2.0"`)
)

// A message is a request, a notification or a response from a client.
type message struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params object          `json:"params"`
	Result json.RawMessage `json:"result"`
	Error  json.RawMessage `json:"error"`

	meta *metadata
	// modern is set if the message belongs to no legacy session.
	modern bool
}

func (m *message) isRequest() bool { return m.Method != "" && m.ID != nil }

// readMessage returns an error that is fit to be sent back. The message then has its id, if that is usable.
func readMessage(data []byte, known *metadataCache) (*message, *jsonrpc.Error) {
	m := &message{Params: object{}}
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")) {
		return m, refuse(jsonrpc.CodeInvalidRequest, "batches are not supported: send each message by itself")
	}
	// The quick decoder recurses. The standard one limits the depth of a text that could be too deep for that.
	const harmlessBrackets = 100_000
	brackets := bytes.Count(data, []byte("{")) + bytes.Count(data, []byte("["))
	if brackets > harmlessBrackets && !json.Valid(data) {
		return m, refuse(jsonrpc.CodeParseError, "the message is not valid JSON, or is nested too deeply")
	}
	err := decode(data, m)
	if err != nil && !json.Valid(data) {
		return &message{}, refuse(jsonrpc.CodeParseError, "the message is not valid JSON")
	}
	switch {
	case m.ID != nil && m.Method != "" && !isUsableID(m.ID):
		return &message{}, refuse(jsonrpc.CodeInvalidRequest,
			"an id must be a number or a string, of at most %d bytes", maxIDBytes)
	case err != nil:
		return &message{ID: objectOf(data)["id"]}, refuse(jsonrpc.CodeInvalidRequest,
			"a message must be an object, whose method is a string and whose params are an object")
	case m.Method == "" && m.Result == nil && m.Error == nil:
		return m, refuse(jsonrpc.CodeInvalidRequest, "the message has no method, result or error")
	}
	m.ID = bytes.Clone(m.ID) // it may outlive a large message
	m.meta = known.read(m.Params["_meta"])
	namesModernVersion := m.meta.version != "" && !isLegacyVersion(m.meta.version)
	m.modern = namesModernVersion || m.Method == "server/discover"
	return m, nil
}

const maxIDBytes = 256

func isUsableID(id json.RawMessage) bool {
	isNumber := id[0] == '-' || id[0] >= '0' && id[0] <= '9'
	return len(id) <= maxIDBytes && (isNumber || id[0] == '"')
}

func refuse(code int64, format string, args ...any) *jsonrpc.Error {
	return &jsonrpc.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// The encoders return one line, without its end.

func encodeResponse(id, result json.RawMessage, refusal *jsonrpc.Error) []byte {
	if id == nil {
		id = jsonNull
	}
	if refusal == nil {
		line := slices.Concat([]byte(`{"jsonrpc":"2.0","id":`), id, []byte(`,"result":`), result, []byte("}\n"))
		return oneLine(line[:len(line)-1]) // with room for its end
	}
	failure := object{"code": fmt.Append(nil, refusal.Code), "message": quote(refusal.Message)}
	if len(refusal.Data) > 0 {
		failure["data"] = refusal.Data
	}
	return oneLine(object{"jsonrpc": jsonVersion, "id": id, "error": failure.encode()}.encode())
}

// encodeRequest makes a notification if id is nil.
func encodeRequest(id json.RawMessage, method string, params json.RawMessage) []byte {
	return oneLine(object{"jsonrpc": jsonVersion, "id": id, "method": quote(method), "params": params}.encode())
}

// oneLine relies on this: in valid JSON, a line break can only be white space.
func oneLine(encoded []byte) []byte {
	for _, lineBreak := range []byte("\n\r") {
		for rest := encoded; ; {
			at := bytes.IndexByte(rest, lineBreak)
			if at < 0 {
				break
			}
			rest[at] = ' '
			rest = rest[at:]
		}
	}
	return encoded
}
