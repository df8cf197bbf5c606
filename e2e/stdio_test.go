//go:build unix

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/testhook"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/states"
)

func running(pid int) bool {
	if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err == nil {
		return !bytes.Contains(stat, []byte(") Z"))
	}
	return syscall.Kill(pid, 0) == nil
}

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
	must(f.t, syscall.Kill(pid, signal))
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

func TestStoppedChildIsReplaced(t *testing.T) {
	entry, server := child(t, script{})
	entry.Timeout = 500 * time.Millisecond
	f := start(t, entry, waits(func(w *timing.Waits) { w.Keepalive = 300 * time.Millisecond })).ready()
	f.signal(syscall.SIGSTOP)
	fails(t, f.try("write", args{Then: "hang"}), mcpkeep.ErrOutcomeUnknown, "timeout")
	eventually(t, "a replacement", func() bool { return server.Count("spawn") == 2 })
	equal(t, "the first is gone before the second starts", allGone(server.Journal("spawn ")[:1]), true)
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
	host.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	out, err := host.StdoutPipe()
	must(t, err)
	_, err = host.StdinPipe()
	must(t, err)
	must(t, host.Start())
	equal(t, "the host is ready", bufio.NewScanner(out).Scan(), true)
	eventually(t, "the grandchild", func() bool { return server.Count("spawn") == 2 })
	equal(t, "the tree is gone", allGone(server.Journal("spawn ")), false)
	must(t, syscall.Kill(-host.Process.Pid, syscall.SIGKILL))
	_ = host.Wait()
	eventually(t, "the end of the tree", func() bool { return allGone(server.Journal("spawn ")) })
}

func TestChildGetsOnlyASafeEnvironment(t *testing.T) {
	dir, bin := t.TempDir(), t.TempDir()
	t.Setenv("HOST_SECRET", "x")
	t.Setenv("XDG_DATA_HOME", "/data")
	t.Setenv("HOME", dir)
	entry, _ := child(t, script{})
	must(t, os.Symlink(entry.Command, filepath.Join(bin, "bare-name")))
	entry.Command, entry.Cwd, entry.Env["PATH"], entry.Env["OWN"] = "bare-name", "~", "/nowhere:"+bin, "a b"
	env := start(t, entry).text("echo", args{Then: "env"})
	contains(t, env, "XDG_DATA_HOME=/data", "OWN=a b", "PATH=/nowhere:"+bin, filepath.Base(dir))
	equal(t, "the host's secret leaks", strings.Contains(env, "HOST_SECRET"), false)

	entry.Command, entry.Env["PATH"] = filepath.Join(bin, "bare-name"), "/nowhere"
	contains(t, start(t, entry).text("echo", args{Then: "env"}), "PATH="+bin+":/nowhere")
}

func TestCommandsThatCannotRunParkAtOnce(t *testing.T) {
	dir := t.TempDir()
	noInterpreter := filepath.Join(dir, "script")
	must(t, os.WriteFile(noInterpreter, []byte("#!/no/such/interpreter\n"), 0o700))
	for message, entry := range map[string]config.Server{
		`"npx" was not found on PATH (/minimal)`: {Command: "npx", Env: map[string]string{"PATH": "/minimal"}},
		"arguments belong in args":               {Command: "npx -y server"},
		"is not an executable file":              {Command: writeFile(t, filepath.Join(dir, "data"), "")},
		"interpreter":                            {Command: noInterpreter},
	} {
		status := start(t, entry).parksFor("command_missing", message)
		equal(t, "dials and step", fmt.Sprint(status.Dials, status.Step), "1spawn")
	}
	start(t, config.Server{Command: "sh", Cwd: filepath.Join(dir, "none")}).parksFor("cwd_missing", "none")
}

func TestCrashShowsExitCodeAndRedactedStderr(t *testing.T) {
	const secret = "s3cr3t-value"
	dir := t.TempDir()
	entry, _ := child(t, script{ExitCode: 7, Stderr: "disk-full \x1b]0;title\x07 with " + secret + " and token=abc123"})
	entry.Env["MY_TOKEN"] = secret
	f := start(t, entry, stateDir(dir))
	status := f.parksFor("child_exited", "disk-full")
	equal(t, "exit code", *status.ExitCode, 7)
	equal(t, "dials", status.Dials, 4)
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
		if info, err := os.Stat(path); err != nil || info.Size() > 1<<20 || info.Mode().Perm() != 0o600 {
			t.Errorf("%v %v", info, err)
		}
	}
}

func TestMalwareCheck(t *testing.T) {
	var queries atomic.Int32
	osv := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var query struct {
			Package   struct{ Name, Ecosystem string }
			Version   string
			PageToken string `json:"page_token"`
		}
		_ = json.NewDecoder(r.Body).Decode(&query)
		switch queries.Add(1); fmt.Sprint(query) {
		case "{{@evil/pkg npm} 1.2.3 }":
			fmt.Fprint(w, `{"vulns":[{"id":"GHSA-1"}],"next_page_token":"more"}`)
		case "{{@evil/pkg npm} 1.2.3 more}":
			fmt.Fprint(w, `{"vulns":[{"id":"MAL-2026-1"}]}`)
		case "{{fine npm}  }":
			fmt.Fprint(w, `{"vulns":[{"id":"CVE-2026-1"}]}`)
		case "{{slow npm}  }":
			<-r.Context().Done()
		default:
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	launch := func(spec string) (*fixture, func() int) {
		entry, server := child(t, script{})
		npx := filepath.Join(t.TempDir(), "npx")
		must(t, os.WriteFile(npx, fmt.Appendf(nil, "#!/bin/sh\nexec '%s' '%s' '%s'\n", entry.Command, entry.Args[0], entry.Args[1]), 0o700))
		entry.Command, entry.Args, entry.MalwareCheck = npx, []string{"-y", "--cache", "x", spec}, true
		return start(t, entry, func(o *mcpkeep.Options) { testhook.Of(o).OSVEndpoint = osv.URL }, waits(func(w *timing.Waits) {
			if spec == "slow" {
				w.MalwareCheck = 50 * time.Millisecond
			}
		})), func() int { return server.Count("spawn") }
	}
	f, spawns := launch("@evil/pkg@1.2.3")
	f.parksFor("malware", "MAL-2026-1")
	must(t, f.Reconnect("s"))
	f.parksFor("malware", "MAL-2026-1")
	equal(t, "queries, with the second answer cached", queries.Load(), 2)
	equal(t, "spawns", spawns(), 0)
	for _, spec := range []string{"fine", "slow", "outage"} {
		f, _ := launch(spec)
		f.proven()
	}
}

func TestHostProcessesTakeTurnsAtTheFirstDial(t *testing.T) {
	dir := t.TempDir()
	entry, _ := child(t, script{})
	// mkdir fails, and with it the dial, if two starts overlap.
	entry.Args = append([]string{"-c", `mkdir "$0" && sleep 0.1 && rmdir "$0" && exec "$@"`, filepath.Join(dir, "installing"), entry.Command}, entry.Args...)
	entry.Command, entry.Retry.FirstRetries = "sh", new(0)
	concurrently(4, func(int) {
		if out, err := hostProcess(t, entry, dir, 1).CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, out)
		}
	})
}

func TestLogLinesThatQuoteMessagesAreOnlyNoise(t *testing.T) {
	entry, _ := child(t, script{})
	entry.Args = append([]string{"-c", `exec 3>&1; while read -r l; do echo "DEBUG got: $l" >&3; printf '%s\n' "$l"; done | "$@"`, "sh", entry.Command}, entry.Args...)
	entry.Command = "sh"
	equal(t, "answer", start(t, entry).text("write", args{Text: "done", Sleep: 50 * time.Millisecond}), "done")
}
