package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/states"
)

func quickToCheck(w *timing.Waits) {
	w.Silence, w.Keepalive = 100*time.Millisecond, 300*time.Millisecond
}

func TestAFrozenChildIsReplacedLongBeforeItsCallTimesOut(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		entry, server := child(t, script{Modern: modern})
		f := start(t, entry, waits(quickToCheck)).proven()
		f.signal(syscall.SIGSTOP)
		fails(t, f.try("write", args{Then: "hang"}), mcpkeep.ErrOutcomeUnknown, "unresponsive")
		f.text("echo", nil)
		equal(t, "the frozen child is gone", allGone(server.Journal("spawn ")[:1]), true)
	})
}

func TestAChildTooBusyToReadIsLeftToFinish(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		f := start(t, outspokenChild(modern), waits(quickToCheck)).ready()
		equal(t, "the result", f.text("say", outburst{Sleep: 1500 * time.Millisecond}), "done")
		f.reaches(states.Proven)
		contains(t, f.Trace("s"), "silence", "[unheard]")
		equal(t, "dials", f.status().Dials, 1)
	})
}

const (
	sleepyHostCommand = "mcpkeep-test-sleepy-host"
	// sleepyLimit is each of that host's timeouts.
	sleepyLimit = 1500 * time.Millisecond
)

func init() {
	if len(os.Args) == 3 && os.Args[1] == sleepyHostCommand {
		if err := runSleepyHost(os.Args[2]); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// runSleepyHost makes one slow call to each server, and fails if a call or a connection did.
func runSleepyHost(entries string) error {
	cfg := &config.Config{}
	if err := json.Unmarshal([]byte(entries), &cfg.Servers); err != nil {
		return err
	}
	opts := &mcpkeep.Options{}
	waits(func(w *timing.Waits) { w.Silence, w.Keepalive = 50*time.Millisecond, sleepyLimit })(opts)
	sup, err := mcpkeep.New(cfg, opts)
	if err != nil {
		return err
	}
	ctx, statuses := context.Background(), sup.Status()
	errs := make([]error, len(statuses))
	concurrently(len(statuses), func(i int) {
		_, errs[i] = sup.CallRemote(ctx, statuses[i].Server, "write", args{ID: "1", Sleep: 400 * time.Millisecond})
	})
	for _, status := range sup.Status() {
		if status.Dials != 1 || !status.State.Serving() {
			errs = append(errs, fmt.Errorf("%s:\n%s", status.Server, sup.Trace(status.Server)))
		}
	}
	return errors.Join(append(errs, sup.Close(ctx))...)
}

func TestASuspendedHostLosesNoCallAndKillsNoChild(t *testing.T) {
	for name, nap := range map[string]time.Duration{
		"long past its timeouts": sleepyLimit + time.Second, "just past them": sleepyLimit + 250*time.Millisecond,
	} {
		t.Run(name, func(t *testing.T) {
			calling, callingServer := child(t, script{})
			starting, startingServer := child(t, script{Modern: true, StartDelay: 500 * time.Millisecond})
			web, webServer := remote(t, script{})
			calling.Timeout, web.Timeout, starting.ConnectTimeout = sleepyLimit, sleepyLimit, sleepyLimit
			entries, err := json.Marshal(servers{"calling": calling, "starting": starting, "web": web})
			must(t, err)
			host := exec.CommandContext(t.Context(), testProgram(), sleepyHostCommand, string(entries))
			var output lockedBuffer
			host.Env, host.Stdout = append(os.Environ(), "GORACE=atexit_sleep_ms=0"), &output
			must(t, host.Start())
			eventually(t, "work under way", func() bool {
				return min(callingServer.Count("write"), webServer.Count("write"), startingServer.Count("spawn")) > 0
			})
			must(t, host.Process.Signal(syscall.SIGSTOP))
			time.Sleep(nap)
			must(t, host.Process.Signal(syscall.SIGCONT))
			if err := host.Wait(); err != nil {
				t.Errorf("%v: %s", err, &output)
			}
			equal(t, "spawns", callingServer.Count("spawn")+startingServer.Count("spawn"), 2)
		})
	}
}
