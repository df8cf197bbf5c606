package proc

import (
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// A census is one look at every process on the machine, zombies included. It is immutable.
type census struct {
	byGroup map[int][]int
	byMark  map[uint64][]int
	err     error
}

// A censusTaker lets trees that stop together share their looks. With a look each, the cost of stopping
// would grow with the square of their number.
//
// mu is held for the whole of a look, and guards latest. begun counts the looks.
type censusTaker struct {
	look   func() *census
	begun  atomic.Uint64
	mu     sync.Mutex
	latest *census
}

var machine = censusTaker{look: lookAtProcesses}

// take returns a census that began after the call did.
func (t *censusTaker) take() *census {
	begunBefore := t.begun.Load()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.begun.Load() == begunBefore {
		t.begun.Add(1)
		t.latest = t.look()
	}
	return t.latest
}

func lookAtProcesses() *census {
	all, err := processes()
	c := &census{byGroup: map[int][]int{}, byMark: map[uint64][]int{}, err: err}
	for _, pid := range all {
		if group, err := syscall.Getpgid(pid); err == nil {
			c.byGroup[group] = append(c.byGroup[group], pid)
		}
		for _, mark := range marksOf(pid) {
			c.byMark[mark] = append(c.byMark[mark], pid)
		}
	}
	return c
}

// marksOf returns the marks of the trees that a process is in; see strays.
func marksOf(pid int) []uint64 {
	var limit unix.Rlimit
	if pid <= 0 || unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) != nil {
		return nil
	}
	return slices.Compact([]uint64{limit.Cur, limit.Max})
}

func liveMembers(group int) ([]int, error) {
	c := machine.take()
	members := slices.Clone(c.byGroup[group])
	return slices.DeleteFunc(members, func(pid int) bool { return !isLive(pid) }), c.err
}
