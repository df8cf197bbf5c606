package proc

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	markVariable = "MCPKEEP_TREE"
	// settleAfter is long enough for a fork that was under way at the marking to finish.
	settleAfter = 50 * time.Millisecond
	// maxPasses bounds the chase after processes that fork while they are being marked.
	maxPasses = 4
)

// strays are the descendants that have left the child's group, as setsid does. Once their parent has
// died the kernel keeps no record of whose they are, so they are known by a mark: a number of their own
// in RLIMIT_LOCKS, a limit that Linux has not enforced since 2.4. A limit passes to every descendant and
// to nobody else. A variable would not do: Chromium overwrites its environment, launchers clear it, and
// a terminal or an editor hands it to processes that are no descendants.
//
// The limit can only be set once the child runs, and by then it may have forked. So until the tree has
// settled, a new process is given the mark if its parent has it, if it is in the group, or if its
// environment has the same number in markVariable.
//
// mu guards settled, which a timer sets. The other fields do not change after follow.
type strays struct {
	mark         uint64
	limit        unix.Rlimit
	child, group int
	timer        *time.Timer

	mu      sync.Mutex
	settled bool
}

// expectStrays chooses the mark for a child that is about to start. The caller must release the result.
func expectStrays(cmd *exec.Cmd, shell string) (*strays, error) {
	s := &strays{limit: nextMark()}
	s.mark = s.limit.Cur
	cmd.Env = append(cmd.Env, s.variable())
	return s, catcher.join(shell, s.mark)
}

func (s *strays) variable() string { return fmt.Sprintf("%s=%d", markVariable, s.mark) }

// follow marks a child that has just started, and soon its descendants too.
func (s *strays) follow(child, group int) {
	s.child, s.group = child, group
	s.giveMark(child)
	catcher.tell("spare", child, group)
	s.markEarlyForks()
	s.timer = time.AfterFunc(settleAfter, func() {
		s.markEarlyForks()
		s.stopMarking()
	})
}

func (s *strays) stopMarking() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.settled {
		catcher.tell("settled", s.mark)
	}
	s.settled = true
}

func (s *strays) release() {
	if s.timer != nil {
		s.timer.Stop()
		catcher.tell("forget", s.child, s.group)
	}
	s.stopMarking()
	catcher.leave()
}

// giveMark fails for a process that has exited, or that belongs to another user and so cannot be signalled.
func (s *strays) giveMark(pid int) bool {
	return unix.Prlimit(pid, unix.RLIMIT_LOCKS, &s.limit, nil) == nil
}

func (s *strays) hasMark(pid int) bool { return slices.Contains(marksOf(pid), s.mark) }

func (s *strays) markEarlyForks() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.settled {
		return
	}
	for range maxPasses {
		markedAny := false
		for _, pid := range processesSince(s.child) {
			if !s.hasMark(pid) && s.isEarlyFork(pid) {
				markedAny = s.giveMark(pid) || markedAny
			}
		}
		if !markedAny {
			return
		}
	}
}

func (s *strays) isEarlyFork(pid int) bool {
	status, err := statusOf(pid)
	if err != nil {
		return false
	}
	if status.group == s.group || s.hasMark(status.parent) {
		return true
	}
	environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // another user's cannot be read
	return bytes.Contains(environ, []byte(s.variable()))
}

// list returns the marked processes outside the group.
func (s *strays) list() []int {
	s.markEarlyForks()
	marked := slices.Clone(machine.take().byMark[s.mark]) // with no /proc, none can be found
	return slices.DeleteFunc(marked, func(pid int) bool { return isInGroup(pid, s.group) })
}

func (s *strays) alive() bool { return slices.ContainsFunc(s.list(), isLive) }

// signal takes a handle first and checks the mark again, so that an id that has just passed to another
// process is never signalled.
func (s *strays) signal(signal syscall.Signal) {
	for _, pid := range s.list() {
		process, err := os.FindProcess(pid)
		if err != nil {
			continue
		}
		if s.hasMark(pid) {
			_ = process.Signal(signal)
		}
		_ = process.Release()
	}
}
