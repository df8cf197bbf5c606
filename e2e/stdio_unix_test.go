//go:build unix

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/testhook"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

func running(pid int) bool {
	if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err == nil {
		return !bytes.Contains(stat, []byte(") Z"))
	}
	return syscall.Kill(pid, 0) == nil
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

// killerOf returns a function that kills host, once it has started, with all of its process group.
func killerOf(host *exec.Cmd) (kill func() error) {
	host.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return func() error { return syscall.Kill(-host.Process.Pid, syscall.SIGKILL) }
}
