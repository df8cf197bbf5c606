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
// It is taken by command, so that it holds up no other server, and it fails open.
func (c *Connector) lockFirstStart(ctx context.Context, server config.Server, pauses *timing.Pauses) (unlock func()) {
	if c.StateDir == "" || server.Transport != config.Stdio {
		return func() {}
	}
	resumeClock := pauses.Begin()
	defer resumeClock()
	ctx, cancel := context.WithTimeout(ctx, c.Waits.FirstDialLock)
	defer cancel()
	const hashed = 16
	command := statefile.Digest(server.Command, server.Cwd, statefile.Digest(server.Args...))[:hashed]
	unlock, err := statefile.Lock(ctx, filepath.Join(c.StateDir, "locks", statefile.Name(c.name)+"-"+command+".lock"))
	if err != nil {
		c.logger.Debug("dialling without the first-dial lock", "error", err)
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
}

func (s *startSlots) request() *startSlot {
	s.mu.Lock()
	defer s.mu.Unlock()
	slot := &startSlot{slots: s, granted: make(chan struct{})}
	s.queue = append(s.queue, slot)
	s.grant()
	return slot
}

func (s *startSlots) grant() {
	for _, slot := range s.queue[:min(len(s.queue), slotsPerCore*runtime.GOMAXPROCS(0))] {
		if !slot.holds {
			slot.holds = true
			close(slot.granted)
		}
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
