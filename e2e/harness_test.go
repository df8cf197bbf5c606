package e2e

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/testhook"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/render"
	"github.com/mcpkeep/mcpkeep/states"
)

// patience only ends a test that has already failed.
const patience = 45 * time.Second

func TestMain(m *testing.M) {
	mcptest.RunIfChild()
	if len(os.Args) > 2 && os.Args[1] == hostCommand {
		os.Exit(runHost(os.Args[2:]))
	}
	goleak.VerifyTestMain(m)
}

type (
	args    = mcptest.Args
	script  = mcptest.Script
	on      = map[string]mcptest.Reaction
	servers = map[string]config.Server
)

// A fixture is a supervisor whose one server, unless there are more, is named "s".
type fixture struct {
	*mcpkeep.Supervisor
	t   *testing.T
	log *lockedBuffer
}

// quickWaits shortens the waits that only pace things. Those that decide an outcome stay long.
func quickWaits() *timing.Waits {
	w := timing.Default()
	w.ListRetry, w.RefreshRetry = 20*time.Millisecond, 20*time.Millisecond
	w.MinRedial, w.AuthGrace, w.Doubt, w.Relist = 5*time.Millisecond, 5*time.Millisecond, 20*time.Millisecond, time.Millisecond
	w.StreamRetry, w.LoginPoll, w.StdinGrace, w.TermGrace = 10*time.Millisecond, 20*time.Millisecond, 200*time.Millisecond, 200*time.Millisecond
	return w
}

func quickRetry() config.Retry {
	return config.Retry{Delay: 2 * time.Millisecond, ProbeDelay: time.Hour}
}

// startAll runs on the default waits, for tests under synctest, unless configure sets others.
func startAll(t *testing.T, cfg *config.Config, configure ...func(*mcpkeep.Options)) *fixture {
	t.Helper()
	f := &fixture{t: t, log: &lockedBuffer{}}
	opts := &mcpkeep.Options{Logger: slog.New(slog.NewTextHandler(f.log, &slog.HandlerOptions{Level: slog.LevelDebug}))}
	for _, change := range configure {
		change(opts)
	}
	var err error
	if f.Supervisor, err = mcpkeep.New(cfg, opts); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		f.close()
		if strings.Contains(f.log.String(), "does not expect") || t.Failed() {
			t.Errorf("log:\n%.6000s", f.log)
		}
	})
	return f
}

func quick(o *mcpkeep.Options) { testhook.Of(o).Waits = quickWaits() }

func waits(change func(*timing.Waits)) func(*mcpkeep.Options) {
	w := quickWaits()
	change(w)
	return func(o *mcpkeep.Options) { testhook.Of(o).Waits = w }
}

func stateDir(dir string) func(*mcpkeep.Options) {
	return func(o *mcpkeep.Options) { o.StateDir = dir }
}

// start supervises one real server, with quick waits.
func start(t *testing.T, server config.Server, configure ...func(*mcpkeep.Options)) *fixture {
	t.Helper()
	server.Retry = cmp.Or(server.Retry, quickRetry())
	return startAll(t, &config.Config{Servers: servers{"s": server}}, append([]func(*mcpkeep.Options){quick}, configure...)...)
}

// inMemory supervises a server with the real waits, for tests under synctest.
func inMemory(t *testing.T, server *mcptest.Server, entry config.Server, configure ...func(*mcpkeep.Options)) *fixture {
	t.Helper()
	entry.Transport = config.Custom
	return startAll(t, &config.Config{Servers: servers{"s": entry}}, append([]func(*mcpkeep.Options){func(o *mcpkeep.Options) {
		o.Transport = func(context.Context, string) (mcp.Transport, error) { return server.InMemory(), nil }
	}}, configure...)...)
}

// child returns an entry for a child process, and a view of its journal.
func child(t *testing.T, s script) (config.Server, *mcptest.Server) {
	s.Journal = filepath.Join(t.TempDir(), "journal")
	return mcptest.Child(s), mcptest.New(s)
}

func serve(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func remote(t *testing.T, s script) (config.Server, *mcptest.Handler) {
	handler := mcptest.NewHandler(s)
	return config.Server{URL: serve(t, handler).URL + "/mcp"}, handler
}

func (f *fixture) close() {
	if err := f.Close(context.Background()); err != nil {
		f.t.Errorf("Close: %v", err)
	}
}

func (f *fixture) ready() *fixture {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	defer cancel()
	must(f.t, f.WaitReady(ctx))
	return f
}

// proven is ready, and has served a call.
func (f *fixture) proven() *fixture {
	f.t.Helper()
	f.text("echo", nil)
	f.reaches(states.Proven)
	return f
}

func (f *fixture) status() mcpkeep.Status { return f.Status()[0] }

func (f *fixture) reaches(state states.State) mcpkeep.Status {
	f.t.Helper()
	var status mcpkeep.Status
	eventually(f.t, "state "+string(state), func() bool {
		status = f.status()
		return status.State == state
	})
	return status
}

func (f *fixture) parksFor(cause, message string) mcpkeep.Status {
	f.t.Helper()
	status := f.reaches(states.Parked)
	if status.Cause != cause || !strings.Contains(status.Error, message) || status.NextAttempt.IsZero() || status.Tools != 0 {
		f.t.Fatalf("parked as %+v, want cause %s and %q", status, cause, message)
	}
	return status
}

func (f *fixture) saw(event states.Event) (count int) {
	for _, t := range f.History("s") {
		if t.Event == event {
			count++
		}
	}
	return count
}

func (f *fixture) awaitEvent(event states.Event) {
	f.t.Helper()
	eventually(f.t, string(event), func() bool { return f.saw(event) > 0 })
}

func (f *fixture) remoteNames() (names []string) {
	for _, tool := range f.Tools() {
		names = append(names, tool.RemoteName)
	}
	return names
}

func (f *fixture) awaitTool(name string) {
	f.t.Helper()
	eventually(f.t, "tool "+name, func() bool { return slices.Contains(f.remoteNames(), name) })
}

func (f *fixture) try(tool string, arguments any) error {
	_, err := f.Call(f.t.Context(), "mcp__s__"+tool, arguments)
	return err
}

// text is what a tool said, without the notice of a restart.
func (f *fixture) text(tool string, arguments any) string {
	f.t.Helper()
	result, err := f.Call(f.t.Context(), "mcp__s__"+tool, arguments)
	must(f.t, err)
	text, _ := render.Renderer{MaxCharacters: 2_000_000}.Text(result, nil)
	return strings.TrimPrefix(text, render.StateLostNotice+"\n")
}

// fails checks a call's error. A nil outcome means the server's own error.
func fails(t *testing.T, err, outcome error, cause string) {
	t.Helper()
	_ = failure(t, err, outcome, cause)
}

// failure is fails, for a test that goes on to look at the details.
func failure(t *testing.T, err, outcome error, cause string) *mcpkeep.Error {
	t.Helper()
	detail, ok := errors.AsType[*mcpkeep.Error](err)
	if !ok || detail.Cause != cause || errors.Is(err, mcpkeep.ErrNotSent) != errors.Is(outcome, mcpkeep.ErrNotSent) ||
		errors.Is(err, mcpkeep.ErrOutcomeUnknown) != errors.Is(outcome, mcpkeep.ErrOutcomeUnknown) {
		t.Fatalf("got %v (%#v), want outcome %v and cause %s", err, detail, outcome, cause)
	}
	return detail
}

// eventually waits for something that real processes and sockets will bring about.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw %s", what)
		}
	}
}

var (
	must     = assert.NoError
	contains = assert.Contains
)

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func concurrently(count int, work func(i int)) {
	var group sync.WaitGroup
	for i := range count {
		group.Go(func() { work(i) })
	}
	group.Wait()
}

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func bothEras(t *testing.T, test func(t *testing.T, modern bool)) {
	t.Run("legacy", func(t *testing.T) { test(t, false) })
	t.Run("modern", func(t *testing.T) { test(t, true) })
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
