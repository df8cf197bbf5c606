package oauth

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

// Each fixture is what a release stored. Its name is part of the format, and neither may change.
func TestEveryVersionOpensWholeAndIsSavedAsTheCurrentOne(t *testing.T) {
	for fixture, authorization := range map[string]string{
		"testdata/v1": "Bearer fixture-access",
		"testdata/v2": "DPoP fixture-access",
		"testdata/v3": "Bearer fixture-access",
	} {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, os.DirFS(fixture)))
		c := clientOf(FileStore(dir))
		must(t, c.Prepare(t.Context()))
		req := httptest.NewRequestWithContext(t.Context(), http.MethodPost, c.Server.URL, nil)
		if _, err := c.Authorize(req); req.Header.Get("Authorization") != authorization || err != nil {
			t.Fatalf("got %v, %v from %s", req.Header, err, c.place())
		}
		must(t, c.save(t.Context(), c.current()))
		saved, released := membersOf(t, c.place()), membersOf(t, filepath.Join(fixture, filepath.Base(c.place())))
		if released["records"] == nil {
			delete(released, "version")
			released = members{"version": 3.0, "records": members{plainTerms: released}}
		}
		if !reflect.DeepEqual(saved, released) {
			t.Errorf("saved again, %s is %v", fixture, saved)
		}
	}
}

func membersOf(t *testing.T, path string) (document members) {
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, json.Unmarshal(data, &document))
	return document
}
