//go:build unix

package proc

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

const patience = time.Minute

// script starts a shell script, and returns the first line that it prints.
func script(t *testing.T, text string, env []string) (*Process, string) {
	p, err := Start(systemShell, []string{"-c", text}, env, t.TempDir(), func(*Process) {})
	must(t, err)
	t.Cleanup(p.CloseOutput)
	line, _ := bufio.NewReader(p.Stdout).ReadString('\n')
	return p, strings.TrimSpace(line)
}

func TestStopUsesNoMoreForceThanItMust(t *testing.T) {
	const brief = time.Millisecond
	for _, c := range []struct {
		name, script string
		stdin, term  time.Duration
		want         string
	}{
		{"ends with its input", "echo; read x; exit 0", patience, patience, "exit status 0"},
		{"needs SIGTERM", "echo; exec sleep 600", brief, patience, "signal: terminated"},
		{"needs SIGKILL", "trap '' TERM; echo; exec sleep 600", brief, brief, "signal: killed"},
		{"leaves a stubborn child", "trap '' TERM; sleep 600 & echo; read x; exit 3", patience, brief, "exit status 3"},
	} {
		t.Run(c.name, func(t *testing.T) {
			p, _ := script(t, c.script, []string{"PATH=" + os.Getenv("PATH")})
			must(t, p.Stop(&timing.Waits{StdinGrace: c.stdin, TermGrace: c.term, KillGrace: patience}))
			if got := p.ExitError().Error(); got != c.want {
				t.Error(got)
			}
			if err := p.tree.watchdog.process.Signal(syscall.Signal(0)); !errors.Is(err, os.ErrProcessDone) {
				t.Errorf("the watchdog was not reaped: %v", err)
			}
			awaitEnd(t, p.Stdout)
		})
	}
}

// awaitEnd fails unless every process that holds the pipe goes.
func awaitEnd(t *testing.T, pipe *os.File) {
	t.Helper()
	must(t, pipe.SetReadDeadline(time.Now().Add(patience)))
	_, err := io.Copy(io.Discard, pipe)
	must(t, err)
}

func TestNoEnvironmentIsNotTheHosts(t *testing.T) {
	t.Setenv("HOST_SECRET", "leaked")
	p, line := script(t, `echo "[$HOST_SECRET]"`, nil)
	must(t, p.Stop(timing.Default()))
	if line != "[]" {
		t.Error(line)
	}
}

func TestAFailedStartKeepsItsCause(t *testing.T) {
	_, err := Start(filepath.Join(t.TempDir(), "absent"), nil, nil, "", func(*Process) { t.Error("an exit with no start") })
	if !errors.Is(err, os.ErrNotExist) {
		t.Error(err)
	}
}

func TestWithoutAShellTheChildStillLeadsAGroup(t *testing.T) {
	unusable := filepath.Join(t.TempDir(), "sh")
	must(t, os.WriteFile(unusable, nil, 0o600))
	for _, shell := range []string{unusable + "-absent", unusable} {
		cmd := exec.CommandContext(t.Context(), "sleep", "600")
		tree, err := startGroup(cmd, shell)
		must(t, err)
		if group, err := syscall.Getpgid(cmd.Process.Pid); err != nil || group != cmd.Process.Pid || tree.watchdog != nil || !tree.alive() {
			t.Errorf("group %d of %+v: %v", group, tree, err)
		}
		tree.kill()
		if cmd.Wait() == nil || tree.alive() {
			t.Error("it outlived the kill")
		}
		tree.release()
	}
}

func TestWithoutAShellTheChildGoesWithTheHost(t *testing.T) {
	const role = "PROC_TEST_HOST"
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has a parent-death signal")
	} else if os.Getenv(role) != "" {
		runtime.LockOSThread()
		child := exec.CommandContext(t.Context(), "sleep", "100")
		child.Stdout = os.Stdout
		_, err := startGroup(child, filepath.Join(os.Getenv(role), "absent"))
		must(t, err)
		must(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}
	read, write, err := os.Pipe()
	must(t, err)
	defer closeAll(read)
	host := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	host.Env, host.Stdout = append(os.Environ(), role+"="+t.TempDir()), write
	err = host.Run()
	closeAll(write)
	if err == nil || err.Error() != "signal: killed" {
		t.Fatalf("the host: %v", err)
	}
	awaitEnd(t, read)
}

func BenchmarkStartAndStop(b *testing.B) {
	var starting time.Duration
	for b.Loop() {
		began := time.Now()
		p, err := Start("/bin/cat", nil, nil, "", func(*Process) {})
		if err != nil {
			b.Fatal(err)
		}
		starting += time.Since(began)
		if err := p.Stop(timing.Default()); err != nil {
			b.Fatal(err)
		}
		p.CloseOutput()
	}
	b.ReportMetric(float64(starting.Nanoseconds())/float64(b.N), "ns/start")
}
