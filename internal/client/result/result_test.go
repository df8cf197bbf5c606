package result

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

var conforming = []string{
	`{}`,
	`{"content":[]}`,
	`{"content":[{"type":"text","text":"é\n"},{"type":"image","data":"aGk=","mimeType":"image/png"}],"isError":true}`,
	`{"content":[{"type":"text","text":"a","annotations":{"priority":0.5},"_meta":{"a":1}}],"extra":1}`,
	`{"content":[{"type":"resource","resource":{"uri":"a:b","blob":"aGk="}},{"type":"resource_link","uri":"a:b"}]}`,
	`{"_meta":{"a":1},"structuredContent":{"big":9007199254740993,"list":[1.50,null]},"resultType":"complete"}`,
	`{"structuredContent":[1],"content":[{"type":"audio","data":"","mimeType":"audio/wav"}]}`,
	`{"structuredContent":null}`,
}

// differsOnPurpose names the reason why a result that the SDK accepts may be read otherwise here, or is "".
func differsOnPurpose(raw []byte, deviations jsonrpc.Deviations) string {
	seen, repeats := map[string]bool{}, false
	rawjson.Members(raw, func(key, _ []byte) {
		repeats = repeats || seen[string(key)]
		seen[string(key)] = true
	})
	resultType := string(rawjson.Get(raw, "resultType"))
	switch {
	case deviations != 0:
		return "the SDK drops what is not in the protocol's shape, and we pass it on"
	case rawjson.Absent(raw[rawjson.SkipSpace(raw, 0):]) || !rawjson.IsObject(raw):
		return "the SDK takes null for an empty success"
	case repeats:
		return "of two members with one key the SDK merges both, and we take the last"
	case seen["inputRequests"] || seen["requestState"] || resultType != "" && resultType != `"complete"`:
		return "a result that is not final is followed up before it gets here"
	}
	return ""
}

// asFloats undoes the other intended difference: an integer in _meta keeps digits that the SDK loses.
func asFloats(meta mcp.Meta) (rounded mcp.Meta) {
	encoded, _ := json.Marshal(meta)
	_ = json.Unmarshal(encoded, &rounded)
	return rounded
}

// checkAgainstSDK reports whether the SDK accepts a result, and it was compared.
func checkAgainstSDK(t *testing.T, raw []byte) (compared bool) {
	t.Helper()
	got, deviations, failure := Decode(raw)
	want := new(mcp.CallToolResult)
	if !json.Valid(raw) || want.UnmarshalJSON(raw) != nil || differsOnPurpose(raw, deviations) != "" {
		return false
	}
	if failure != nil {
		t.Fatalf("%s: %v", raw, failure)
	}
	got.Meta = asFloats(got.Meta)
	for _, block := range got.Content {
		meta := reflect.ValueOf(block).Elem().FieldByName("Meta")
		meta.Set(reflect.ValueOf(asFloats(meta.Interface().(mcp.Meta))))
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %#v, want %#v", raw, got, want)
	}
	return true
}

func TestAConformingResultIsReadAsTheSDKReadsIt(t *testing.T) {
	for _, raw := range conforming {
		if !checkAgainstSDK(t, []byte(raw)) {
			t.Errorf("%s was not taken as conforming", raw)
		}
	}
}

// FuzzDecode checks that a result is decoded as the SDK would have, but for the intended differences.
func FuzzDecode(f *testing.F) {
	for _, raw := range conforming {
		f.Add([]byte(raw))
	}
	f.Add([]byte(`{"structuredContent":{"a":tru},"content":5,"_meta":{"id":9007199254740993}}`))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if len(raw) <= 2*jsonrpc.MaxDepth {
			checkAgainstSDK(t, raw)
		}
	})
}

func TestARandomResultIsReadAndWhatItSaysIsKept(t *testing.T) {
	const said = "what the tool said"
	random := mcptest.NewRandom(1, "content", "structuredContent", "isError", "_meta", "toolResult",
		"type", "text", "image", "data", "resource", "uri", "annotations")
	for range 2000 {
		object := []byte(random.Object(4))
		checkAgainstSDK(t, object)
		block := rawjson.With([]byte(random.Object(2)), "text", rawjson.Quote(said))
		block = rawjson.With(block, "type", rawjson.Quote(random.Pick("text", "chart")))
		raw := rawjson.With(object, "content", fmt.Appendf(nil, "[%s,%s]", random.Value(3), block))
		got, _, failure := Decode(raw)
		if failure != nil || len(got.Content) != 2 || !strings.Contains(got.Content[1].(*mcp.TextContent).Text, said) {
			t.Fatalf("%s gave %+v, %v", raw, got, failure)
		}
	}
}

func TestIsErrorAgreesWithDecode(t *testing.T) {
	for _, raw := range append([]string{
		`{"is_error":true}`,
		`{"content":[],"isError":"false"}`,
		`{"toolResult":{"content":[{"type":"text","text":"no"}],"isError":true}}`,
		`{"content":[],"toolResult":{"content":[],"is_error":true}}`,
		`{"isError":true,"toolResult":{"content":[],"isError":false}}`,
		`{"content":[{"type":"text","text":"yes"}],"toolResult":{"content":[],"isError":true}}`,
		`{"toolResult":{"isError":true}}`,
	}, conforming...) {
		decoded, _, failure := Decode([]byte(raw))
		if failure != nil || IsError([]byte(raw)) != decoded.IsError {
			t.Errorf("%s: IsError says %v, and Decode %+v, %v", raw, IsError([]byte(raw)), decoded, failure)
		}
	}
}
