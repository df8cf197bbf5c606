package oauth

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Each fixture is what a release stored. Its name is part of the format, and neither may change.
func TestEveryVersionOpensWholeAndIsSavedAsTheCurrentOne(t *testing.T) {
	for fixture, authorization := range map[string]string{
		"testdata/v1": "Bearer fixture-access",
		"testdata/v2": "DPoP fixture-access",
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
		saved, err := os.ReadFile(c.place())
		must(t, err)
		released, err := os.ReadFile(filepath.Join(fixture, filepath.Base(c.place())))
		must(t, err)
		if string(saved)+"\n" != strings.Replace(string(released), `"version": 1`, `"version": 2`, 1) {
			t.Errorf("saved again, %s is %s", fixture, saved)
		}
	}
}
