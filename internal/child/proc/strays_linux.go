package proc

import (
	"bytes"
	"fmt"
	"math/rand/v2"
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
// died the kernel keeps no record of whose they are, so they are known by a mark: a random 60-bit number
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

// expectStrays chooses the mark for a child that is about to start. If the host is itself a supervised
// server, the hard limit keeps the outer tree's mark, and ours is a smaller number beneath it.
func expectStrays(cmd *exec.Cmd) *strays {
	const span = 1 << 60
	s := &strays{mark: span + rand.Uint64N(span)}
	_ = unix.Prlimit(0, unix.RLIMIT_LOCKS, nil, &s.limit) // if this fails, so does marking
	if s.limit.Max == unix.RLIM_INFINITY {
		s.mark += span
		s.limit.Max = s.mark
	}
	s.limit.Cur = s.mark
	cmd.Env = append(cmd.Env, s.variable())
	return s
}

func (s *strays) variable() string { return fmt.Sprintf("%s=%d", markVariable, s.mark) }

// script defines signal_strays for the watchdog. It too believes the variable only until the tree has
// settled, which is when it is told $child. It does nothing if /proc is another namespace's.
func (s *strays) script() string {
	return fmt.Sprintf(`marked() {
	grep -ls '^Max file locks .* %d ' /proc/[0-9]*/limits
	[ -n "$child" ] || grep -lsF %s /proc/[0-9]*/environ
}
signal_strays() {
	read -r self rest </proc/self/stat && [ "$self" = $$ ] || return
	signal=$1 seen=
	for file in $(marked); do
		read -r stat <"${file%%/*}/stat" || continue
		set -- ${stat%%%% *} ${stat##*) }
		case "$seen " in *" $1 "*) continue ;; esac
		seen="$seen $1"
		[ "$4" = $$ ] || kill -s "$signal" "$1"
	done
}
`, s.mark, s.variable())
}

// follow marks a child that has just started, and calls onSettled once its descendants have the mark too.
func (s *strays) follow(child, group int, onSettled func()) {
	s.child, s.group = child, group
	s.giveMark(child)
	s.markEarlyForks()
	s.timer = time.AfterFunc(settleAfter, func() {
		s.markEarlyForks()
		s.stopMarking()
		onSettled()
	})
}

func (s *strays) stopMarking() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settled = true
}

func (s *strays) release() {
	s.timer.Stop()
	s.stopMarking()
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
