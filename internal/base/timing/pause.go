package timing

import (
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
