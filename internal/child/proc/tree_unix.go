//go:build unix

package proc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
)

const systemShell = "/bin/sh"

// A tree is a process group, and the strays: the descendants that have left it.
//
// The watchdog leads the group, and the child is born into it. So there is no moment at which the child
// runs and the watchdog does not know where, and the group's id cannot pass to a stranger before release
// has reaped the watchdog. Only where there is no shell does the child lead the group itself.
type tree struct {
	group    int
	watchdog *watchdog // nil where there is no shell
	strays   *strays
}

func startTree(cmd *exec.Cmd) (*tree, error) { return startGroup(cmd, systemShell) }

func startGroup(cmd *exec.Cmd, shell string) (*tree, error) {
	t := &tree{strays: expectStrays(cmd)}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var err error
	t.watchdog, err = startWatchdog(shell, t.strays.script())
	switch {
	case err == nil:
		t.group = t.watchdog.process.Pid
		cmd.SysProcAttr.Pgid = t.group
	case errors.Is(err, os.ErrNotExist), errors.Is(err, os.ErrPermission):
		dieWithParent(cmd.SysProcAttr)
	default:
		return nil, fmt.Errorf("starting the watchdog: %w", err)
	}
	if err := cmd.Start(); err != nil {
		t.watchdog.dismiss()
		return nil, err
	}
	child := cmd.Process.Pid
	if t.watchdog == nil {
		t.group = child
	}
	t.strays.follow(child, t.group, func() { t.watchdog.tell(child) })
	return t, nil
}

// signal reaches the strays first, since SIGKILL ends the watchdog too. Stop checks the outcome.
func (t *tree) signal(signal syscall.Signal) {
	t.strays.signal(signal)
	_ = syscall.Kill(-t.group, signal)
}

func (t *tree) terminate() {
	t.signal(syscall.SIGTERM)
	t.signal(syscall.SIGCONT) // a frozen process cannot act on it otherwise
}

func (t *tree) kill() { t.signal(syscall.SIGKILL) }

func (t *tree) alive() bool { return t.groupAlive() || t.strays.alive() }

func (t *tree) groupAlive() bool {
	members, err := liveMembers(t.group)
	if t.watchdog != nil {
		// If the members cannot be listed, release kills them with no more notice.
		return slices.ContainsFunc(members, func(pid int) bool { return pid != t.group })
	}
	if err != nil {
		return syscall.Kill(-t.group, 0) == nil
	}
	return len(members) > 0
}

// release kills once more, since alive can miss a process that was forked while it looked.
func (t *tree) release() {
	if t.watchdog != nil {
		t.kill()
	}
	t.strays.release()
	t.watchdog.dismiss()
}

// TryWrite writes as much to stdin as fits without blocking.
func (p *Process) TryWrite(data []byte) (n int, err error) {
	raw, err := p.Stdin.SyscallConn()
	if err != nil {
		return 0, err
	}
	var result struct { // one allocation for both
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
