//go:build unix

package dial

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

func entryWithHelper(t *testing.T, line string) config.Server {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
	return config.Server{URL: "http://127.0.0.1/mcp", HeadersHelper: line, Cwd: t.TempDir()}
}

func TestAHelpersHeadersWin(t *testing.T) {
	t.Setenv("FROM_HOST", "Tk9-s3cr3t")
	entry := entryWithHelper(t, `printf '{"authorization": "Bearer %s", "X-Seen": "%s %s %s %s"}' "$FROM_HOST" `+
		`"$CLAUDE_CODE_MCP_SERVER_NAME" "$CLAUDE_CODE_MCP_SERVER_URL" "$FROM_ENTRY" "$(cat here)"`)
	entry.Headers = map[string]string{"Authorization": "stale", "X-Team": "blue"}
	entry.Env = map[string]string{"FROM_ENTRY": "env"}
	if err := os.WriteFile(filepath.Join(entry.Cwd, "here"), []byte("cwd"), 0o600); err != nil {
		t.Fatal(err)
	}
	got, failure := withHelperHeaders(t.Context(), "a;b", entry)
	want := map[string]string{
		"authorization": "Bearer Tk9-s3cr3t", "X-Team": "blue", "X-Seen": "a;b http://127.0.0.1/mcp env cwd",
	}
	if failure != nil || !maps.Equal(got.Headers, want) || !slices.Contains(got.Secrets, "Tk9-s3cr3t") {
		t.Errorf("headers %q, secrets %q, failure %v", got.Headers, got.Secrets, failure)
	}
	if entry.Headers["Authorization"] != "stale" {
		t.Error("the caller's entry was changed")
	}
}

func TestAHelpersFailureQuotesNothing(t *testing.T) {
	for line, phrase := range map[string]string{
		`echo s3cr3t; echo s3cr3t >&2; exit 3`:     "exit status 3",
		`echo s3cr3t`:                              "one JSON object",
		`echo null`:                                "one JSON object",
		`read answer; true`:                        "one JSON object",
		`echo '{"A": ["s3cr3t"]}'`:                 "one JSON object",
		`printf '%s' '{"s3cr3t": "a\r\nHost: b"}'`: "HTTP does not allow",
		`echo '{"a": "1", "A": "2"}'`:              "twice",
		`yes s3cr3t`:                               "limit of 64 KiB",
	} {
		_, failure := withHelperHeaders(t.Context(), "s", entryWithHelper(t, line))
		if failure == nil || failure.Cause != fault.ResolveFailed {
			t.Fatalf("%s: %v", line, failure)
		}
		if !strings.Contains(failure.Error(), phrase) || strings.Contains(failure.Error(), "s3cr3t") {
			t.Errorf("%s: got %q, want %q", line, failure, phrase)
		}
	}
}

func TestAHelperLeavesNoProcess(t *testing.T) {
	const background = `trap '' TERM; sleep 600 & echo $! > pid.new; mv pid.new pid; `
	for name, rest := range map[string]string{"ends": `echo '{}'`, "hangs": "wait"} {
		t.Run(name, func(t *testing.T) {
			entry := entryWithHelper(t, background+rest)
			pidFile := filepath.Join(entry.Cwd, "pid")
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if name == "hangs" {
				go cancelOnceWritten(ctx, cancel, pidFile)
			}
			_, failure := withHelperHeaders(ctx, "s", entry)
			if (failure != nil) != (name == "hangs") {
				t.Errorf("failure: %v", failure)
			}
			text, _ := os.ReadFile(pidFile)
			pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
			if err != nil {
				t.Fatal(err)
			}
			if stillRuns(pid) {
				t.Errorf("process %d was left behind", pid)
			}
		})
	}
}

func cancelOnceWritten(ctx context.Context, cancel func(), path string) {
	defer cancel()
	for ctx.Err() == nil {
		if _, err := os.Stat(path); err == nil {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// stillRuns does not count a process that only waits for init to collect it.
func stillRuns(pid int) bool {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) && !strings.Contains(string(stat), ") Z ")
}
