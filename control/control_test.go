package control_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/control"
	"github.com/mcpkeep/mcpkeep/internal/control/calllog"
	"github.com/mcpkeep/mcpkeep/internal/control/fleet"
	"github.com/mcpkeep/mcpkeep/internal/control/socket"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// patience only ends a test that has already failed.
const patience = 90 * time.Second

var must = assert.NoError

func TestMain(m *testing.M) {
	mcptest.RunIfChild()
	goleak.VerifyTestMain(m)
}

type program struct {
	*control.Supervisor
	fleet fleet.Fleet
	t     *testing.T
}

// start runs one server, named s.
func start(t *testing.T, entry config.Server, opts mcpkeep.Options, own control.Options) program {
	opts.StateDir = filepath.Join(t.TempDir(), strings.Repeat("long", 25))
	sup, err := control.New(t.Context(), &config.Config{Servers: map[string]config.Server{"s": entry}}, &opts, own)
	must(t, err)
	t.Cleanup(func() { must(t, sup.Close(context.Background())) })
	_ = sup.WaitReady(t.Context()) // some are meant to fail
	return program{sup, fleet.Fleet{StateDir: opts.StateDir}, t}
}

func (p program) gateway() fleet.Gateway {
	p.t.Helper()
	all, err := p.fleet.Gateways(p.t.Context(), patience)
	if err != nil || len(all) != 1 || all[0].Error != "" {
		p.t.Fatalf("%+v, %v", all, err)
	}
	return all[0]
}

func (p program) restart(label string) []fleet.Row {
	p.t.Helper()
	rows, err := p.fleet.Restart(p.t.Context(), p.gateway().ID, label)
	must(p.t, err)
	return rows
}

// logged closes the program, and returns its log.
func (p program) logged() []calllog.Call {
	p.t.Helper()
	must(p.t, p.Close(p.t.Context()))
	calls, err := calllog.NewReader(p.fleet.StateDir).Next(100, func(calllog.Call) bool { return true })
	must(p.t, err)
	return calls
}

func TestAProgramIsSeenAndRestartedUntilItCloses(t *testing.T) {
	p := start(t, mcptest.Child(mcptest.Script{}), mcpkeep.Options{Client: &mcp.Implementation{Name: "editor"}}, control.Options{Name: "agent"})
	g := p.gateway()
	before := g.Servers[0]
	if g.Name != "agent" || g.PID != os.Getpid() || g.Folder == "" || before.Client != "editor" || before.PID == 0 {
		t.Errorf("got %+v", g)
	}
	if after := p.restart("s")[0]; !after.State.Serving() || after.PID == before.PID || after.Restarts != 1 {
		t.Errorf("got %+v", after)
	}
	_, err := p.fleet.Restart(t.Context(), g.ID, "other")
	assert.Contains(t, fmt.Sprint(err), `"other"`)

	must(t, p.Close(t.Context()))
	if left, err := os.ReadDir(filepath.Join(p.fleet.StateDir, "running")); err != nil || len(left) > 0 {
		t.Errorf("%v, %v", left, err)
	}
}

func TestARestartGivesItsFirstFailureAndWakesWhatIsMended(t *testing.T) {
	once := filepath.Join(t.TempDir(), "crash")
	entry := mcptest.Child(mcptest.Script{CrashOnce: once})
	entry.Protocol, entry.Retry = "legacy", config.Retry{Delay: time.Hour, MaxDelay: time.Hour}
	p := start(t, entry, mcpkeep.Options{}, control.Options{})
	must(t, os.WriteFile(once, nil, 0o600))
	if row := p.restart("s")[0]; !row.Failing(time.Now()) || row.Cause != "child_exited" || row.Fix == "" {
		t.Errorf("got %+v", row)
	}
	if row := p.restart("s")[0]; !row.State.Serving() {
		t.Errorf("got %+v", row)
	}
}

func TestARestartTakesOneInstanceOrAll(t *testing.T) {
	entry := mcptest.Child(mcptest.Script{})
	entry.Instance = config.PerConversation
	p := start(t, entry, mcpkeep.Options{}, control.Options{})
	chat := &mcpkeep.Conversation{Name: "chat"}
	_, err := p.Call(t.Context(), "mcp__s__echo", nil, mcpkeep.WithConversation(chat))
	must(t, err)
	if rows := p.restart("s@" + chat.ID()); len(rows) != 1 || rows[0].Instance != chat.ID() {
		t.Errorf("got %+v", rows)
	}
	if rows := p.restart("s"); len(rows) != 2 || rows[0].Restarts != 1 || rows[1].Restarts != 2 {
		t.Errorf("got %+v", rows)
	}
	if call := p.logged()[0]; call.Client != "chat" || call.Instance != chat.ID() {
		t.Errorf("got %+v", call)
	}
}

func TestThePageRestartsNothing(t *testing.T) {
	p := start(t, mcptest.Child(mcptest.Script{}), mcpkeep.Options{}, control.Options{})
	key := "s/" + p.gateway().ID
	for _, page := range []http.Handler{p.Host, p.fleet.Page()} {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			for _, server := range []string{"s", key} {
				w := httptest.NewRecorder()
				page.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), method, "/restart?server="+server, nil))
				if dials := p.Status()[0].Dials; w.Code == http.StatusOK || dials != 1 {
					t.Errorf("%s got %d, and there are %d dials", method, w.Code, dials)
				}
			}
		}
	}
}

func TestTheLogHasEachOutcomeAndNoContents(t *testing.T) {
	heard := 0
	opts := mcpkeep.Options{OnCall: func(context.Context, mcpkeep.CallRecord) { heard++ }}
	p := start(t, mcptest.Child(mcptest.Script{}), opts, control.Options{})
	for _, then := range []string{"", "is_error", "rpc_error", "die"} {
		_, _ = p.Call(t.Context(), "mcp__s__write", mcptest.Args{Text: "my diary", Then: then})
	}
	_, _ = p.Call(t.Context(), "mcp__s__"+strings.Repeat("x", 1<<20), nil)
	if failed := p.gateway().Servers[0].FailedCalls; failed < 3 {
		t.Errorf("%d failed calls", failed)
	}
	var outcomes []string
	for _, call := range p.logged() {
		outcomes = append(outcomes, string(call.Outcome)+" "+call.Cause)
		if text := fmt.Sprint(call); strings.Contains(text, "diary") || len(text) > 2000 {
			t.Errorf("got %.3000s", text)
		}
	}
	const want = "ok , tool_error , server_error server_error, unknown child_exited, not_sent unknown_tool"
	if got := strings.Join(outcomes, ", "); got != want || heard != len(outcomes) {
		t.Errorf("got %q, and the host heard %d", got, heard)
	}
}

func TestAFrozenProgramIsNamed(t *testing.T) {
	dir := t.TempDir()
	deaf, err := socket.Listen(t.Context(), dir, socket.NewID())
	must(t, err)
	defer func() { _ = deaf.Close() }()
	all, err := fleet.Fleet{StateDir: dir}.Gateways(t.Context(), 50*time.Millisecond)
	if err != nil || len(all) != 1 || all[0].PID != os.Getpid() || !strings.Contains(all[0].Error, "does not answer") {
		t.Errorf("%+v, %v", all, err)
	}
}

func TestNewNeedsAStateDirectory(t *testing.T) {
	_, err := control.New(t.Context(), nil, nil, control.Options{})
	assert.Contains(t, fmt.Sprint(err), "Options.StateDir")
}
