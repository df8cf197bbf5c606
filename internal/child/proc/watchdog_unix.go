//go:build unix

package proc

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// watchdogScript waits for the end of its stdin, and then ends its own group and the strays, by a
// function that each system supplies. $child is empty until the host has told it.
//
// Only the host holds the other end of that pipe. A child that is being forked holds it too, until it
// has joined the group, so the host cannot die too early for the watchdog.
const watchdogScript = `read -r child && read -r never
kill -s TERM 0; signal_strays TERM
kill -s CONT 0; signal_strays CONT
sleep 1
signal_strays KILL; signal_strays KILL
kill -s KILL 0`

// ignoreSignals lets the watchdog outlive whatever is sent to its group, short of SIGKILL.
const ignoreSignals = "trap '' HUP INT QUIT TERM PIPE ALRM USR1 USR2\n"

// A watchdog is a shell that ends a tree when the host dies. A nil one does nothing.
type watchdog struct {
	process  *os.Process
	lifeline *os.File
}

// startWatchdog gives the watchdog a new group, which a signal to the host's group does not reach.
func startWatchdog(shell, straysScript string) (*watchdog, error) {
	read, write, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer closeAll(read)
	script := ignoreSignals + straysScript + watchdogScript
	cmd := exec.Command(shell, "-c", script, "mcpkeep-watchdog") //nolint:noctx // it must outlive the host
	cmd.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	cmd.Dir = "/"
	cmd.Stdin = read
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		closeAll(write)
		return nil, err
	}
	return &watchdog{process: cmd.Process, lifeline: write}, nil
}

func (w *watchdog) tell(child int) {
	if w != nil {
		_, _ = fmt.Fprintln(w.lifeline, child) // fails only if the watchdog is gone
	}
}

func (w *watchdog) dismiss() {
	if w == nil {
		return
	}
	_ = w.process.Kill()
	_, _ = w.process.Wait()
	closeAll(w.lifeline)
}
