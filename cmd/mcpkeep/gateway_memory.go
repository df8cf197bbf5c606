package main

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// releaseMemoryWhenIdle gives the system back what the start and large messages took, once they are over.
// An idle program collects no garbage for minutes, and a person may have a gateway for each of many servers.
// In between it has no timer.
func releaseMemoryWhenIdle(ctx context.Context) {
	for awaitQuiet(ctx) {
		runtime.GC() // a sync.Pool is emptied only by a second collection
		debug.FreeOSMemory()
		awaitWork(ctx)
	}
}

func allocated() uint64 { return metric("/gc/heap/allocs:bytes") }

func metric(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// awaitQuiet reports false if ctx ends first. Its interval outlasts the review of a lazy server's record.
func awaitQuiet(ctx context.Context) bool {
	const interval, quietBytes = 3 * time.Second, 256 << 10
	for before := allocated(); timing.Sleep(ctx, interval); before = allocated() {
		if allocated()-before < quietBytes {
			return true
		}
	}
	return false
}

// awaitWork returns once the program has grown enough for a collection, or ctx has ended. Until then only a limit on
// memory starts one, since the runtime would otherwise wake every two minutes to collect nothing.
func awaitWork(ctx context.Context) {
	const growth = 8 << 20
	held := metric("/memory/classes/total:bytes") - metric("/memory/classes/heap/released:bytes")
	ownLimit := debug.SetMemoryLimit(-1)
	debug.SetMemoryLimit(min(ownLimit, int64(held)+growth))
	defer debug.SetMemoryLimit(ownLimit)
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	collected := make(chan struct{})
	runtime.AddCleanup(new(*byte), func(done chan struct{}) { close(done) }, collected)
	select {
	case <-collected:
	case <-ctx.Done():
	}
}
