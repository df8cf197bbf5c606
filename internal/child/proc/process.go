// Package proc starts a child as the root of a tree that can be stopped whole, and that does not
// outlive the host. [Process] says who owns what; on Unix, shells called watchdogs clean up if the host is killed.
package proc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// Process is a running child. The caller must Stop it.
//
// One goroutine starts the child, waits for it, and then closes exited. The pipes belong to the caller,
// and the tree to Stop.
type Process struct {
	Stdin, Stdout, Stderr *os.File

	cmd       *exec.Cmd
	tree      *tree
	container *container // nil unless the child is the client of a container engine
	exited    chan struct{}
}

// Start runs the program at path with env and none of the host's variables. It calls onExit once the
// child itself is gone.
func Start(path string, args, env []string, dir string, onExit func(*Process)) (*Process, error) {
	ours, theirs, err := openPipes()
	if err != nil {
		return nil, err
	}
	defer theirs.close()
	env = append([]string{}, env...) // never nil, which to exec means all of the host's
	container, args := containerOf(path, args, env, dir)
	if err := container.watch(); err != nil {
		ours.close()
		return nil, err
	}
	cmd := exec.Command(path, args...) //nolint:noctx // Stop ends the whole tree; a context would end only its root

	cmd.Env, cmd.Dir = slices.Clip(env), dir
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs.stdin, theirs.stdout, theirs.stderr
	p := &Process{Stdin: ours.stdin, Stdout: ours.stdout, Stderr: ours.stderr, cmd: cmd, container: container}
	p.exited = make(chan struct{})
	started := make(chan error)
	go p.run(started, onExit)
	if err := <-started; err != nil {
		ours.close()
		container.release()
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
	p.cmd.Env = nil // an idle server need not hold it
	started <- err
	if err != nil {
		return
	}
	_ = p.cmd.Wait() // ExitError reads the status
	close(p.exited)
	onExit(p)
}

// pipeEnds are one side's ends of a child's three pipes.
type pipeEnds struct{ stdin, stdout, stderr *os.File }

func openPipes() (ours, theirs pipeEnds, err error) {
	var inErr, outErr, errErr error
	theirs.stdin, ours.stdin, inErr = os.Pipe()
	ours.stdout, theirs.stdout, outErr = os.Pipe()
	ours.stderr, theirs.stderr, errErr = os.Pipe()
	if err := cmp.Or(inErr, outErr, errErr); err != nil {
		ours.close()
		theirs.close()
		return pipeEnds{}, pipeEnds{}, err
	}
	return ours, theirs, nil
}

func (e pipeEnds) close() { closeAll(e.stdin, e.stdout, e.stderr) }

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

var errStillRunning = errors.New("still running after it was killed")

// Stop closes stdin, then asks the tree to end, then kills it, and then its container if it has one.
// It must be called once.
func (p *Process) Stop(waits *timing.Waits) error {
	defer p.container.release()
	err := p.stopTree(waits)
	return errors.Join(err, p.container.end())
}

func (p *Process) stopTree(waits *timing.Waits) error {
	defer p.tree.release()
	termGrace := waits.TermGrace
	if p.exitsWithin(0) {
		termGrace /= 8 // what is left of a crashed server must not hold up its replacement
	}
	closeAll(p.Stdin)
	if p.exitsWithin(waits.StdinGrace) && !p.tree.alive() {
		return nil
	}
	p.tree.terminate()
	if p.goneWithin(termGrace, nil) {
		return nil
	}
	kill := func() {
		p.tree.kill()
		_ = p.cmd.Process.Kill() // in case it has left the tree
	}
	kill()
	if p.goneWithin(waits.KillGrace, kill) {
		return nil
	}
	return fmt.Errorf("process %d, or one that it started: %w", p.PID(), errStillRunning)
}

func (p *Process) exitsWithin(limit time.Duration) bool { return timing.Await(p.exited, limit) }

// goneWithin waits for the whole tree to end. Between looks it calls again, if that is not nil, for the
// sake of a process that was forked while its parent was being signalled.
func (p *Process) goneWithin(limit time.Duration, again func()) bool {
	deadline := time.Now().Add(limit)
	if !p.exitsWithin(limit) {
		return false
	}
	const slowestPoll = 100 * time.Millisecond
	for pause := time.Millisecond; p.tree.alive(); pause = min(2*pause, slowestPoll) {
		if time.Now().After(deadline) {
			return false
		}
		if again != nil {
			again()
		}
		time.Sleep(pause)
	}
	return true
}
