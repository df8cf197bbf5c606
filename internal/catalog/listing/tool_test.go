package listing

import (
	"encoding/hex"
	"testing"
)

func TestMending(t *testing.T) {
	const object = `{"type":"object"}`
	for _, c := range []struct{ members, schema string }{
		{`"inputSchema":{ "type":"object", "properties" : [ ] }`, `{ "type":"object", "properties" : {} }`},
		{`"inputSchema":{"properties":null,"required":null}`, `{"properties":{},"required":[]}`},
		{`"inputSchema":{"required":{}}`, `{"required":[]}`},
		{`"inputSchema":{"required":{"0":"a","2":"b"}}`, `{"required":["a","b"]}`},
		{`"inputSchema":[]`, object},
		{`"annotations":[]`, object},
		{`"outputSchema":[],"_meta":[],"execution":[]`, object},
		{`"outputSchema":{"properties":[]}`, object},
		{
			`"inputSchema":{"properties":{"a":[],"b":{"items":{"anyOf":[{"properties":[],"default":[]}]}}},"n":1e999}`,
			`{"properties":{"a":{},"b":{"items":{"anyOf":[{"properties":{},"default":[]}]}}},"n":1e999}`,
		},
	} {
		l := pageOf(t, `{"name":"t",`+c.members+`}`)
		tool := l.Find("t")
		if tool == nil || !l.Mended || string(tool.InputSchema) != c.schema {
			t.Fatalf("%s: %+v", c.members, l)
		}
		for _, part := range tool.jsonParts() {
			if isEmptyList(*part) {
				t.Errorf("%s: an empty list is left", c.members)
			}
		}
	}
}

func TestWhatOnlyLooksLikeAFaultIsNotMended(t *testing.T) {
	for _, schema := range []string{
		`{"required":[],"properties":{}}`,
		`{"properties":{"required":{},"properties":{"default":null,"enum":[]}}}`,
		`{"default":{"properties":[]},"description":"\"properties\":[]"}`,
	} {
		l := pageOf(t, `{"name":"t","icons":[],"inputSchema":`+schema+`}`)
		if l.Mended || string(l.Tools[0].InputSchema) != schema {
			t.Errorf("%s became %s", schema, l.Tools[0].InputSchema)
		}
	}
}

func TestAppOnlyAndTaskRequired(t *testing.T) {
	type flags struct{ appOnly, taskRequired bool }
	for members, want := range map[string]flags{
		`"_meta":{"ui":{"visibility":["app"]}}`:         {appOnly: true},
		`"_meta":{"ui":{"visibility":[]}}`:              {appOnly: true},
		`"_meta":{"ui":{"visibility":["app","model"]}}`: {},
		`"_meta":{"ui":{"visibility":null}}`:            {},
		`"_meta":{"ui":{"resourceUri":"ui://a"}}`:       {},
		`"_meta":{"ui":7},"execution":"required"`:       {},
		`"execution":{"taskSupport":"required"}`:        {taskRequired: true},
		`"execution":{"taskSupport":"optional"}`:        {},
	} {
		tool := pageOf(t, `{"name":"t",`+members+`}`).Tools[0]
		if got := (flags{tool.AppOnly, tool.TaskRequired}); got != want {
			t.Errorf("%s: %+v", members, got)
		}
	}
}

func TestOnePrivatePageMakesAPrivateList(t *testing.T) {
	var l Listing
	for i, scope := range []string{`"public"`, `7`, `"private"`, `"public"`} {
		_, err := l.AddPage([]byte(`{"tools":[],"cacheScope":` + scope + `}`))
		if err != nil || l.Private != (i >= 2) {
			t.Errorf("after page %d, Private is %t: %v", i+1, l.Private, err)
		}
	}
}

func TestSameJSON(t *testing.T) {
	const plain, shuffled = `{"a":[1,{"x":"<","y":null}],"b":{}}`, `{ "b":{}, "a":[1, {"y":null,"x":"\u003c"}] }`
	if !SameJSON([]byte(plain), []byte(shuffled)) {
		t.Error("spacing, escapes or the order of keys counted")
	}
	distinct := []string{
		``, `null`, `"null"`, `1`, `"1"`, `[]`, `{}`, `[[]]`, `[[],[]]`, `[[[]]]`, `["a","b"]`, `["b","a"]`, `["ab"]`,
		`{"a":"b"}`, `{"b":"a"}`, `{"a":1,"a":2}`, `{"a":2,"a":1}`, `{"a":2}`, `{"a":{"b":1}}`, `{"a":{},"b":1}`,
		`9007199254740992`, `9007199254740993`,
	}
	for i, a := range distinct {
		for j, b := range distinct {
			if SameJSON([]byte(a), []byte(b)) != (i == j) {
				t.Errorf("%s and %s", a, b)
			}
		}
	}
}

// Digests are stored, so a release that made them differently would see every tool as changed.
func TestADigestIsTheSameInEveryRelease(t *testing.T) {
	digest := sample().Tools[1].Digests().Contract
	if got := hex.EncodeToString(digest[:]); got != "78e32c2f897a46f4b16ef377e7d7e518a05eb295ad02ca44ddf263d365e358f8" {
		t.Error(got)
	}
	digest = sample2().Tools[2].Digests().Whole
	if got := hex.EncodeToString(digest[:]); got != "4cb4dfcb1d7a5660682676cfe659eed1b3436d89f6470011b8fbfa11d15cdfe4" {
		t.Error(got)
	}
}
