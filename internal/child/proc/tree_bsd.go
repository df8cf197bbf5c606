//go:build unix && !linux

package proc

import (
	"os/exec"
	"syscall"
)

// dieWithParent has no portable form here; these systems always have a shell for the watchdog.
func dieWithParent(*syscall.SysProcAttr) {}

// Unread cannot be known from the writing end of a pipe on this system.
func (*Process) Unread() bool { return false }

// The only strays that can be found on these systems are in a group that the child itself has founded.
type strays struct{ group int }

func expectStrays(*exec.Cmd) *strays { return &strays{} }

func (*strays) script() string {
	return `signal_strays() { [ -z "$child" ] || kill -s "$1" -- "-$child"; }` + "\n"
}

func (s *strays) follow(child, _ int, onSettled func()) {
	s.group = child
	onSettled()
}

func (s *strays) alive() bool { return syscall.Kill(-s.group, 0) == nil }

func (s *strays) signal(signal syscall.Signal) { _ = syscall.Kill(-s.group, signal) }

func (*strays) release() {}
