//go:build unix && !linux

package proc

import "syscall"

// dieWithParent has no portable form here; these systems always have a shell for the watchdog.
func dieWithParent(*syscall.SysProcAttr) {}

// hasLiveMember trusts the caller's probe, since init reaps orphans on these systems.
func hasLiveMember(int) bool { return true }

// Unread cannot be known from the writing end of a pipe on this system.
func (*Process) Unread() bool { return false }
