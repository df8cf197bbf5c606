package gateway

import (
	"context"
	"sync"

	"github.com/mcpkeep/mcpkeep/internal/base/guard"
)

// jobs runs work in the background, until it is stopped. Its zero value is ready to use.
type jobs struct {
	// mu puts each start before or after the stop, so that running can then be waited for.
	mu      sync.Mutex
	stopped bool
	running sync.WaitGroup
}

// start reports false, and does nothing, after stop.
func (j *jobs) start(job func()) (started bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.stopped {
		j.running.Go(job)
	}
	return !j.stopped
}

// stop waits for the jobs under way to end, or else for ctx to. It may be called again.
func (j *jobs) stop(ctx context.Context) error {
	j.mu.Lock()
	j.stopped = true
	j.mu.Unlock()
	_, err := guard.Await(ctx, 0, func() (struct{}, error) {
		j.running.Wait()
		return struct{}{}, nil
	})
	return err
}
