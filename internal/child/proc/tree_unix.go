//go:build unix

package proc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// The watchdog reads a group's id, then waits for the end of its stdin, which only the host holds.
// It is in a group of its own, so a signal to the host's group does not reach it.
const watchdogScript = `trap '' HUP INT TERM PIPE
read -r group || exit 0
read -r never
kill -s TERM -- "-$group" || exit 0
kill -s CONT -- "-$group"
sleep 1
kill -s KILL -- "-$group"`

const systemShell = "/bin/sh"

// A tree is a process group.
type tree struct {
	group    int
	watchdog *exec.Cmd
	lifeline *os.File
}

func startTree(cmd *exec.Cmd) (*tree, error) { return startGroup(cmd, systemShell) }

func startGroup(cmd *exec.Cmd, shell string) (*tree, error) {
	t := &tree{}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := t.startWatchdog(shell); errors.Is(err, os.ErrNotExist) || errors.Is(err, os.ErrPermission) {
		dieWithParent(cmd.SysProcAttr)
	} else if err != nil {
		return nil, fmt.Errorf("starting the watchdog: %w", err)
	}
	if err := cmd.Start(); err != nil {
		t.release()
		return nil, err
	}
	if t.group = cmd.Process.Pid; t.watchdog != nil {
		_, _ = fmt.Fprintln(t.lifeline, t.group) // fails only if someone killed the watchdog
	}
	return t, nil
}

func (t *tree) startWatchdog(shell string) error {
	read, write, err := os.Pipe()
	if err != nil {
		return err
	}
	defer closeAll(read)
	cmd := exec.Command(shell, "-c", watchdogScript, "mcpkeep-watchdog") //nolint:noctx // it must outlive the host
	cmd.Env, cmd.Dir, cmd.Stdin = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}, "/", read
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		closeAll(write)
		return err
	}
	t.watchdog, t.lifeline = cmd, write
	return nil
}

func (t *tree) signal(signal syscall.Signal) error { return syscall.Kill(-t.group, signal) }

func (t *tree) terminate() {
	_ = t.signal(syscall.SIGTERM) // Stop checks the outcome
	_ = t.signal(syscall.SIGCONT) // a frozen process cannot act on it otherwise
}

func (t *tree) kill() { _ = t.signal(syscall.SIGKILL) }

func (t *tree) alive() bool { return t.signal(0) == nil && hasLiveMember(t.group) }

// release dismisses the watchdog before its lifeline closes, since the group's id may now be reused.
func (t *tree) release() {
	if t.watchdog != nil {
		_ = t.watchdog.Process.Kill()
		_ = t.watchdog.Wait()
		closeAll(t.lifeline)
	}
}

// TryWrite writes as much to stdin as fits without blocking.
func (p *Process) TryWrite(data []byte) (n int, err error) {
	raw, err := p.Stdin.SyscallConn()
	if err != nil {
		return 0, err
	}
	var result struct {
		n   int
		err error
	}
	err = raw.Write(func(fd uintptr) bool {
		result.n, result.err = syscall.Write(int(fd), data)
		return true
	})
	if errors.Is(result.err, syscall.EAGAIN) || errors.Is(result.err, syscall.EINTR) {
		return 0, nil
	}
	return max(result.n, 0), errors.Join(err, result.err)
}
