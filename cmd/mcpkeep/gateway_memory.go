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
// It sleeps until a collection shows that there has been work, so an idle gateway has no timer.
func releaseMemoryWhenIdle(ctx context.Context) {
	const worthBytes = 1 << 20
	for awaitQuiet(ctx) {
		debug.FreeOSMemory()
		for atRelease := allocated(); allocated()-atRelease < worthBytes; {
			if !awaitCollection(ctx) {
				return
			}
		}
	}
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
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

// awaitCollection reports false if ctx ends first.
func awaitCollection(ctx context.Context) bool {
	collected := make(chan struct{})
	runtime.AddCleanup(new(*byte), func(done chan struct{}) { close(done) }, collected)
	select {
	case <-collected:
		return true
	case <-ctx.Done():
		return false
	}
}
