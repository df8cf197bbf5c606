package jsonrpc

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

func describe(m Message) string {
	id := string(m.ID)
	if text, isText := rawjson.Text(m.ID); isText {
		id = text
	}
	if m.Number != 0 {
		id = strconv.FormatInt(m.Number, 10)
	}
	if m.ID == nil {
		id = "<nil>"
	}
	switch {
	case !m.IsResponse():
		return fmt.Sprintf("request %s %s %s", id, m.Method, m.Params)
	case m.Failure != nil:
		return fmt.Sprintf("unusable %s %s", id, m.Failure.Cause)
	case m.Error != nil:
		return fmt.Sprintf("error %s %s", id, m.Error.Message)
	case m.Quoted:
		return fmt.Sprintf("quoted result %s %s", id, m.Result)
	}
	return fmt.Sprintf("result %s %s", id, m.Result)
}

// decoded describes every message in a line, and returns all of their deviations.
func decoded(line string) (description string, deviations Deviations) {
	var messages []string
	found := Decode([]byte(line), func(m Message) {
		messages = append(messages, describe(m))
		deviations |= m.Deviations
	})
	if !found {
		messages = append(messages, "noise")
	}
	return strings.Join(messages, "; "), deviations
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

const reply = `{"jsonrpc":"2.0","id":1,"result":{}}`

var envelopes = []struct {
	line, want string
	deviations Deviations
}{
	{`{"jsonrpc":"2.0","id":1,"result":{"a":"}\"\\"}}`, `result 1 {"a":"}\"\\"}`, 0},
	{` { "result" : 5 , "id" : "a\u0062" , "jsonrpc" : "2.0" }` + "\r", `result ab 5`, 0},
	{`{"jsonrpc":"2.0","id":9007199254740993,"result":{},"error":null}`, `result 9007199254740993 {}`, NullError},
	{`{"jsonrpc":"2.0","id":2,"error":{"code":-1,"message":"no"}}`, `error 2 no`, 0},
	{`{"jsonrpc":"2.0","id":2,"result":{},"error":{"code":-1,"message":"no"}}`, `error 2 no`, 0},
	{`{"jsonrpc":"2.0","id":2,"error":"no"}`, `unusable 2 bad_reply`, 0},
	{`{"jsonrpc":"2.0","id":2}`, `unusable 2 bad_reply`, 0},
	{`{"jsonrpc":"2.0","id":3,"result":` + nested(MaxDepth-1) + `}`, `result 3 ` + nested(MaxDepth-1), 0},
	{`{"jsonrpc":"2.0","id":3,"result":` + nested(MaxDepth) + `}`, `unusable 3 too_large`, 0},
	{`{"jsonrpc":"2.0","id":4,"method":"ping"}`, `request 4 ping `, 0},
	{`{"jsonrpc":"2.0","method":"a\/b","params":{}}`, `request <nil> a/b {}`, 0},
	{`{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"no"}}`, "error <nil> no", 0},
	{`{"jsonrpc":"2.0","id":"3","result":{}}`, "result 3 {}", TextID},
	{`{"jsonrpc":"2.0","id":3.0,"result":{}}`, "result 3 {}", 0},
	{`{"id":3,"result":{}}`, "result 3 {}", NoVersion},
	{"\uFEFF" + reply, "result 1 {}", 0},
	{`[` + reply + `, 7, {"jsonrpc":"2.0","id":2,"result":2}]`, "result 1 {}; result 2 2", Batched},
	{"\x1b]0;title\x07\x1b[2K" + reply, "result 1 {}", TextBeside},
	{reply + reply, "result 1 {}; result 1 {}", TextBeside},
	{reply + " and more", "result 1 {}", TextBeside},
	{"[info] {working}... " + reply, "quoted result 1 {}", TextBeside},
	{`received {"jsonrpc":"2.0","id":4,"method":"ping"}`, "noise", 0},
	{`{"level":"debug","sent":` + reply + `}`, "noise", 0},
	{`{"level":"info","id":1,"result":"started"}`, "noise", 0},
	{`{"jsonrpc":"2.0","id":1,"result":"cut`, "noise", 0},
	{`Listening on stdio`, "noise", 0},
}

func TestDecode(t *testing.T) {
	for _, c := range envelopes {
		got, deviations := decoded(c.line)
		if got != c.want || deviations != c.deviations {
			t.Errorf("%.80s: got %.80s, %q; want %.80s, %q",
				c.line, got, deviations.Describe(), c.want, c.deviations.Describe())
		}
	}
}

// describeTheirs is describe for one of the SDK's messages.
func describeTheirs(message jsonrpc.Message) string {
	if request, isRequest := message.(*jsonrpc.Request); isRequest {
		return fmt.Sprintf("request %v %s %s", request.ID.Raw(), request.Method, request.Params)
	}
	response := message.(*jsonrpc.Response)
	if response.Error != nil {
		return fmt.Sprintf("error %v %v", response.ID.Raw(), response.Error)
	}
	return fmt.Sprintf("result %v %s", response.ID.Raw(), response.Result)
}

// FuzzDecode checks that a response has one outcome, and that whatever the SDK encodes is read back alike.
func FuzzDecode(f *testing.F) {
	for _, c := range envelopes {
		f.Add([]byte(c.line))
	}
	f.Add([]byte(`{"jsonrpc":"2.0","id":2,"result":{},"error":{}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		Decode(data, func(m Message) {
			outcomes := 0
			for _, has := range []bool{m.Result != nil, m.Error != nil, m.Failure != nil, !m.IsResponse()} {
				if has {
					outcomes++
				}
			}
			if outcomes != 1 {
				t.Fatalf("%s gave %+v", data, m)
			}
		})
		theirs, err := jsonrpc.DecodeMessage(data)
		if err != nil || len(data) > 2*MaxDepth {
			return
		}
		encoded, err := jsonrpc.EncodeMessage(theirs)
		if err != nil {
			return
		}
		theirs, _ = jsonrpc.DecodeMessage(encoded)
		response, isResponse := theirs.(*jsonrpc.Response)
		saysNothing := isResponse && response.Result == nil && response.Error == nil
		hasBlankError := isResponse && response.Error != nil && response.Error.Error() == "" // which we call malformed
		if theirs == nil || saysNothing || hasBlankError {
			return
		}
		got, deviations := decoded(string(encoded))
		if want := describeTheirs(theirs); got != want && deviations != TextID {
			t.Fatalf("%s: got %s, want %s", encoded, got, want)
		}
	})
}
