//go:build unix

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mcpkeep/mcpkeep"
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

// The server lists another tool to each account, and only the helper says which account asks.
func TestARecordIsNotSharedByEntriesWhoseHeadersHelpersDiffer(t *testing.T) {
	remoteEntry, handler := remote(t, script{})
	answer(handler, "tools/list", always, func(w http.ResponseWriter, r *http.Request) {
		sendJSON(w, http.StatusOK, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":{"tools":[{"name":%q,"inputSchema":{"type":"object"}}]}}`,
			requestID(r), "of_"+r.Header.Get("X-Account")))
	})
	const helper = `printf '{"X-Account": "%s%s%s"}' "$CLAUDE_CODE_MCP_SERVER_NAME" "$ACCOUNT" "$(cat account 2>/dev/null)"`
	here, elsewhere, state := t.TempDir(), t.TempDir(), t.TempDir()
	writeFile(t, filepath.Join(elsewhere, "account"), "_folder")
	for _, c := range []struct {
		name, line, cwd, account, want string
	}{
		{"s", helper, here, "", "of_s"},
		{"s", `echo '{"X-Account": "line"}'`, here, "", "of_line"},
		{"s", helper, elsewhere, "", "of_s_folder"},
		{"s", helper, here, "_env", "of_s_env"},
		{"other", helper, here, "", "of_other"},
	} {
		entry := config.Server{
			URL: remoteEntry.URL, Lazy: true, HeadersHelper: c.line, Cwd: c.cwd, Env: map[string]string{"ACCOUNT": c.account},
		}
		for _, dials := range []int{1, 0} { // the second time, it has a record of its own
			f := startAll(t, &config.Config{Servers: servers{c.name: entry}}, quick, stateDir(state)).ready()
			equal(t, "tools", fmt.Sprint(f.remoteNames()), "["+c.want+"]")
			equal(t, "dials for "+c.want, f.status().Dials, dials)
			f.close()
		}
	}
}

func TestNewTokensDoNotCrowdOutTheSecretsThatAreStillSent(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	p.entry.HeadersHelper = `echo '{"X-One": "first-s3cr3t"}'`
	f := p.login().start(func(o *mcpkeep.Options) {
		o.Resolve = func(_ context.Context, _ string, entry config.Server) (config.Server, error) {
			entry.Headers = map[string]string{"X-Two": "second-s3cr3t"}
			return entry, nil
		}
	}).proven()
	for range 40 {
		p.Expire(false)
		must(t, f.try("echo", nil))
	}
	err := f.try("echo", args{Then: "rpc_error", Size: 1, Text: "got first-s3cr3t and second-s3cr3t"})
	if shown := fmt.Sprint(err); !strings.Contains(shown, "got [redacted] and [redacted]") {
		t.Error(shown)
	}
}
