//go:build unix

package proc

import (
	"cmp"
	"errors"
	"os/exec"
	"slices"
	"syscall"
)

const systemShell = "/bin/sh"

// A tree is a process group, and the strays: the descendants that have left it.
//
// The watchdog leads the group, and the child is born into it. So there is no moment at which the child
// runs and the watchdog does not know where, and the group's id cannot pass to a stranger before release
// has reaped the watchdog.
//
// The child leads the group itself in two cases. One is where there is no shell. The other is where the host
// has a controlling terminal: a child that touched it, as "bash -i" does, would be stopped for being in the
// background. Only a new session leaves the terminal behind, and no group spans two sessions.
type tree struct {
	group    int
	watchdog *watchdog // nil where there is no shell
	strays   *strays
}

func startTree(cmd *exec.Cmd) (*tree, error) { return startGroup(cmd, systemShell) }

func startGroup(cmd *exec.Cmd, shell string) (*tree, error) {
	t := &tree{}
	var err error
	if t.watchdog, err = startWatchdog(watchdogCommand(shell, groupScript)); err != nil {
		return nil, err
	}
	if t.strays, err = expectStrays(cmd, shell); err != nil {
		t.watchdog.dismiss()
		return nil, err
	}
	detach := hasTerminal()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: detach, Setpgid: !detach}
	if t.watchdog == nil {
		dieWithParent(cmd.SysProcAttr)
	} else if !detach {
		cmd.SysProcAttr.Pgid = t.watchdog.process.Pid
	}
	introduced := detach && t.watchdog.introduce(cmd, shell)
	if err := cmd.Start(); err != nil {
		t.strays.release()
		t.watchdog.dismiss()
		return nil, err
	}
	child := cmd.Process.Pid
	if !introduced {
		t.watchdog.tell(child)
	}
	t.group = cmp.Or(cmd.SysProcAttr.Pgid, child)
	t.strays.follow(child, t.group)
	return t, nil
}

func (t *tree) isLedByWatchdog() bool { return t.watchdog != nil && t.watchdog.process.Pid == t.group }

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
	if t.isLedByWatchdog() {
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
	if t.isLedByWatchdog() || t.alive() { // the id of an empty group may be a stranger's by now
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
