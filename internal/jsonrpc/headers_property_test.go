package jsonrpc

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// asReceived is a header's value as a server reads it.
func asReceived(t *testing.T, value string) string {
	value = strings.Trim(value, " \t")
	if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }) {
		t.Fatalf("%q cannot be sent as a header", value)
	}
	inner, begins := strings.CutPrefix(value, "=?base64?")
	inner, ends := strings.CutSuffix(inner, "?=")
	if !begins || !ends {
		return value
	}
	text, err := base64.StdEncoding.DecodeString(inner)
	if err != nil {
		t.Fatalf("%q: %v", value, err)
	}
	return string(text)
}

// checkHeaders checks that any text arrives whole, and that no schema leads to a header that cannot be sent.
func checkHeaders(t *testing.T, schema, arguments []byte, name string) {
	params := fmt.Appendf(nil, `{"arguments":%s}`, arguments)
	mirrored := ParamHeaders(schema, params)
	if len(mirrored) > maxMirrored || mirrored != nil && CheckMirrors(schema) != nil {
		t.Fatalf("%s gave %q", schema, mirrored)
	}
	header := http.Header{}
	maps.Copy(header, mirrored)
	AddRouting(header, CallTool, name, nil)
	sent := rawjson.With(params, "name", rawjson.Quote(name))
	if refusal := CheckRouting(header, CallTool, sent, schema); refusal != nil && json.Valid(sent) && utf8.ValidString(name) {
		t.Fatalf("our own headers %q for %s are refused: %v", header, sent, refusal)
	}
	if got := asReceived(t, header.Get("Mcp-Name")); got != name {
		t.Fatalf("%q arrives as %q", name, got)
	}
	for key := range header {
		asReceived(t, header.Get(key))
		if !strings.HasPrefix(key, "Mcp-") || strings.ContainsAny(key, " :\r\n") {
			t.Fatalf("%s gave the header %q", schema, key)
		}
	}
}

func TestRandomArgumentsArriveWholeInTheirHeaders(t *testing.T) {
	random := mcptest.NewRandom(1, "properties", "type", "string", annotation, "a", "=?base64?YQ==?=")
	for range 2000 {
		checkHeaders(t, []byte(random.Object(4)), []byte(random.Object(2)), random.Text())

		text := random.Text()
		schema, arguments := []byte(`{"type":"string","x-mcp-header":"A"}`), rawjson.Quote(text)
		for range 1 + random.IntN(3) {
			key := random.Text()
			schema = rawjson.With(nil, "properties", rawjson.With(nil, key, schema))
			arguments = rawjson.With([]byte(random.Object(1)), key, arguments)
		}
		values := ParamHeaders(schema, rawjson.With(nil, "arguments", arguments))["Mcp-Param-A"]
		if len(values) != 1 || asReceived(t, values[0]) != text {
			t.Fatalf("%s with %s gave %q", schema, arguments, values)
		}
	}
}

func FuzzHeaders(f *testing.F) {
	f.Add([]byte(`{"properties":{"a":{"type":"string","x-mcp-header":"A"}}}`), []byte(`{"a":"é\n"}`), " a")
	f.Add([]byte(`{"items":[{"type":"integer","x-mcp-header":"a b"}]}`), []byte(`{"a":1e3}`), "=?base64??=")
	f.Fuzz(checkHeaders)
}
