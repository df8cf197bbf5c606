package dial

import (
	"context"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/child/activity"
)

// lockFirstStart keeps processes that start together from all installing one package at once.
// It is taken by command, so that it holds up no other server.
func (c *Connector) lockFirstStart(ctx context.Context, server config.Server, pauses *timing.Pauses) (unlock func()) {
	if c.StateDir == "" || server.Transport != config.Stdio {
		return func() {}
	}
	resumeClock := pauses.Begin()
	defer resumeClock()
	const hashed = 16
	command := statefile.Digest(server.Command, server.Cwd, statefile.Digest(server.Args...))[:hashed]
	return c.lock(ctx, statefile.Name(c.name)+"-"+command, c.Waits.FirstDialLock)
}

// lock takes a turn among the processes that share the state directory. If none comes within limit, the caller
// goes on without it.
func (c *Connector) lock(ctx context.Context, name string, limit time.Duration) (unlock func()) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	unlock, err := statefile.Lock(ctx, filepath.Join(c.StateDir, "locks", name+".lock"))
	if err != nil {
		c.logger.Debug("going on without a lock", "lock", name, "error", err)
		return func() {}
	}
	return unlock
}

const (
	slotsPerCore = 2
	// A child that is found idle this many times in a row is waiting for something other than a core.
	idleSamples = 2
	sampleGap   = 40 * time.Millisecond
	// longestHold bounds what a child that spins costs the others, and blindHold is for systems that do
	// not show what a process is doing.
	longestHold = 4 * time.Second
	blindHold   = time.Second
)

// starts has a queue for children that start as usual, and one for those whose last start timed out. The latter
// may have looked idle while they shared something other than a core, such as a download. They wait only for
// each other, so a server that hangs delays no healthy one.
type starts struct{ usual, timedOut startSlots }

// request takes a place for a child whose last so many dials timed out. Four, two and then one of those start at a
// time. A child that has timed out even so was not slow for that reason.
func (s *starts) request(timeouts int, connectTimeout time.Duration) *startSlot {
	atOnce := []int{4, 2, 1}
	if timeouts == 0 || timeouts > len(atOnce) {
		return s.usual.add(&startSlot{atOnce: slotsPerCore * runtime.GOMAXPROCS(0)})
	}
	return s.timedOut.add(&startSlot{atOnce: atOnce[timeouts-1], hold: connectTimeout / 2})
}

// startSlots lets only a few children start at once, in the order in which they asked. If all did, they
// would share the cores, and time out together. The zero value is ready to use.
type startSlots struct {
	mu sync.Mutex
	// queue holds those that are starting, and then those that wait.
	queue []*startSlot
}

// A startSlot is one dial's place in the queue. mu of its slots guards watch.
type startSlot struct {
	slots   *startSlots
	granted chan struct{}
	holds   bool
	watch   *time.Timer
	// atOnce is how many children may be starting, this one included.
	atOnce int
	// hold, unless zero, is how long the slot is kept even if the child is idle.
	hold time.Duration
}

func (s *startSlots) add(slot *startSlot) *startSlot {
	s.mu.Lock()
	defer s.mu.Unlock()
	slot.slots, slot.granted = s, make(chan struct{})
	s.queue = append(s.queue, slot)
	s.grant()
	return slot
}

func (s *startSlots) grant() {
	for ahead, slot := range s.queue {
		if slot.holds {
			continue
		}
		if ahead >= slot.atOnce {
			return
		}
		slot.holds = true
		close(slot.granted)
	}
}

// release may be called again.
func (slot *startSlot) release() {
	s := slot.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	if slot.watch != nil {
		slot.watch.Stop()
	}
	s.queue = slices.DeleteFunc(s.queue, func(other *startSlot) bool { return other == slot })
	s.grant()
}

// releaseWhenIdle frees the slot before the dial ends, if the child hangs or waits for the network.
func (slot *startSlot) releaseWhenIdle(pid int) { slot.lookAgain(pid, time.Now(), 0) }

func (slot *startSlot) lookAgain(pid int, spawned time.Time, idleFor int) {
	s := slot.slots
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.queue, slot) {
		return
	}
	if slot.hold > 0 {
		if slot.watch == nil { // a second child has what is left of it
			slot.watch = time.AfterFunc(slot.hold, slot.release)
		}
		return
	}
	slot.watch = time.AfterFunc(sampleGap, func() {
		sample, held := activity.Of(pid), time.Since(spawned)
		idleFor++
		if sample.Working || !sample.Known {
			idleFor = 0
		}
		if idleFor == idleSamples || held >= longestHold || !sample.Known && held >= blindHold {
			slot.release()
		} else {
			slot.lookAgain(pid, spawned, idleFor)
		}
	})
}
