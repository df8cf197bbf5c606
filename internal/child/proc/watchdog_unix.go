//go:build unix

package proc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// groupScript waits for the end of its stdin, and then ends its own group, and any that the child has founded.
// $child is empty until the host has told it.
const groupScript = `read -r child && read -r never
signal() { [ -z "$child" ] || kill -s "$1" -- "-$child"; kill -s "$1" 0; }
signal TERM; signal CONT
sleep 1
signal KILL`

// ignoreSignals lets a watchdog outlive whatever is sent to its group, short of SIGKILL.
const ignoreSignals = "trap '' HUP INT QUIT TERM PIPE ALRM USR1 USR2 TSTP TTIN TTOU\n"

// A watchdog is a shell that cleans up when the host dies, which it knows by the end of its stdin.
// A nil one does nothing.
//
// Only the host holds the other end of that pipe. A child that is being forked holds it too, until it
// has joined its group, so the host cannot die too early for the watchdog.
type watchdog struct {
	process  *os.Process
	lifeline *os.File
}

func watchdogCommand(shell, script string, args ...string) *exec.Cmd {
	args = append([]string{"-c", ignoreSignals + script, "mcpkeep-watchdog"}, args...)
	cmd := exec.Command(shell, args...) //nolint:noctx // it must outlive the host
	cmd.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	cmd.Dir = "/"
	return cmd
}

// startWatchdog gives the watchdog a new group, which a signal to the host's group does not reach.
// Where there is no shell, it returns nil and no error.
func startWatchdog(cmd *exec.Cmd) (*watchdog, error) {
	read, write, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("starting a watchdog: %w", err)
	}
	defer closeAll(read)
	cmd.Stdin = read
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		closeAll(write)
		if errors.Is(err, os.ErrNotExist) || errors.Is(err, os.ErrPermission) {
			return nil, nil //nolint:nilnil // a nil watchdog is one that does nothing
		}
		return nil, fmt.Errorf("starting a watchdog: %w", err)
	}
	return &watchdog{process: cmd.Process, lifeline: write}, nil
}

// tell sends one line, and reports whether there was a watchdog to take it.
func (w *watchdog) tell(words ...any) bool {
	if w == nil {
		return false
	}
	_ = w.lifeline.SetWriteDeadline(time.Now().Add(time.Second)) // somebody may have stopped it
	_, err := fmt.Fprintln(w.lifeline, words...)
	return err == nil
}

func (w *watchdog) dismiss() {
	if w == nil {
		return
	}
	_ = w.process.Kill()
	_, _ = w.process.Wait()
	closeAll(w.lifeline)
}

// unleash has the watchdog do now what it would if the host died.
func (w *watchdog) unleash() {
	if w != nil {
		closeAll(w.lifeline)
		go func() { _, _ = w.process.Wait() }()
	}
}
