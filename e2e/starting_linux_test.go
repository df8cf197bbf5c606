package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
)

// afterRunning returns an entry whose child runs a shell command before it becomes the server.
func afterRunning(command string, entry config.Server) config.Server {
	entry.Args = append([]string{"-c", command + `; exec "$0" "$@"`, entry.Command}, entry.Args...)
	entry.Command = "sh"
	return entry
}

func (f *fixture) countServers(holds func(state states.State, cause string) bool) (count int) {
	for _, status := range f.Status() {
		if holds(status.State, status.Cause) {
			count++
		}
	}
	return count
}

func TestChildrenThatNeedACoreToStartTakeTurns(t *testing.T) {
	const waiting = 3
	gate := filepath.Join(t.TempDir(), "gate")
	entry := afterRunning(`while [ ! -e "`+gate+`" ]; do :; done`, mcptest.Child(script{}))
	cfg := &config.Config{Servers: servers{}}
	for i := range 2*runtime.GOMAXPROCS(0) + waiting {
		cfg.Servers[fmt.Sprint("s", i)] = entry
	}
	f := startAll(t, cfg, quick)
	eventually(t, "the others waiting", func() bool {
		return f.countServers(func(_ states.State, cause string) bool { return cause == "queued" }) == waiting
	})
	writeFile(t, gate, "")
	for _, status := range f.ready().Status() {
		equal(t, "dials", status.Dials, 1)
		equal(t, "cause", status.Cause, "")
	}
}

func TestHungChildrenGiveUpTheirTurns(t *testing.T) {
	hung := config.Server{Command: "sleep", Args: []string{"600"}, ConnectTimeout: time.Hour}
	cfg := &config.Config{Servers: servers{}}
	for i := range 6 * runtime.GOMAXPROCS(0) {
		cfg.Servers[fmt.Sprint("hung", i)] = hung
	}
	f := startAll(t, cfg, quick)
	must(t, f.Add(t.Context(), "s", mcptest.Child(script{})))
	f.text("echo", nil)
	stillDialling := f.countServers(func(state states.State, _ string) bool { return state == states.Connecting })
	equal(t, "hung servers", stillDialling, len(cfg.Servers))
}

func TestANamesakeThatHangsHoldsUpNoOtherSupervisor(t *testing.T) {
	patient := waits(func(w *timing.Waits) { w.FirstDialLock = time.Hour })
	const hangIfTold = `if [ -e hang ]; then touch "$STARTED"; exec sleep 600; fi`
	for name, breakIt := range map[string]func(*config.Server){
		"command": func(s *config.Server) { s.Args = []string{"-c", `touch "$STARTED"; exec sleep 600`} },
		"folder":  func(s *config.Server) { s.Cwd = filepath.Dir(writeFile(t, t.TempDir()+"/hang", "")) },
	} {
		t.Run(name, func(t *testing.T) {
			dir, started := t.TempDir(), filepath.Join(t.TempDir(), "started")
			hung := afterRunning(hangIfTold, mcptest.Child(script{}))
			hung.Env["STARTED"], hung.ConnectTimeout = started, time.Hour
			breakIt(&hung)
			start(t, hung, patient, stateDir(dir))
			eventually(t, "the hung child", func() bool {
				_, err := os.Stat(started)
				return err == nil
			})
			healthy := afterRunning(hangIfTold, mcptest.Child(script{}))
			healthy.Env["STARTED"] = started
			start(t, healthy, patient, stateDir(dir)).ready()
		})
	}
}

func TestAChildThatDiesOnTheProbeCostsNoMoreSpawns(t *testing.T) {
	broken := writeFile(t, filepath.Join(t.TempDir(), "broken"), "")
	for name, flaw := range map[string]struct {
		script script
		spawns int
	}{
		"and after its list":  {script{FlapWhile: broken, On: on{"server/discover": mcptest.Exit}}, 6},
		"and on the greeting": {script{On: on{"server/discover": mcptest.Exit, "initialize": mcptest.Exit}}, 4},
		"and on its list":     {script{On: on{"server/discover": mcptest.Exit, "tools/list": mcptest.Exit}}, 4},
	} {
		t.Run(name, func(t *testing.T) {
			entry, server := child(t, flaw.script)
			entry.Retry = config.Retry{Delay: time.Millisecond, ProbeDelay: 20 * time.Millisecond}
			f := start(t, entry)
			eventually(t, "three probes", func() bool { return f.saw(states.BudgetExhausted) >= 4 })
			f.close()
			probes, spawns := f.saw(states.SelfProbe), server.Count("spawn")
			lastWasCutShort := spawns == flaw.spawns+probes-1
			if spawns != flaw.spawns+probes && !lastWasCutShort {
				t.Errorf("%d spawns for %d probes\n%s", spawns, probes, f.Trace("s"))
			}
		})
	}
}
