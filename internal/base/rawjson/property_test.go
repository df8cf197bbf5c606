package rawjson_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"unicode/utf8"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func valueOf(t *testing.T, data []byte) (value any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil || !json.Valid(data) {
		t.Fatalf("%q is not JSON: %v", data, err)
	}
	return value
}

// checkAgainstTheLibrary takes any bytes apart. If they are JSON, encoding/json must find the same parts.
func checkAgainstTheLibrary(t *testing.T, data []byte) {
	data = bytes.TrimSpace(data)
	members, elements := map[string]json.RawMessage{}, []json.RawMessage{}
	_, isObject := rawjson.Members(data, func(key, value []byte) { members[string(key)] = value })
	isArray := rawjson.Elements(data, func(value []byte) { elements = append(elements, value) })
	text, isText := rawjson.Text(data)
	escaped := rawjson.ASCII(data)
	if !json.Valid(data) || !utf8.Valid(data) {
		return
	}
	same := func(what string, got, want any) {
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("%s of %s: got %q, want %q", what, data, got, want)
		}
	}
	value := valueOf(t, data)
	same("kind", []bool{isObject, isArray, isText}, []bool{data[0] == '{', data[0] == '[', data[0] == '"'})
	same("escaped value", valueOf(t, escaped), value)
	same("escaped length", utf8.RuneCount(escaped), len(escaped))
	switch value := value.(type) {
	case string:
		same("text", text, value)
		same("quoted text", valueOf(t, rawjson.Quote(text)), value)
	case []any:
		var want []json.RawMessage
		same("error", json.Unmarshal(data, &want), nil)
		same("elements", elements, want)
	case map[string]any:
		var want map[string]json.RawMessage
		same("error", json.Unmarshal(data, &want), nil)
		same("members", members, want)
		same("member a", rawjson.Get(data, "a"), want["a"])
		value["a"] = true
		same("with a", valueOf(t, rawjson.With(data, "a", []byte("true"))), value)
		same("under a", valueOf(t, rawjson.Overlay(data, []byte(`{"a":true}`))), value)
		same("over itself", valueOf(t, rawjson.Overlay(data, data)), valueOf(t, data))
		same("over nothing", valueOf(t, rawjson.Overlay([]byte("{}"), data)), valueOf(t, data))
		delete(value, "a")
		same("without a", valueOf(t, rawjson.Without(data, "a")), value)
	}
}

func TestRandomJSONIsTakenApartAsTheLibraryDoes(t *testing.T) {
	random := mcptest.NewRandom(1, "a", "b", `c\`)
	for range 2000 {
		data := []byte(random.Value(4))
		checkAgainstTheLibrary(t, data)
		checkAgainstTheLibrary(t, data[:random.IntN(len(data))])
	}
}

func FuzzAgainstTheLibrary(f *testing.F) {
	seeds := []string{`{"\u0061":[1,{"b":"\\\""}], "a":null}`, `["é\ud83d\ude00",-1e3]`, `"\ud800"`, `{"a":`}
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(checkAgainstTheLibrary)
}
