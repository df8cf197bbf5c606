package main

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// releaseMemoryWhenIdle gives the system back what large messages took, once they have stopped coming.
// An idle program collects no garbage for minutes, and a person may have a gateway for each of many servers.
func releaseMemoryWhenIdle(ctx context.Context) {
	const (
		interval   = 2 * time.Second
		quietBytes = 256 << 10
		worthBytes = 8 << 20
	)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var atLastTick, atLastRelease uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		metrics.Read(sample)
		allocated := sample[0].Value.Uint64()
		isQuiet := allocated-atLastTick < quietBytes
		if isQuiet && allocated-atLastRelease > worthBytes {
			debug.FreeOSMemory()
			atLastRelease = allocated
		}
		atLastTick = allocated
	}
}
