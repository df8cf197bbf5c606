package e2e

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/states"
)

func allGone(pids []string) bool {
	for _, text := range pids {
		if pid, _ := strconv.Atoi(text); running(pid) {
			return false
		}
	}
	return true
}

func (f *fixture) signal(signal syscall.Signal) {
	f.t.Helper()
	pid := f.status().PID
	if pid <= 1 {
		f.t.Fatalf("no child to signal: %+v", f.status())
	}
	process, err := os.FindProcess(pid)
	must(f.t, err)
	must(f.t, process.Signal(signal))
	must(f.t, process.Release())
}

func TestChildKilledWhileIdleIsNoticedAndTheListFollows(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		toolsFile := filepath.Join(t.TempDir(), "tools")
		entry, _ := child(t, script{Modern: modern, ToolsFile: toolsFile})
		f := start(t, entry).proven()
		writeFile(t, toolsFile, `[{"name":"echo","description":"Now different."},{"name":"fresh"}]`)
		f.signal(syscall.SIGKILL)
		f.awaitTool("fresh")
		if tools := f.Tools(); len(tools) != 2 || !tools[0].Changed || tools[1].Changed {
			t.Errorf("%+v", tools)
		}
		fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "unknown_tool")
		contains(t, f.Trace("s"), "lost cause=child_exited")
	})
}

func TestFlappingChildCostsSixSpawnsThenOnePerProbe(t *testing.T) {
	broken := writeFile(t, filepath.Join(t.TempDir(), "broken"), "")
	entry, server := child(t, script{FlapWhile: broken})
	entry.Retry = config.Retry{Delay: time.Millisecond, ProbeDelay: 20 * time.Millisecond}
	f := start(t, entry)
	eventually(t, "three probes", func() bool { return f.saw(states.BudgetExhausted) >= 4 })
	f.close()
	probes := f.saw(states.SelfProbe)
	equal(t, "dials", f.status().Dials, 6+probes)
	if spawns := server.Count("spawn"); spawns != 6+probes && spawns != 5+probes { // Close may have cut the last short
		t.Errorf("%d spawns for %d probes", spawns, probes)
	}
}

func TestDeadlinesHoldWhenTheChildStopsReading(t *testing.T) {
	entry, server := child(t, script{Stubborn: true})
	entry.ParallelCalls = true
	f := start(t, entry).ready()
	f.text("echo", args{Then: "deafen"})
	for _, outcome := range []error{mcpkeep.ErrOutcomeUnknown, mcpkeep.ErrNotSent} { // the second is stuck behind the first
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		_, err := f.Call(ctx, "mcp__s__write", args{Text: strings.Repeat("x", 1<<20)})
		cancel()
		fails(t, err, outcome, "caller_deadline")
	}
	f.close()
	equal(t, "the child is gone", allGone(server.Journal("spawn ")), true)
}

func TestFaultsInTheMiddleOfABurst(t *testing.T) {
	entry, _ := child(t, script{})
	entry.ParallelCalls = true
	f := start(t, entry).ready()
	burst := func(name string) {
		for i := range 200 {
			text := fmt.Sprint(name, i)
			equal(t, "echo", f.text("echo", args{Text: text}), text)
		}
	}
	overlapping := []string{"a", "b", "c"}
	concurrently(len(overlapping), func(i int) { burst(overlapping[i]) })

	burst("before a hang")
	_, err := f.Call(t.Context(), "mcp__s__write", args{Then: "hang"}, mcpkeep.WithTimeout(5*time.Millisecond))
	fails(t, err, mcpkeep.ErrOutcomeUnknown, "timeout")

	burst("before a crash")
	fails(t, f.try("write", args{Then: "die"}), mcpkeep.ErrOutcomeUnknown, "child_exited")

	burst("before a change")
	f.text("echo", args{Then: "add_tool", Text: "fresh"})
	f.awaitTool("fresh")
}

func TestNoiseOnStdoutIsSkipped(t *testing.T) {
	entry, _ := child(t, script{Stdout: "Welcome!\r\n\n" + `{"level":"info","id":1}` + "\n" +
		`{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"parse"}}` + "\n[1,2]\n\xff\xfe\nno newline: "})
	f := start(t, entry).proven()
	equal(t, "skipped", f.status().SkippedLines, 5)
	f.close()
	equal(t, "warnings", strings.Count(f.log.String(), "not JSON-RPC"), 1)
}

func TestGrandchildGoesWithItsWrapper(t *testing.T) {
	entry, server := child(t, script{Grandchild: true})
	f := start(t, entry).ready()
	eventually(t, "the grandchild", func() bool { return server.Count("spawn") == 2 })
	fails(t, f.try("write", args{Then: "die"}), mcpkeep.ErrOutcomeUnknown, "child_exited") // though the pipes stay open
	f.proven()
	equal(t, "the old tree is gone", allGone(server.Journal("spawn ")[:2]), true)
	f.close()
	equal(t, "the new tree is gone", allGone(server.Journal("spawn ")), true)
}

func TestTreeGoesWhenTheHostIsKilled(t *testing.T) {
	entry, server := child(t, script{Grandchild: true, Stubborn: true})
	host := hostProcess(t, entry, "", 0)
	kill := killerOf(host)
	out, err := host.StdoutPipe()
	must(t, err)
	_, err = host.StdinPipe()
	must(t, err)
	must(t, host.Start())
	equal(t, "the host is ready", bufio.NewScanner(out).Scan(), true)
	eventually(t, "the grandchild", func() bool { return server.Count("spawn") == 2 })
	equal(t, "the tree is gone", allGone(server.Journal("spawn ")), false)
	must(t, kill())
	_ = host.Wait()
	eventually(t, "the end of the tree", func() bool { return allGone(server.Journal("spawn ")) })
}

func TestCrashShowsExitCodeAndRedactedStderr(t *testing.T) {
	const secret = "s3cr3t-value"
	dir := t.TempDir()
	entry, server := child(t, script{ExitCode: 7, Stderr: "disk-full \x1b]0;title\x07 with " + secret + " and token=abc123"})
	entry.Env["MY_TOKEN"] = secret
	f := start(t, entry, stateDir(dir))
	status := f.parksFor("child_exited", "disk-full")
	equal(t, "exit code", *status.ExitCode, 7)
	equal(t, "spawns", server.Count("spawn"), 4)
	if runtime.GOOS == "linux" { // elsewhere the probe may be to blame, so one of them is a second try within a dial
		equal(t, "dials", status.Dials, 4)
	}
	err := f.WaitReady(t.Context())
	f.close()
	logs, _ := filepath.Glob(filepath.Join(dir, "logs", "*"))
	file, _ := os.ReadFile(logs[0])
	contains(t, string(file), "disk-full")
	all := fmt.Sprintf("%+v %+v %+v %s %s %s", status, err, f.History("s"), f.Trace("s"), f.log, file)
	for _, leak := range []string{secret, "abc123", "\x1b"} {
		equal(t, "leaks "+strconv.Quote(leak), strings.Contains(all, leak), false)
	}
}

func TestAnErrorHasNoStderrThatMayBeAnothers(t *testing.T) {
	for _, isAlone := range []bool{true, false} {
		entry, _ := child(t, script{})
		f := start(t, entry).ready()
		ada, bob := &mcpkeep.Conversation{}, &mcpkeep.Conversation{}
		if isAlone {
			bob = ada
		}
		_, err := f.CallRemote(t.Context(), "s", "write", args{Then: "stderr", Text: "ada's diary"}, mcpkeep.WithConversation(ada))
		assert.NoError(t, err)
		eventually(t, "the stderr", func() bool { return f.status().Stderr != "" })
		_, err = f.CallRemote(t.Context(), "s", "write", args{Then: "die"}, mcpkeep.WithConversation(bob))
		contains(t, err.Error(), "stderr")
		equal(t, "shown in "+err.Error(), strings.Contains(err.Error(), "ada's diary"), isAlone)
	}
}

func TestStderrFloodIsDrainedAndCapped(t *testing.T) {
	dir := t.TempDir()
	entry, _ := child(t, script{})
	f := start(t, entry, stateDir(dir))
	f.text("echo", args{Then: "stderr", Text: strings.Repeat("- ", 500), Size: 2500})
	if n := len(f.status().Stderr); n == 0 || n > 2100 {
		t.Errorf("a tail of %d bytes", n)
	}
	f.close()
	logs, _ := filepath.Glob(filepath.Join(dir, "logs", "*"))
	equal(t, "log files", len(logs), 2)
	for _, path := range logs {
		info, err := os.Stat(path)
		must(t, err)
		isPrivate := info.Mode().Perm() == 0o600 || runtime.GOOS == "windows" // which has no such modes
		if info.Size() > 1<<20 || !isPrivate {
			t.Errorf("%v", info)
		}
	}
}
