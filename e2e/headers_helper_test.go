//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
)

func TestAHeadersHelperRunsAtEachDialAndNoOftener(t *testing.T) {
	entry, handler := remote(t, script{})
	var accepted atomic.Value
	handler.Intercept(func(w http.ResponseWriter, r *http.Request, _ string) bool {
		sent := r.Header.Get("Authorization")
		if sent != "Bearer "+accepted.Load().(string) {
			http.Error(w, sent+" has expired", http.StatusUnauthorized)
			return true
		}
		return false
	})
	dir := t.TempDir()
	issue := func(token string) {
		writeFile(t, filepath.Join(dir, "token"), token)
		accepted.Store(token)
	}
	runs := func() int {
		ledger, _ := os.ReadFile(filepath.Join(dir, "runs"))
		return len(ledger)
	}
	helper := `echo >> runs; printf '{"Authorization": "Bearer %s"}' "$(cat token)"`
	cfg, err := config.Load(writeFile(t, filepath.Join(dir, ".mcp.json"), fmt.Sprintf(
		`{"mcpServers": {"s": {"type": "http", "url": %q, "headers": {"authorization": "stale"}, "headersHelper": %q}}}`,
		entry.URL, helper)))
	must(t, err)
	equal(t, "runs while loading", runs(), 0)

	issue("first-s3cr3t")
	f := startAll(t, cfg, quick).proven()
	must(t, f.try("echo", nil))
	equal(t, "runs for one dial and two calls", runs(), 1)

	issue("second-s3cr3t")
	refused := f.try("echo", nil)
	eventually(t, "a call with the new token", func() bool { return f.try("echo", nil) == nil })
	equal(t, "runs after the token expired", runs(), 2)
	if shown := fmt.Sprintf("%v %+v", refused, f.status()); strings.Contains(shown, "s3cr3t") {
		t.Errorf("the helper's token shows in %s", shown)
	}
}

func TestAServerComesBackOnceItsHeadersHelperWorks(t *testing.T) {
	entry, _ := remote(t, script{})
	entry.Cwd, entry.HeadersHelper = t.TempDir(), "cat headers"
	f := start(t, entry)
	f.parksFor("resolve_failed", "the headers helper failed")
	writeFile(t, filepath.Join(entry.Cwd, "headers"), "{}")
	must(t, f.Reconnect("s"))
	eventually(t, "a call", func() bool { return f.try("echo", nil) == nil })
}
