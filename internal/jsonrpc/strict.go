package jsonrpc

import (
	"bytes"
	"encoding/json"

	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

// MaxIDBytes bounds the id of a request from the other end, which is kept for a while.
const MaxIDBytes = 256

// DecodeStrictly reads one message from a client, which unlike a server can be told what is wrong with it.
// All of the message has been checked. With a refusal, the message has only its id, if that is usable.
func DecodeStrictly(data []byte) (m Message, refusal *Error) {
	var e envelope
	depth, isObject := rawjson.Members(data, e.add)
	hasUsableID := len(e.id) > 0 && len(e.id) <= MaxIDBytes && bytes.ContainsAny(e.id[:1], `"-0123456789`)
	if hasUsableID && json.Valid(e.id) {
		m.ID = bytes.Clone(e.id) // it may outlive a large message
	}
	method, hasMethod := rawjson.Text(e.method)
	switch {
	case bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")):
		return m, Errorf(CodeInvalidRequest, "only a session of protocol %s has batches: send each message by itself", SecondVersion)
	case depth > MaxDepth && !hasMethod && (e.result != nil || e.failure != nil):
		m.readOutcome(&e, depth) // a refusal under this id would pass for the response to a request of the client's
	case depth > MaxDepth:
		return m, Errorf(CodeInvalidRequest, "%v", tooDeep("message"))
	case isObject && !fastjson.Valid(data), !isObject && !json.Valid(data): // the quick check recurses
		return Message{}, Errorf(CodeParseError, "the message is not valid JSON, or is nested too deeply")
	case method != "" && e.id != nil && m.ID == nil:
		return m, Errorf(CodeInvalidRequest, "an id must be a number or a string, of at most %d bytes", MaxIDBytes)
	case !isObject, !hasMethod && !rawjson.Absent(e.method), !rawjson.IsObject(e.params) && !rawjson.Absent(e.params):
		return m, Errorf(CodeInvalidRequest, "a message must be an object, whose method is a string and whose params are an object")
	case method == "" && e.result == nil && e.failure == nil:
		return m, Errorf(CodeInvalidRequest, "the message has no method, result or error")
	case method == "":
		m.readOutcome(&e, depth)
	case !rawjson.Absent(e.params):
		m.Params = e.params
	}
	m.Method = method
	return m, nil
}
