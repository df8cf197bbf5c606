package proc

import (
	"os/exec"
	"syscall"

	"golang.org/x/sys/windows"
)

// Windows has no watchdogs: the system ends a job by itself, though not a container.
type watchdog struct{}

func (*watchdog) dismiss() {}
func (*watchdog) unleash() {}

func (*container) watch() error { return nil }

func hideWindow(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NO_WINDOW}
}
