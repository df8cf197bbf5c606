package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

const legacyVersion, modernVersion = "2025-11-25", "2026-07-28"

func (f *fixture) reconnected() *fixture {
	f.t.Helper()
	must(f.t, f.Reconnect("s"))
	return f.ready()
}

func shortDiscover(w *timing.Waits) {
	w.Discover, w.Optional = 100*time.Millisecond, 100*time.Millisecond
}

func TestServerThatDiesOnDiscoverIsRemembered(t *testing.T) {
	entry, server := child(t, script{On: on{"server/discover": mcptest.Exit}})
	f := start(t, entry).ready()
	equal(t, "dials", f.status().Dials, 1)
	equal(t, "spawns", server.Count("spawn"), 2)
	equal(t, "protocol", f.reconnected().status().Protocol, legacyVersion)
	equal(t, "spawns after a reconnect", server.Count("spawn"), 3)
}

func TestServerThatIgnoresDiscoverIsRemembered(t *testing.T) {
	ignoring := script{On: on{"server/discover": mcptest.Ignore}}
	synctest.Test(t, func(t *testing.T) {
		server, begun := mcptest.New(ignoring), time.Now()
		f := inMemory(t, server, config.Server{}).ready()
		equal(t, "found out within 5 s", time.Since(begun) < 5*time.Second, true)
		f.reconnected()
		equal(t, "discovers", server.Count("server/discover"), 1)
		server.Edit(func(s *script) { s.Modern, s.On = true, nil })
		pass(25 * time.Hour)
		equal(t, "protocol once the memory has lapsed", f.reconnected().status().Protocol, modernVersion)
	})
	entry, handler := remote(t, ignoring)
	start(t, entry, waits(shortDiscover)).ready().reconnected()
	equal(t, "discovers over HTTP", handler.Count("server/discover"), 1)
}

func TestSlowStartOrOneCrashNeverPinsTheOldEra(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux shows whether a child has read its input")
	}
	entry, _ := child(t, script{Modern: true, StartDelay: 1500 * time.Millisecond})
	equal(t, "after a slow start", start(t, entry, waits(func(w *timing.Waits) { w.Discover, w.Optional = time.Second, time.Second })).ready().status().Protocol, modernVersion)
	entry, _ = child(t, script{Modern: true, CrashOnce: writeFile(t, filepath.Join(t.TempDir(), "crash"), "")})
	equal(t, "after a crash", start(t, entry).ready().status().Protocol, modernVersion)
}

func TestPassingHTTPFaultNeverPinsTheOldEra(t *testing.T) {
	for name, fault := range map[string]func(http.ResponseWriter){
		"503":   func(w http.ResponseWriter) { w.WriteHeader(http.StatusServiceUnavailable) },
		"429":   func(w http.ResponseWriter) { w.WriteHeader(http.StatusTooManyRequests) },
		"reset": func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
	} {
		entry, handler := remote(t, script{Modern: true})
		var spent atomic.Bool
		handler.Intercept(func(w http.ResponseWriter, _ *http.Request, method string) bool {
			first := method == "server/discover" && !spent.Swap(true)
			if first {
				fault(w)
			}
			return first
		})
		equal(t, "protocol after one "+name, start(t, entry).ready().reconnected().status().Protocol, modernVersion)
	}
}

func TestProtocolSetting(t *testing.T) {
	entry, handler := remote(t, script{Modern: true})
	entry.Protocol = config.Legacy
	equal(t, "protocol", start(t, entry).ready().status().Protocol, legacyVersion)
	equal(t, "discovers", handler.Count("server/discover"), 0)

	entry, _ = child(t, script{})
	entry.Protocol = config.Modern
	start(t, entry).parksFor("no_common_protocol", modernVersion)

	entry, _ = child(t, script{Version: "1999-01-01"})
	start(t, entry).parksFor("no_common_protocol", "1999-01-01")
}

func TestRefusalAfterIgnoredDiscoverIsReportedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := inMemory(t, mcptest.New(script{Version: "1999-01-01", On: on{"server/discover": mcptest.Ignore}}), config.Server{})
		f.parksFor("no_common_protocol", "1999")
	})
}

func TestHeaderMismatchListsAgainWithinBoundsAndCallsOnce(t *testing.T) {
	entry, handler := remote(t, script{Modern: true, Tools: []json.RawMessage{mcptest.Tool("write")}})
	f := start(t, entry).ready()
	handler.Edit(func(s *script) {
		s.Cursor = "count" // the SDK's own listing would never end
		s.Tools = []json.RawMessage{json.RawMessage(`{"name":"write","inputSchema":{"type":"object","properties":{"text":{"type":"string","x-mcp-header":"Region"}}}}`)}
	})
	handler.Intercept(func(w http.ResponseWriter, r *http.Request, method string) bool {
		if method != "tools/call" || r.Header.Get("Mcp-Param-Region") == "eu" {
			return false
		}
		var request struct{ ID int }
		_ = json.NewDecoder(r.Body).Decode(&request)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%d,"error":{"code":%d,"message":"header mismatch"}}`, request.ID, mcp.CodeHeaderMismatch)
		return true
	})
	equal(t, "answer", f.text("write", args{ID: "1", Text: "eu"}), "eu")
	equal(t, "runs", handler.Count("write 1"), 1)
	eventually(t, "the new definition", func() bool { return f.Tools()[0].Changed })
}
