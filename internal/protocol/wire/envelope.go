package wire

import (
	"bytes"
	"encoding/json"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

// MaxDepth bounds a message's nesting.
const MaxDepth = 256

// Decode returns the JSON-RPC message in data, or nil if it is not one. The message shares data.
// A response that is too deep or malformed comes back with a *fault.Error, so that its call can fail
// at once.
//
// It finds the envelope's members in one pass, and leaves their insides for the SDK to check:
// the SDK's own decoder scans a large result several times.
func Decode(data []byte) jsonrpc.Message {
	var version, id, method, params, result, failure []byte
	depth, ok := members(data, func(key, value []byte) {
		switch string(key) {
		case `"jsonrpc"`:
			version = value
		case `"id"`:
			id = value
		case `"method"`:
			method = value
		case `"params"`:
			params = value
		case `"result"`:
			result = value
		case `"error"`:
			failure = value
		}
	})
	parsedID, idOK := parseID(id)
	if !ok || !idOK || string(version) != `"2.0"` {
		return nil
	}
	if !absent(method) {
		name, ok := parseString(method)
		if !ok || depth > MaxDepth {
			return nil
		}
		return &jsonrpc.Request{ID: parsedID, Method: name, Params: params}
	}
	if !parsedID.IsValid() {
		return nil
	}
	response := &jsonrpc.Response{ID: parsedID}
	switch {
	case depth > MaxDepth:
		response.Error = fault.New(fault.Request, fault.TooLarge, "the reply is nested deeper than the limit of %d levels", MaxDepth)
	case !absent(failure):
		response.Error = parseError(failure)
	case result == nil:
		response.Error = fault.New(fault.Request, fault.BadReply, "the reply has neither a result nor an error")
	default:
		response.Result = result
	}
	return response
}

// CallID returns the id of the request in data, which the SDK has just encoded, if it expects an answer.
func CallID(data []byte) (id jsonrpc.ID, isCall bool) {
	if rest, found := bytes.CutPrefix(data, []byte(`{"jsonrpc":"2.0","id":`)); found {
		if comma := bytes.IndexByte(rest, ','); comma > 0 && rest[0] != '"' && bytes.HasPrefix(rest[comma:], []byte(`,"method":`)) {
			return parseID(rest[:comma])
		}
	}
	if request, ok := Decode(data).(*jsonrpc.Request); ok {
		return request.ID, request.IsCall()
	}
	return id, false
}

// DecodeAll is Decode for data that may be a batch.
func DecodeAll(data []byte) (messages []jsonrpc.Message) {
	i := skipSpace(data, 0)
	if i == len(data) || data[i] != '[' {
		return nil
	}
	for i < len(data) && (data[i] == '[' || data[i] == ',') {
		start := skipSpace(data, i+1)
		end, _ := skipValue(data, start)
		if end < 0 {
			break
		}
		if message := Decode(data[start:end]); message != nil {
			messages = append(messages, message)
		}
		i = skipSpace(data, end)
	}
	return messages
}

func absent(value []byte) bool { return value == nil || string(value) == "null" }

func parseError(data []byte) error {
	var wireErr jsonrpc.Error
	if err := json.Unmarshal(data, &wireErr); err != nil {
		return fault.New(fault.Request, fault.BadReply, "the reply's error is malformed")
	}
	return &wireErr
}

func parseString(data []byte) (string, bool) {
	if data[0] == '"' && bytes.IndexByte(data, '\\') < 0 {
		return string(data[1 : len(data)-1]), true
	}
	var text string
	err := json.Unmarshal(data, &text)
	return text, err == nil
}

func parseID(data []byte) (id jsonrpc.ID, ok bool) {
	var err error
	switch {
	case absent(data):
	case data[0] == '"':
		text, ok := parseString(data)
		if !ok {
			return id, false
		}
		id, err = jsonrpc.MakeID(text)
	default:
		if small, err := strconv.ParseInt(string(data), 10, 53); err == nil {
			id, err = jsonrpc.MakeID(float64(small)) // exact, and cheaper
			return id, err == nil
		}
		id, err = jsonrpc.MakeID(json.Number(data))
	}
	return id, err == nil
}

// members visits the members of the one object in data, and returns its depth.
func members(data []byte, visit func(key, value []byte)) (depth int, ok bool) {
	i := skipSpace(data, 0)
	for opener := byte('{'); i < len(data) && data[i] == opener; opener = ',' {
		keyStart := skipSpace(data, i+1)
		if keyStart == len(data) || data[keyStart] != '"' {
			return 0, false
		}
		keyEnd := skipString(data, keyStart)
		if keyEnd < 0 {
			return 0, false
		}
		colon := skipSpace(data, keyEnd)
		if colon == len(data) || data[colon] != ':' {
			return 0, false
		}
		start := skipSpace(data, colon+1)
		end, inner := skipValue(data, start)
		if end < 0 {
			return 0, false
		}
		visit(data[keyStart:keyEnd], data[start:end:end])
		depth, i = max(depth, inner+1), skipSpace(data, end)
	}
	return depth, depth > 0 && i < len(data) && data[i] == '}' && skipSpace(data, i+1) == len(data)
}

func skipSpace(data []byte, i int) int {
	for i < len(data) && (data[i] == ' ' || data[i] == '\n' || data[i] == '\r' || data[i] == '\t') {
		i++
	}
	return i
}

// skipString returns the end of the string that starts at i, or -1.
func skipString(data []byte, i int) int {
	for i++; ; i++ {
		quote := bytes.IndexByte(data[i:], '"')
		if quote < 0 {
			return -1
		}
		i += quote
		slashes := 0
		for data[i-1-slashes] == '\\' {
			slashes++
		}
		if slashes%2 == 0 {
			return i + 1
		}
	}
}

// skipValue returns the end and the depth of the value that starts at start, or -1.
func skipValue(data []byte, start int) (end, deepest int) {
	depth := 0
	for i := start; i < len(data); i++ {
		switch c := data[i]; c {
		case '"':
			if i = skipString(data, i); i < 0 || depth == 0 && data[start] == '"' {
				return i, 0
			}
			i--
		case '{', '[':
			depth++
			deepest = max(deepest, depth)
		case '}', ']', ',', ' ', '\n', '\r', '\t':
			if depth == 0 && i > start {
				return i, 0
			} else if depth == 0 {
				return -1, 0
			}
			if c == '}' || c == ']' {
				if depth--; depth == 0 {
					return i + 1, deepest
				}
			}
		}
	}
	return -1, 0
}

// AppendLine appends message and a newline. It trusts the params, which the SDK has just encoded.
func AppendLine(line []byte, message jsonrpc.Message) ([]byte, error) {
	request, isRequest := message.(*jsonrpc.Request)
	if isRequest && plain(request.Method) && bytes.IndexByte(request.Params, '\n') < 0 {
		if id, numeric := request.ID.Raw().(int64); numeric {
			line = strconv.AppendInt(append(line, `{"jsonrpc":"2.0","id":`...), id, 10)
			line = append(append(append(line, `,"method":"`...), request.Method...), '"')
			if len(request.Params) > 0 {
				line = append(append(line, `,"params":`...), request.Params...)
			}
			return append(line, "}\n"...), nil
		}
	}
	encoded, err := jsonrpc.EncodeMessage(message)
	return append(append(line, encoded...), '\n'), err
}

func plain(text string) bool {
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			return false
		}
	}
	return true
}
