package portable

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func parse(t testing.TB, text []byte) (value any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%v in %.200s", err, text)
	}
	return value
}

// checkForm fails unless portable has the form that providers demand.
func checkForm(t testing.TB, portable []byte) {
	t.Helper()
	root := asObject(parse(t, portable))
	if root["type"] != "object" || asObject(root["properties"]) == nil || root["anyOf"] != nil || root["oneOf"] != nil || root["allOf"] != nil {
		t.Fatalf("the root is not a plain object: %.500s", portable)
	}
	var walk func(value any)
	walk = func(value any) {
		s := asObject(value)
		if s["$ref"] != nil || s["$defs"] != nil || s["definitions"] != nil {
			t.Fatalf("a reference is left: %.500s", portable)
		} else if slices.Contains(types(s), "array") && asObject(s["items"]) == nil {
			t.Fatalf("an array has no items: %.500s", portable)
		}
		for _, name := range texts(s["required"]) {
			if asObject(s["properties"])[name] == nil {
				t.Fatalf("%q is required and does not exist: %.500s", name, portable)
			}
		}
		for key, child := range s {
			switch key {
			case "properties", "patternProperties", "dependentSchemas":
				for _, property := range asObject(child) {
					walk(property)
				}
			case "anyOf", "oneOf", "allOf", "prefixItems":
				for _, branch := range child.([]any) {
					walk(branch)
				}
			case "items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames":
				walk(child)
			}
		}
	}
	walk(root)
}

// x is a schema whose one parameter is s.
func x(s string, beside ...string) string {
	return `{"type":"object","properties":{"x":` + s + `}` + strings.Join(slices.Insert(beside, 0, ""), ",") + `}`
}

const draft7 = `"$schema":"http://json-schema.org/draft-07/schema#"`

var rewrites = []struct{ name, schema, want, caveat string }{
	{"no arguments", `{}`, `{"type":"object","properties":{}}`, ""},
	{"not JSON", `{`, `{"type":"object","properties":{}}`, "not JSON"},
	{"not an object", `{"type":"string"}`, `{"type":"object","properties":{}}`, "type says otherwise"},
	{"array without items", x(`{"type":["array","null"]}`), x(`{"type":["array","null"],"items":{}}`), "list of types"},
	{"tuple", x(`{"type":"array","items":[{"type":"string"}]}`), x(`{"type":"array","items":{}}`), "tuple"},
	{"big numbers", x(`{"maximum":9007199254740993,"enum":[123456789012345678901234567890,1e999]}`),
		x(`{"maximum":9007199254740993,"enum":[123456789012345678901234567890,1e999]}`), ""},
	{"big constants", x(`{"oneOf":[{"const":9007199254740993},{"const":9007199254740992}]}`),
		x(`{"type":"integer","enum":[9007199254740993,9007199254740992]}`), ""},
	{"nullable", x(`{"anyOf":[{"type":"string","minLength":1},{"type":"null"}],"default":null}`),
		x(`{"type":["string","null"],"minLength":1,"default":null}`), "list of types"},
	{"nullable enum", x(`{"anyOf":[{"enum":["a"]},{"type":"null"}]}`), x(`{"type":["string","null"],"enum":["a",null]}`), "list of types"},
	{"a constant twice in oneOf is not an enum", x(`{"oneOf":[{"const":1},{"const":1}]}`), x(`{"oneOf":[{"const":1},{"const":1}]}`), ""},
	{"draft 4 bounds", x(`{"minimum":0,"exclusiveMinimum":true,"maximum":9,"exclusiveMaximum":false}`), x(`{"exclusiveMinimum":0,"maximum":9}`), ""},

	{"$defs", x(`{"$ref":"#/$defs/a","description":"mine"}`, `"$defs":{"a":{"type":"string","description":"theirs"}}`),
		x(`{"type":"string","description":"mine"}`), ""},
	{"escaped pointer", x(`{"$ref":"#/definitions/a~1b%20c"}`, `"definitions":{"a/b c":{"type":"string"}}`), x(`{"type":"string"}`), ""},
	{"OpenAPI components", x(`{"$ref":"#/components/a"}`, `"components":{"a":{"$ref":"#/components/b"},"b":{"type":"string"}}`), x(`{"type":"string"}`), ""},
	{"draft 7 ignores what is beside a $ref", x(`{"$ref":"#/definitions/a","maxLength":1}`, draft7, `"definitions":{"a":{"type":"string"}}`),
		x(`{"type":"string"}`), ""},
	{"a part with an $id has its own $defs", x(`{"$id":"urn:x","$ref":"#/$defs/a","$defs":{"a":{"type":"string"}}}`, `"$defs":{"a":{"type":"integer"}}`),
		x(`{"type":"string"}`), ""},
	{"a pointer into such a part", x(`{"$ref":"#/$defs/in/$defs/b"}`,
		`"$defs":{"a":{"type":"integer"},"in":{"$id":"urn:x","$defs":{"a":{"type":"string"},"b":{"$ref":"#/$defs/a"}}}}`), x(`{"type":"string"}`), ""},
	{"remote $ref", x(`{"$ref":"https://example.invalid/a"}`), x(`{}`), "$ref"},
	{"cycle", x(`{"$ref":"#"}`), x(x(x(`{"type":"object"}`))), "recursive"},
	{"cycle of nothing but $refs", x(`{"$ref":"#/properties/x"}`), x(`{}`), "recursive"},
	{"parameters and data that look like keywords", `{"properties":{"$ref":{},"definitions":{"default":{"$ref":"a"}}}}`,
		`{"type":"object","properties":{"$ref":{},"definitions":{"default":{"$ref":"a"}}}}`, `name "$ref"`},

	{"PHP's empty root", `[]`, `{"type":"object","properties":{}}`, ""},
	{"PHP's empty properties", x(`{"type":"object","properties":[]}`), x(`{"type":"object","properties":{}}`), ""},
	{"PHP's empty schemas", x(`{"items":[],"additionalProperties":[],"anyOf":[[]],"dependentRequired":[],"default":[]}`),
		x(`{"items":{},"additionalProperties":{},"anyOf":[{}],"dependentRequired":{},"default":[]}`), ""},
	{"PHP's empty property", x(`[]`), x(`{}`), ""},
	{"a list of one type", x(`{"type":["string"]}`), x(`{"type":"string"}`), ""},
	{"properties as a list", x(`{"properties":["a"]}`), x(`{"properties":{}}`), "value of properties"},
	{"draft 3's required", x(`{"required":true}`), x(`{}`), "value of required"},
	{"a union that is no list", x(`{"anyOf":{"type":"string"}}`), x(`{}`), "value of anyOf"},

	{"required and not declared", `{"type":"object","required":["x","x"]}`, x(`{}`, `"required":["x"]`), ""},
	{"required and forbidden", x(`{}`, `"required":["y"]`, `"additionalProperties":false`), x(`{}`, `"additionalProperties":false`), "required"},
	{"root $ref", `{"type":"object","$ref":"#/$defs/a","$defs":{"a":` + x(`{}`, `"additionalProperties":false`) + `}}`,
		x(`{}`, `"additionalProperties":false`), ""},
	{"root allOf", `{"allOf":[` + x(`{"type":"string"}`) + `,{"properties":{"y":{}},"required":["x"]}]}`,
		`{"type":"object","properties":{"x":{"type":"string"},"y":{}},"required":["x"]}`, ""},
	{"root oneOf", `{"oneOf":[{"properties":{"x":{"const":"a"},"y":{}},"required":["x","y"]},` + x(`{"const":"b"}`, `"required":["x"]`) + `]}`,
		`{"type":"object","properties":{"x":{"type":"string","enum":["a","b"]},"y":{}},"required":["x"]}`, "oneOf"},
}

func TestRewrites(t *testing.T) {
	for _, c := range rewrites {
		t.Run(c.name, func(t *testing.T) {
			got, caveats := Convert([]byte(c.schema))
			if !bytes.Equal(got, encode(parse(t, []byte(c.want)))) {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
			if (c.caveat == "") != (len(caveats) == 0) || !strings.Contains(fmt.Sprint(caveats), c.caveat) {
				t.Errorf("caveats %q, want %q", caveats, c.caveat)
			}
			checkForm(t, got)
		})
	}
}

func TestWhatAProviderMayRefuseIsKeptAndNamed(t *testing.T) {
	long := strings.Repeat("a", 65)
	for schema, want := range map[string]string{
		`{"properties":{"$filter":{}}}`:                      `name "$filter"`,
		`{"properties":{"ids[]":{}}}`:                        `name "ids[]"`,
		`{"properties":{"größe":{}}}`:                        `name "größe"`,
		`{"properties":{"":{}}}`:                             `name ""`,
		`{"properties":{"` + long + `":{}}}`:                 `name "aaaa`,
		`{"properties":{"a\n\u001b":{}}}`:                    `name "a\n\x1b"`,
		`{"required":["@type"]}`:                             `name "@type"`,
		x(`{"items":{"anyOf":[{"properties":{"a b":{}}}]}}`): `name "a b"`,
		x(`{"items":{"type":["string","number"]}}`):          `list of types in "x"`,
		x(`{"type":"int"}`):                                  `value of type in "x"`,
		x(`{"type":[]}`):                                     `value of type in "x"`,
		x(`{"enum":"a"}`):                                    `value of enum in "x"`,
		x(`{"enum":[]}`):                                     `value of enum in "x"`,
		x(`{"maximum":"9"}`):                                 `value of maximum in "x"`,
		`{"description":null}`:                               `value of description in the root`,
	} {
		if _, caveats := Convert([]byte(schema)); len(caveats) != 1 || !strings.Contains(caveats[0], want) {
			t.Errorf("%s: %q, want %q", schema, caveats, want)
		}
	}
	plain := x(`{"patternProperties":{"^a b":{}},"default":{"type":["a","b"]},"properties":{"type":{},"a.b-c_1":{}}}`)
	if _, caveats := Convert([]byte(plain)); len(caveats) > 0 {
		t.Errorf("%q", caveats)
	}
}

func TestCaveatsAreBounded(t *testing.T) {
	properties := list(1000, `"$N`+strings.Repeat("a", 1000)+`":{"type":["string","null"]}`)
	_, caveats := Convert([]byte(`{"properties":{` + properties + `}}`))
	if len(caveats) != maxRefusals+1 || len(fmt.Sprint(caveats)) > 8<<10 {
		t.Errorf("%d caveats: %.500q", len(caveats), caveats)
	}
}

func list(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strings.NewReplacer("N+1", fmt.Sprint(i+1), "N", fmt.Sprint(i)).Replace(format)
	}
	return strings.Join(items, ",")
}

func TestBlowUpIsBounded(t *testing.T) {
	doubling := func(levels int, leaf string) string {
		defs := list(levels, `"N":{"properties":{"a":{"$ref":"#/$defs/N+1"},"b":{"$ref":"#/$defs/N+1"}}}`)
		return x(`{"$ref":"#/$defs/0"}`, fmt.Sprintf(`"$defs":{%s,"%d":%s}`, defs, levels, leaf))
	}
	long := strings.Repeat("a", 100_000)
	for name, schema := range map[string]string{
		"doubling":          doubling(40, `{}`),
		"long description":  doubling(8, `{"description":"`+long+`"}`),
		"long name":         doubling(8, `{"properties":{"`+long+`":{}}}`),
		"deep":              x(strings.Repeat(`{"items":`, 5000) + `{}` + strings.Repeat(`}`, 5000)),
		"deep data":         x(`{"default":` + strings.Repeat(`[`, 9000) + strings.Repeat(`]`, 9000) + `}`),
		"wide union":        `{"oneOf":[` + list(6000, `{"properties":{"x":{"minimum":N}}}`) + `]}`,
		"wide intersection": `{"allOf":[` + list(6000, `{"properties":{"x":{"minimum":N}}}`) + `]}`,
	} {
		t.Run(name, func(t *testing.T) {
			got, caveats := Convert([]byte(schema))
			if len(got) > 3<<20 || !strings.Contains(fmt.Sprint(caveats), "too large") {
				t.Errorf("%d bytes, caveats %q", len(got), caveats)
			}
			checkForm(t, got)
		})
	}
}

func TestALongEnumIsFoldedWhole(t *testing.T) {
	values := list(30_000, `"vN"`)
	got, caveats := Convert([]byte(x(`{"anyOf":[{"enum":[` + values + `]},{"type":"null"}]}`)))
	if len(caveats) != 1 || !strings.Contains(string(got), `"enum":[`+values+`,null]`) {
		t.Errorf("%.100s, caveats %q", got, caveats)
	}
}

func FuzzConvert(f *testing.F) {
	for _, c := range rewrites {
		f.Add([]byte(c.schema))
	}
	f.Fuzz(func(t *testing.T, schema []byte) {
		got, caveats := Convert(schema)
		checkForm(t, got)
		// A form that varied would spoil a model's prompt cache.
		if again, same := Convert(schema); !bytes.Equal(got, again) || !slices.Equal(caveats, same) {
			t.Errorf("%s %q, then %s %q", got, caveats, again, same)
		}
	})
}
