package proc

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// dieWithParent is the fallback where there is no shell. It reaches the child, but not its descendants.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// Unread reports whether bytes still wait in the child's stdin, even after its exit.
func (p *Process) Unread() bool {
	raw, err := p.Stdin.SyscallConn()
	if err != nil {
		return false
	}
	waiting := 0
	_ = raw.Control(func(fd uintptr) { waiting, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	return waiting > 0
}
