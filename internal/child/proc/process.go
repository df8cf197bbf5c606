// Package proc starts a child as the root of a tree that can be stopped whole, and that does not
// outlive the host.
package proc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// Process is a running child. The caller must Stop it.
type Process struct {
	Stdin, Stdout, Stderr *os.File

	cmd    *exec.Cmd
	tree   *tree
	exited chan struct{}
}

// Start runs the program at path with exactly env, and calls onExit once the child itself is gone.
func Start(path string, args, env []string, dir string, onExit func(*Process)) (_ *Process, err error) {
	var ours, theirs []*os.File
	defer func() {
		if err != nil {
			theirs = append(theirs, ours...)
		}
		closeAll(theirs...)
	}()
	for i := range 3 {
		read, write, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		if i == 0 {
			read, write = write, read
		}
		ours, theirs = append(ours, read), append(theirs, write)
	}
	cmd := exec.Command(path, args...) //nolint:noctx // Stop ends the whole tree; a context would end only its root
	cmd.Env, cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, dir, theirs[0], theirs[1], theirs[2]
	if env == nil { // to exec, that means all of the host's
		cmd.Env = []string{}
	}
	p := &Process{Stdin: ours[0], Stdout: ours[1], Stderr: ours[2], cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go p.run(started, onExit)
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Process) run(started chan<- error, onExit func(*Process)) {
	// Linux's parent-death signal follows the thread that forked, so that thread waits for the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var err error
	p.tree, err = startTree(p.cmd)
	if started <- err; err == nil {
		_ = p.cmd.Wait() // ExitError reads the status
		close(p.exited)
		onExit(p)
	}
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close() // nothing is buffered on a pipe
	}
}

// PID returns the child's process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Exited is closed once the child itself is gone, whoever still holds its pipes.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// ExitError describes the exit, even one with status 0. It is valid once Exited is closed.
func (p *Process) ExitError() error { return &exec.ExitError{ProcessState: p.cmd.ProcessState} }

// CloseOutput ends reads of stdout and stderr.
func (p *Process) CloseOutput() { closeAll(p.Stdout, p.Stderr) }

// Stop closes stdin, then asks the tree to end, then kills it. It must be called once.
func (p *Process) Stop(waits *timing.Waits) error {
	defer p.tree.release()
	closeAll(p.Stdin)
	grace := waits.TermGrace
	select {
	case <-p.exited:
		grace /= 8 // what is left of a crashed server must not hold up its replacement
	default:
		timing.Await(p.exited, waits.StdinGrace)
	}
	if p.gone(0) {
		return nil
	}
	if p.tree.terminate(); p.gone(grace) {
		return nil
	}
	p.tree.kill()
	_ = p.cmd.Process.Kill() // in case it left its own group
	if p.gone(waits.KillGrace) {
		return nil
	}
	return fmt.Errorf("process group %d: %w", p.PID(), errStillRunning)
}

var errStillRunning = errors.New("still running after it was killed")

func (p *Process) gone(limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	select {
	case <-p.exited:
	default:
		if !timing.Await(p.exited, limit) {
			return false
		}
	}
	const slowestPoll = 100 * time.Millisecond
	for pause := time.Millisecond; p.tree.alive(); pause = min(2*pause, slowestPoll) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
