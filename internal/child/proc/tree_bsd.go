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
type strays struct{ group int } // 0 if that is the tree's own

func expectStrays(*exec.Cmd, string) (*strays, error) { return &strays{}, nil }

func (s *strays) follow(child, group int) {
	if child != group {
		s.group = child
	}
}

func (s *strays) alive() bool { return s.group != 0 && syscall.Kill(-s.group, 0) == nil }

func (s *strays) signal(signal syscall.Signal) {
	if s.group != 0 {
		_ = syscall.Kill(-s.group, signal)
	}
}

func (*strays) release() {}
