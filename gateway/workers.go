package gateway

import (
	"context"
	"sync"
	"sync/atomic"
)

// maxIdleWorkers bounds the goroutines that are kept for later jobs.
const maxIdleWorkers = 8

// workers runs each job on a goroutine at once. It keeps a few between jobs, since growing a new one's stack
// is a good part of what a small call costs.
//
// mu puts each start before or after the stop, so that running can then be waited for.
type workers struct {
	mu      sync.Mutex
	stopped bool
	running sync.WaitGroup
	// jobs hands one to a worker that waits for it.
	jobs chan func()
	idle atomic.Int32
}

func newWorkers() *workers { return &workers{jobs: make(chan func())} }

// start reports false, and does nothing, after stop.
func (w *workers) start(job func()) (started bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return false
	}
	select {
	case w.jobs <- job:
	default:
		w.running.Go(func() { w.work(job) })
	}
	return true
}

func (w *workers) work(job func()) {
	for job != nil {
		job()
		job = w.nextJob()
	}
}

// nextJob returns nil if the worker is not needed any more.
func (w *workers) nextJob() func() {
	defer w.idle.Add(-1)
	if w.idle.Add(1) > maxIdleWorkers {
		return nil
	}
	return <-w.jobs
}

// stop waits for the jobs under way to end, or else for ctx to. It may be called again.
func (w *workers) stop(ctx context.Context) error {
	w.mu.Lock()
	if !w.stopped {
		w.stopped = true
		close(w.jobs)
	}
	w.mu.Unlock()
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.running.Wait()
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
