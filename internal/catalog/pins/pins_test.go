package pins

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

var must = assert.NoError

func tools(t *testing.T, definitions ...string) (parsed []listing.Tool) {
	t.Helper()
	for _, definition := range definitions {
		tool, err := listing.ParseDefinition([]byte(definition))
		must(t, err)
		parsed = append(parsed, tool)
	}
	return parsed
}

// What testdata/v1 accepts, and what it once did.
const (
	bare    = `{"name":"bare"}`
	oldDocs = `{"name":"docs.create","description":"Old."}`
	docs    = `{"name":"docs.create","title":"Créer <a>","description":"New.",` +
		`"inputSchema":{"properties":{"n":{"maximum":9007199254740993}}},"outputSchema":{"type":"object"},` +
		`"annotations":{"readOnlyHint":true},"_meta":{"a":1},"icons":[{"src":"a.png"}],` +
		`"execution":{"taskSupport":"optional"}}`
)

const fixture = "testdata/v1/server.json"

func accepts(t *testing.T, s *Set, definition string) bool {
	t.Helper()
	tool := tools(t, definition)[0]
	return s.Accepts(tool.Name, tool.Digests().Whole)
}

// The fixture is never rewritten: a file that one release wrote must open in every later one.
func TestFormatVersion1Opens(t *testing.T) {
	s := File(fixture).Refresh(nil)
	must(t, s.Err)
	if s.Len() != 2 || !accepts(t, s, bare) || !accepts(t, s, docs) || accepts(t, s, oldDocs) {
		t.Errorf("%+v", s)
	}
	if !s.OnceAccepted("docs.create", tools(t, oldDocs)[0].Digests().Whole) {
		t.Error("the earlier definition is forgotten")
	}
}

func TestAFileThatAnEditorSavedOpens(t *testing.T) {
	data, err := os.ReadFile(fixture)
	must(t, err)
	path := filepath.Join(t.TempDir(), "pins.json")
	must(t, os.WriteFile(path, []byte("\uFEFF"+strings.ReplaceAll(string(data), "\n", "\r\n")), 0o600))
	if s := File(path).Refresh(nil); !accepts(t, s, docs) {
		t.Error(s.Err)
	}
}

func TestNoDamageLooksLikeFirstUseOrAcceptsAnOldDefinition(t *testing.T) {
	whole, err := os.ReadFile(fixture)
	must(t, err)
	path := filepath.Join(t.TempDir(), "pins.json")
	for i := range whole {
		flipped := []byte(string(whole))
		flipped[i] ^= 1
		for _, data := range [][]byte{whole[:i], flipped} {
			must(t, os.WriteFile(path, data, 0o600))
			if s := File(path).Refresh(nil); s == nil || accepts(t, s, oldDocs) {
				t.Fatalf("%s gave %+v", data, s)
			}
		}
	}
}

func TestWritersLoseNothingOfEachOthers(t *testing.T) {
	file := File(filepath.Join(t.TempDir(), "new", "pins.json"))
	const writers = 6
	var group sync.WaitGroup
	for i := range writers {
		mine := tools(t, fmt.Sprintf(`{"name":"t%d"}`, i))
		group.Go(func() {
			if _, err := file.Accept(t.Context(), nil, mine); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	s, err := file.Create(t.Context(), new(Set).With(tools(t, bare)))
	if err != nil || s.Len() != writers || accepts(t, s, bare) {
		t.Errorf("%d pins after a late first use: %v", s.Len(), err)
	}
	info, err := os.Stat(string(file))
	must(t, err)
	if runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("mode %v", info.Mode())
	}
}

func TestOnlyTheLatestEarlierDefinitionsAreKept(t *testing.T) {
	var s *Set
	var versions []listing.Tool
	for i := range maxEarlier + 2 {
		versions = append(versions, tools(t, fmt.Sprintf(`{"name":"t","title":"%d"}`, i))...)
		s = s.With(versions[i:])
	}
	if s.OnceAccepted("t", versions[0].Digests().Whole) || !s.OnceAccepted("t", versions[1].Digests().Whole) {
		t.Errorf("%q", s.byName["t"].earlier)
	}
}

func TestDiff(t *testing.T) {
	long := strings.Repeat("k", maxPathBytes+1)
	for _, c := range []struct{ before, after, want string }{
		{`{"a":1,"b":{"x":"\u0041"}}`, `{"b":{"x":"A"},"a":1}`, ``},
		{`{"a":{"b":1,"c":2}}`, `{"a":{"c":3,"d":[4]}}`, `a.b:|- 1|a.c:|- 2|+ 3|a.d:|+ [4]`},
		{`{"a":{}}`, `{"a":null}`, `a:|- {}|+ null`},
		{`{"a":{"k":1}}`, `{"a":{"k":"hidden","k":1}}`, `a:|- {"k":1}|+ {"k":"hidden","k":1}`},
		{`{}`, `{"x.y\n+ z":1,"":2}`, `"x.y\n+ z":|+ 1|"":|+ 2`},
		{
			`{}`, "{\"d\":\"é日 \x7f\u009b\u202e\u00a0\u3164\ufe0f\U000E0041\"}",
			`d:|+ "é日 \x7f\u009b\u202e\u00a0\u3164\ufe0f\U000e0041"`,
		},
		{`{"` + long + `":{"a":1}}`, `{"` + long + `":{"a":2}}`, long + `:|- {"a":1}|+ {"a":2}`},
	} {
		if got := strings.ReplaceAll(Diff([]byte(c.before), []byte(c.after)), "\n", "|"); got != c.want {
			t.Errorf("%s to %s:\ngot  %s\nwant %s", c.before, c.after, got, c.want)
		}
	}
}
