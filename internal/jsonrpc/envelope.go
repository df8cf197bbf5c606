// Package jsonrpc is the protocol's vocabulary, which the client and the gateway share: messages and their
// framing, versions, HTTP headers, paging, and one table of methods. It makes no request itself.
//
// A server's envelope that is not quite right is read if its meaning is plain, and the message says how it deviated.
// A client's is read strictly. Each reader of lines or events belongs to one goroutine.
package jsonrpc

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strconv"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

const (
	// MaxDepth bounds a message's nesting, and so the recursion of every decoder after this one.
	MaxDepth = 256
	// maxFalseStarts bounds the braces in one line that are tried as the start of a message, and are not.
	maxFalseStarts = 16
	// maxBatch bounds the messages that are taken from one line or event.
	maxBatch = 1024
)

// Message is a request, a notification or a response. Its raw fields share the bytes that it was read
// from, and their insides have not been checked.
type Message struct {
	// ID is nil if it is missing or null. Number is its value, if it can be one of ours, and otherwise 0.
	ID     json.RawMessage
	Number int64

	// Method is empty in a response.
	Method string
	Params json.RawMessage

	// A response has exactly one of these. Failure says why it, or a request, cannot be used.
	Result  json.RawMessage
	Error   *Error
	Failure *fault.Error

	// Quoted marks a response with other text on its line. It may be a log that only quotes one.
	Quoted     bool
	Deviations Deviations
}

// IsResponse reports whether m answers a request.
func (m *Message) IsResponse() bool { return m.Method == "" }

// Decode calls receive for each message in a line, an event or a body, and reports whether there was any.
func Decode(data []byte, receive func(Message)) (found bool) {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if m, ok := decodeOne(data); ok {
		receive(m)
		return true
	}
	count := 0
	isBatch := rawjson.Elements(data, func(element []byte) {
		if m, ok := decodeOne(element); ok && count < maxBatch {
			m.Deviations |= Batched
			count++
			receive(m)
		}
	})
	if isBatch || count > 0 {
		return count > 0
	}
	return decodeAmongText(data, receive)
}

// terminalCodes matches what a terminal would not show: control sequences, titles and white space.
var terminalCodes = regexp.MustCompile(
	`^(?:\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|[\x00-\x20])*$`)

// decodeAmongText finds messages that share a line with something else. After visible text it takes
// only responses: a request there is far more likely a log of one of ours.
func decodeAmongText(line []byte, receive func(Message)) (found bool) {
	textFrom, quoted := 0, false
	for at, falseStarts, count := 0, 0, 0; falseStarts < maxFalseStarts && count < maxBatch; {
		brace := bytes.IndexByte(line[at:], '{')
		if brace < 0 {
			break
		}
		start := at + brace
		end, _ := rawjson.ValueEnd(line, start)
		if end < 0 {
			at = start + 1
			falseStarts++
			continue
		}
		at = end
		m, ok := decodeOne(line[start:end])
		if !ok {
			falseStarts++
			continue
		}
		count++
		quoted = quoted || !terminalCodes.Match(line[textFrom:start])
		textFrom = end
		if quoted && (!m.IsResponse() || m.Deviations&NoVersion != 0) {
			continue
		}
		m.Quoted = quoted
		m.Deviations |= TextBeside
		found = true
		receive(m)
	}
	return found
}

// An envelope holds a message's members, as they were written.
type envelope struct {
	version, id, method, params, result, failure []byte
	// foreign is set if there is any other member.
	foreign bool
}

func (e *envelope) add(key, value []byte) {
	switch string(key) {
	case "jsonrpc":
		e.version = value
	case "id":
		e.id = value
	case "method":
		e.method = value
	case "params":
		e.params = value
	case "result":
		e.result = value
	case "error":
		e.failure = value
	default:
		e.foreign = true
	}
}

func decodeOne(data []byte) (m Message, ok bool) {
	var e envelope
	depth, isObject := rawjson.Members(data, e.add)
	if !isObject {
		return m, false
	}
	if string(e.version) != `"2.0"` {
		// A JSON log line has members of its own, or none of these.
		hasContent := e.method != nil || e.id != nil && (e.result != nil || e.failure != nil)
		if e.foreign || !hasContent {
			return m, false
		}
		m.Deviations |= NoVersion
	}
	if !rawjson.Absent(e.id) {
		m.ID = e.id
	}
	// Some servers write every member of one struct, or repeat the method in their reply.
	hasOutcome := m.ID != nil && (!rawjson.Absent(e.result) || !isEmpty(e.failure))
	if !isEmpty(e.method) && !hasOutcome {
		m.Method, _ = rawjson.Text(e.method)
		if depth > MaxDepth { // a request is still passed on, so that its refusal ends the server's wait
			m.Failure = tooDeep("request")
			return m, m.Method != "" && m.ID != nil
		}
		m.Params = e.params
		return m, m.Method != ""
	}
	if m.ID == nil && isEmpty(e.failure) {
		return m, false
	}
	m.readNumber()
	m.readOutcome(&e, depth)
	return m, true
}

// isEmpty reports whether a member is missing, or is how some language says that there is nothing.
func isEmpty(value []byte) bool {
	return rawjson.Absent(value) || string(value) == `false` || string(value) == `""`
}

func (m *Message) readNumber() {
	digits := bytes.TrimSuffix(m.ID, []byte(".0"))
	isText := len(digits) > 1 && digits[0] == '"'
	if isText {
		digits = digits[1 : len(digits)-1]
	}
	number, err := strconv.ParseInt(string(digits), 10, 64)
	if err != nil {
		return
	}
	m.Number = number
	if isText {
		m.Deviations |= TextID
	}
}

func tooDeep(what string) *fault.Error {
	return fault.New(fault.Request, fault.TooLarge, "the %s is nested deeper than the limit of %d levels", what, MaxDepth)
}

func (m *Message) readOutcome(e *envelope, depth int) {
	switch {
	case depth > MaxDepth:
		m.Failure = tooDeep("reply")
	case !isEmpty(e.failure):
		m.Error, m.Failure = ReadError(e.failure)
	case e.result == nil:
		m.Failure = fault.New(fault.Request, fault.BadReply, "the reply has neither a result nor an error")
	default:
		m.Result = e.result
		if e.failure != nil {
			m.Deviations |= NullError
		}
	}
}

// ReadError reads a JSON-RPC error. A malformed one is a failure that quotes it.
func ReadError(data []byte) (*Error, *fault.Error) {
	var serverError Error
	isReadable := rawjson.IsObject(data) && json.Unmarshal(data, &serverError) == nil
	if !isReadable || serverError.Code == 0 && serverError.Message == "" {
		return nil, fault.New(fault.Request, fault.BadReply, "the server reported a malformed error: %s", data)
	}
	return &serverError, nil
}

// TooLarge is the failure of a message over the size limit.
func TooLarge(class fault.Class, limit int) *fault.Error {
	return fault.New(class, fault.TooLarge, "a message is larger than the limit of %d bytes (max_message_bytes)", limit)
}
