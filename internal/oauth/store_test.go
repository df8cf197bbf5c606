package oauth

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// The fixture is what the first release stored. Its name is part of the format, and neither may change.
func TestVersion1OpensWhole(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/v1")); err != nil {
		t.Fatal(err)
	}
	c := New(Config{
		Name: "Issue tracker", Profile: "default", Store: FileStore(dir), Waits: timing.Default(), Secrets: redact.New(), Logger: slog.New(slog.DiscardHandler),
		Server: config.Server{URL: "https://mcp.example.com/mcp", OAuth: &config.OAuth{}}.WithDefaults(),
	})
	if err := c.Prepare(t.Context()); err != nil {
		t.Fatal(err)
	}
	if token, err := c.Token(t.Context()); token != "fixture-access" || err != nil {
		t.Fatalf("got %q, %v from %s", token, err, c.place())
	}
	if err := c.save(t.Context(), c.current()); err != nil {
		t.Fatal(err)
	}
	saved, savedErr := os.ReadFile(c.place())
	released, releasedErr := os.ReadFile(filepath.Join("testdata/v1", filepath.Base(c.place())))
	if savedErr != nil || releasedErr != nil || string(saved)+"\n" != string(released) {
		t.Errorf("saved again, the record is %s (%v, %v)", saved, savedErr, releasedErr)
	}
}
