package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
)

func TestChangedEntryWaitsForItsCallsAndKeepsItsTools(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := mcptest.New(script{})
		f, begun := inMemory(t, server, config.Server{}).ready(), time.Now()
		var calls sync.WaitGroup
		calls.Go(func() { must(t, f.try("write", args{Sleep: 20 * time.Second})) })
		calls.Go(func() { fails(t, f.try("write", args{Then: "hang"}), mcpkeep.ErrOutcomeUnknown, "reconfigured") })
		calls.Go(func() {
			time.Sleep(time.Second)
			equal(t, "tools meanwhile, under the new filter", len(f.Tools()), 2)
			equal(t, "spawns meanwhile", server.Count("spawn"), 1)
			must(t, f.try("echo", nil))
		})
		synctest.Wait()
		must(t, f.Add(t.Context(), "s", config.Server{Transport: config.Custom, Timeout: time.Hour, Tools: config.Tools{Exclude: []string{"read"}}}))
		calls.Wait()
		equal(t, "time taken", time.Since(begun), 30*time.Second)

		must(t, f.Remove(t.Context(), "s"))
		equal(t, "what is left", len(f.Tools())+len(f.Status()), 0)
		fails(t, f.try("echo", nil), mcpkeep.ErrNotSent, "removed")
		fails(t, f.Remove(t.Context(), "s"), nil, "unknown_server")
		fails(t, f.Add(t.Context(), "s", config.Server{}), nil, "invalid_config")
	})
}

func TestAddingAgainDoesNotWakeAParkedServer(t *testing.T) {
	entry := config.Server{Command: "no-such-command", Retry: quickRetry()}
	f := start(t, entry)
	f.reaches(states.Parked)
	must(t, f.Add(t.Context(), "s", entry))
	equal(t, "events", len(f.History("s")), 2)
}

func load(t *testing.T, path, text string) *config.Config {
	cfg, err := config.Load(writeFile(t, path, text))
	must(t, err)
	return cfg
}

func TestEditsUnderLoadFailNoCallToAnUntouchedServer(t *testing.T) {
	entry, server := child(t, script{})
	other, _ := remote(t, script{})
	text := func(rest string) string {
		return fmt.Sprintf("mcp_servers:\n  s: {command: %q, args: [%q, %q], env: {GORACE: atexit_sleep_ms=0}}\n%s", entry.Command, entry.Args[0], entry.Args[1], rest)
	}
	path := filepath.Join(t.TempDir(), "mcp.yaml")
	cfg := load(t, path, text(""))
	f := startAll(t, cfg, quick).ready()
	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	for range 4 {
		load.Go(func() {
			for ctx.Err() == nil {
				if err := f.try("echo", nil); err != nil {
					t.Error(err)
				}
			}
		})
	}
	edits := []string{"  t: {url: " + other.URL + "}", "  t: [broken", "  t: {url: " + other.URL + ", timeout: 9}", "  t: {url: nonsense}", ""}
	var counts []int
	writeFile(t, path, text(edits[0]))
	for next, err := range cfg.Watch(ctx) {
		if err == nil {
			must(t, f.Apply(ctx, next))
			_ = f.WaitReady(ctx) // one edit is invalid
		}
		if counts = append(counts, len(f.Tools())); len(counts) == len(edits) {
			break
		}
		must(t, os.Rename(writeFile(t, path+".new", text(edits[len(counts)])), path))
	}
	stop()
	load.Wait()
	equal(t, "tools after each edit", fmt.Sprint(counts), "[6 6 6 3 3]")
	equal(t, "spawns", server.Count("spawn"), 1)
}

func TestProbesFollowTheFile(t *testing.T) {
	entry, handler := remote(t, script{})
	handler.Intercept(func(w http.ResponseWriter, r *http.Request, _ string) bool {
		if r.Header.Get("X-Key") != "new" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		return r.Header.Get("X-Key") != "new"
	})
	text := func(rest string) string {
		return "mcp_servers:\n  s: {url: " + entry.URL + ", retry: {probe_delay: 10ms, max_probe_delay: 10ms}, " + rest + "}"
	}
	path := filepath.Join(t.TempDir(), "mcp.yaml")
	f := startAll(t, load(t, path, text("headers: {X-Key: old}")), quick)
	save := func(text string) { must(t, os.Rename(writeFile(t, path+".new", text), path)) }
	save(text("enabled: false"))
	eventually(t, "three probes that dial nothing", func() bool { return strings.Count(f.Trace("s"), "=> parked: arm_probe") >= 3 })
	equal(t, "notices", strings.Count(f.log.String(), "probes are paused"), 1)
	save(text("headers: {X-Key: new}"))
	f.awaitTool("echo")
	save("mcp_servers:\n  s: {url: ") // half saved
	f.reconnected().proven()
}

func TestProfilesShareAConnection(t *testing.T) {
	pool := &mcpkeep.Pool{}
	pooled := func(o *mcpkeep.Options) { o.Pool = pool }
	entry, server := child(t, script{})
	entry.ParallelCalls = true
	first := start(t, entry, pooled).proven()
	strict := entry
	strict.Untrusted, strict.Tools.Exclude = true, []string{"echo"}
	second := start(t, strict, pooled, func(o *mcpkeep.Options) {
		o.Approve = func(_ context.Context, a mcpkeep.Approval) error {
			if !a.ReadOnly {
				return errors.New("only reads")
			}
			return nil
		}
	}).ready()
	equal(t, "tools", fmt.Sprint(len(first.Tools()), len(second.Tools())), "3 2")
	fails(t, second.try("write", nil), mcpkeep.ErrNotSent, "not_approved")
	equal(t, "spawns", server.Count("spawn"), 1)
	start(t, entry, pooled, sampler).ready().close()
	equal(t, "spawns with another sampling policy", server.Count("spawn"), 2)

	result := make(chan error)
	go func() { result <- first.try("write", args{ID: "w", Then: "hang"}) }()
	eventually(t, "the write", func() bool { return server.Count("write w") == 1 })
	first.close()
	fails(t, <-result, mcpkeep.ErrOutcomeUnknown, "cancelled")
	second.text("read", nil)
	equal(t, "states", fmt.Sprint(first.status().State, " ", second.status().State), "stopped proven")
	second.close()
	start(t, entry, pooled).proven()
	equal(t, "spawns once the last had left", server.Count("spawn"), 3)
}

func TestPooledConnectionFollowsNobodysFile(t *testing.T) {
	pool := &mcpkeep.Pool{}
	pooled := func(o *mcpkeep.Options) { o.Pool = pool }
	entry, _ := remote(t, script{})
	elsewhere, handler := remote(t, script{})
	path := filepath.Join(t.TempDir(), "mcp.yaml")
	first := startAll(t, load(t, path, "mcp_servers: {s: {url: "+entry.URL+"}}"), quick, pooled).ready()
	second := start(t, entry, pooled).ready()
	writeFile(t, path, "mcp_servers: {s: {url: "+elsewhere.URL+"}}")
	first.close()
	second.reconnected().proven()
	equal(t, "calls that went elsewhere", handler.Count("tools/call"), 0)

	refusing := config.Server{URL: serve(t, status(http.StatusForbidden)).URL}
	start(t, refusing, pooled).reaches(states.Parked)
	must(t, second.Add(t.Context(), "s", refusing))
	equal(t, "tools after joining a parked connection", len(second.Tools()), 0)
}
