package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

func describe(message jsonrpc.Message) string {
	switch m := message.(type) {
	case *jsonrpc.Request:
		return fmt.Sprintf("request %v %s %s", m.ID.Raw(), m.Method, m.Params)
	case *jsonrpc.Response:
		if failure, ok := errors.AsType[*fault.Error](m.Error); ok {
			return fmt.Sprintf("unusable %v %s", m.ID.Raw(), failure.Cause)
		} else if m.Error != nil {
			return fmt.Sprintf("error %v %v", m.ID.Raw(), m.Error)
		}
		return fmt.Sprintf("result %v %s", m.ID.Raw(), m.Result)
	}
	return "noise"
}

func envelopes() map[string]string {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	return map[string]string{
		`{"jsonrpc":"2.0","id":1,"result":{"a":"}\"\\"}}`:                  `result 1 {"a":"}\"\\"}`,
		` { "result" : 5 , "id" : "a\u0062" , "jsonrpc" : "2.0" }` + "\r":  `result ab 5`,
		`{"jsonrpc":"2.0","id":9007199254740993,"result":{},"error":null}`: `result 9007199254740993 {}`,
		`{"jsonrpc":"2.0","id":2,"error":{"code":-1,"message":"no"}}`:      `error 2 no`,
		`{"jsonrpc":"2.0","id":2,"error":"no"}`:                            `unusable 2 bad_reply`,
		`{"jsonrpc":"2.0","id":2}`:                                         `unusable 2 bad_reply`,
		`{"jsonrpc":"2.0","id":3,"result":` + nested(MaxDepth-1) + `}`:     `result 3 ` + nested(MaxDepth-1),
		`{"jsonrpc":"2.0","id":3,"result":` + nested(MaxDepth) + `}`:       `unusable 3 too_large`,
		`{"jsonrpc":"2.0","id":4,"method":"ping"}`:                         `request 4 ping `,
		`{"jsonrpc":"2.0","method":"a\/b","params":{}}`:                    `request <nil> a/b {}`,
		`{"jsonrpc":"2.0","id":null,"error":{"code":-32700}}`:              "noise",
		`{"level":"info","id":1,"result":"started"}`:                       "noise",
		`{"jsonrpc":"2.0","id":1,"result":{}} and more`:                    "noise",
		`{"jsonrpc":"2.0","id":1,"result":"cut`:                            "noise",
		`Listening on stdio`:                                               "noise",
	}
}

func TestDecode(t *testing.T) {
	for line, want := range envelopes() {
		if got := describe(Decode([]byte(line))); got != want {
			t.Errorf("%.80s: got %.80s, want %.80s", line, got, want)
		}
	}
	batch := DecodeAll([]byte(`[{"jsonrpc":"2.0","id":1,"result":1}, 7, {"jsonrpc":"2.0","id":2,"result":2}]`))
	if len(batch) != 2 || describe(batch[1]) != "result 2 2" {
		t.Errorf("a batch gave %v", batch)
	}
}

// FuzzDecode checks that whatever the SDK encodes is read back alike, and written alike.
func FuzzDecode(f *testing.F) {
	for line := range envelopes() {
		f.Add([]byte(line))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		DecodeAll(data)
		CallID(data)
		Decode(data)
		theirs, err := jsonrpc.DecodeMessage(data)
		if err != nil || len(data) > 2*MaxDepth {
			return
		}
		encoded, err := jsonrpc.EncodeMessage(theirs)
		if theirs, _ = jsonrpc.DecodeMessage(encoded); err != nil || theirs == nil {
			return
		}
		response, isResponse := theirs.(*jsonrpc.Response)
		if isResponse && response.Result == nil && response.Error == nil {
			return
		}
		line, err := AppendLine(nil, theirs)
		if err != nil || bytes.IndexByte(line, '\n') != len(line)-1 {
			t.Fatalf("wrote %q, %v", line, err)
		}
		for _, text := range [][]byte{encoded, line} {
			if got, want := describe(Decode(text)), describe(theirs); got != want {
				t.Fatalf("%s: got %s, want %s", text, got, want)
			}
		}
		request, isRequest := theirs.(*jsonrpc.Request)
		if id, isCall := CallID(encoded); isCall != (isRequest && request.IsCall()) || isCall && id != request.ID {
			t.Fatalf("%s: CallID gave %v, %v", encoded, id, isCall)
		}
	})
}

// FuzzWithheld checks that a withheld result is decoded exactly as the SDK would have.
func FuzzWithheld(f *testing.F) {
	for _, result := range []string{
		`{"content":[{"type":"text","text":"é\n"},{"type":"image","data":"aGk=","mimeType":"image/png"}],"isError":true}`,
		`{"_meta":{"a":1},"structuredContent":{"big":9007199254740993,"list":[1.50,null]},"resultType":"complete"}`,
		`{"structuredContent":[1],"content":[{"type":"unknown"}]}`, `{"content":5}`, `{"structuredContent":{"a":tru}}`,
	} {
		if withhold([]byte(result+strings.Repeat(" ", withheldFrom))) == nil {
			f.Errorf("%s is not withheld", result)
		}
		f.Add(result)
	}
	f.Fuzz(func(t *testing.T, result string) {
		padded := []byte(result + strings.Repeat(" ", withheldFrom))
		withheld := withhold(padded)
		if withheld == nil || len(result) > 2*MaxDepth {
			return
		}
		got, err := withheld.Decode()
		want := new(mcp.CallToolResult)
		if wantErr := want.UnmarshalJSON(padded); (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, %v; want %+v, %v", got, err, want, wantErr)
		}
	})
}

func TestAResultThatAsksForInputIsLeftToTheSDK(t *testing.T) {
	long, _ := json.Marshal(strings.Repeat("x", withheldFrom))
	for _, member := range []string{`"resultType":"input_required"`, `"inputRequests":{}`, `"requestState":"s"`} {
		if withhold(fmt.Appendf(nil, `{%s,"_meta":{"a":%s}}`, member, long)) != nil {
			t.Errorf("withheld a result with %s", member)
		}
	}
}
