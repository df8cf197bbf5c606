package timing

import (
	"context"
	"sync"
	"time"
)

// Pauses adds up the time spent waiting for a person, which no timeout counts.
// Overlapping pauses count once. The zero value is ready to use.
type Pauses struct {
	mu    sync.Mutex
	depth int
	since time.Time
	total time.Duration
}

// Begin starts a pause, and returns the function that ends it.
func (p *Pauses) Begin() (end func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.depth++; p.depth == 1 {
		p.since = time.Now()
	}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.depth--; p.depth == 0 {
			p.total += time.Since(p.since)
		}
	}
}

// Total returns the time paused so far, and whether a pause is running.
func (p *Pauses) Total() (total time.Duration, running bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.depth > 0 {
		return p.total + time.Since(p.since), true
	}
	return p.total, false
}

// Deadline is a timeout whose clock stops during pauses.
type Deadline struct {
	mu      sync.Mutex
	timer   *time.Timer
	due     time.Time
	shared  *Pauses
	before  time.Duration // what shared had counted at the start
	cancel  context.CancelCauseFunc
	cause   error
	stopped bool
	// Own holds the pauses of this deadline alone.
	Own Pauses
}

// Start calls cancel with cause after limit, not counting its own pauses or the shared ones, if any.
func (d *Deadline) Start(limit time.Duration, shared *Pauses, cancel context.CancelCauseFunc, cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.due, d.shared, d.cancel, d.cause = time.Now().Add(limit), shared, cancel, cause
	if shared != nil {
		d.before, _ = shared.Total()
	}
	d.timer = time.AfterFunc(limit, d.check)
}

func (d *Deadline) check() {
	d.mu.Lock()
	defer d.mu.Unlock()
	paused, running := d.Own.Total()
	if d.shared != nil {
		total, sharedRunning := d.shared.Total()
		paused, running = paused+total-d.before, running || sharedRunning
	}
	const recheck = 50 * time.Millisecond // so that a pause near the end does not spin
	switch left := time.Until(d.due) + paused; {
	case d.stopped:
	case running:
		d.timer.Reset(max(left, recheck))
	case left > 0:
		d.timer.Reset(left)
	default:
		d.cancel(d.cause)
	}
}

// Stop releases the timer.
func (d *Deadline) Stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopped = true
	d.timer.Stop()
}

// SharedBefore returns what the shared pauses had counted when the deadline started.
func (d *Deadline) SharedBefore() time.Duration { return d.before }
