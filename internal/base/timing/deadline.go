package timing

import (
	"context"
	"sync"
	"time"
)

// Deadline is a timeout whose clock stops during pauses.
type Deadline struct {
	// Own holds the pauses of this deadline alone.
	Own Pauses

	due    time.Time
	before time.Duration // what the shared pauses had counted at the start
	cancel context.CancelCauseFunc
	cause  error
}

// Deadlines runs many deadlines on one timer. Setting a timer for each call would wake an idle
// thread each time, which costs a small call a tenth of its time. The zero value is ready to use.
type Deadlines struct {
	// Shared, if set before the first Start, stops every deadline's clock.
	Shared *Pauses

	mu      sync.Mutex
	running map[*Deadline]struct{}
	timer   *time.Timer
	aim     time.Time // zero while the timer is not set
	closed  bool
}

// Start calls cancel with cause after limit, not counting pauses, unless Stop comes first.
func (all *Deadlines) Start(d *Deadline, limit time.Duration, cancel context.CancelCauseFunc, cause error) {
	d.due, d.cancel, d.cause = time.Now().Add(limit), cancel, cause
	if all.Shared != nil {
		d.before, _ = all.Shared.Total()
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.running == nil {
		all.running = map[*Deadline]struct{}{}
	}
	all.running[d] = struct{}{}
	all.wakeBy(d.due)
}

// Paused returns how long d's clock has been stopped, and whether it is now.
func (all *Deadlines) Paused(d *Deadline) (total time.Duration, paused bool) {
	total, paused = d.Own.Total()
	if all.Shared != nil {
		shared, sharedPaused := all.Shared.Total()
		total, paused = total+shared-d.before, paused || sharedPaused
	}
	return total, paused
}

// Stop forgets d. The timer stays set, for the next Start to find.
func (all *Deadlines) Stop(d *Deadline) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.running, d)
	all.releaseTimer()
}

// Close releases the timer as soon as no deadline needs it.
func (all *Deadlines) Close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.closed = true
	all.releaseTimer()
}

func (all *Deadlines) releaseTimer() {
	if all.closed && len(all.running) == 0 && all.timer != nil {
		all.timer.Stop()
		all.aim = time.Time{}
	}
}

func (all *Deadlines) wakeBy(at time.Time) {
	if !all.aim.IsZero() && !at.Before(all.aim) {
		return
	}
	if all.aim = at; all.timer == nil {
		all.timer = time.AfterFunc(time.Until(at), all.check)
	} else {
		all.timer.Reset(time.Until(at))
	}
}

func (all *Deadlines) check() {
	const recheck = 50 * time.Millisecond // so that a pause near the end does not spin
	all.mu.Lock()
	defer all.mu.Unlock()
	now := time.Now()
	all.aim = time.Time{}
	for d := range all.running {
		total, paused := all.Paused(d)
		switch left := d.due.Sub(now) + total; {
		case paused:
			all.wakeBy(now.Add(max(left, recheck)))
		case left > 0:
			all.wakeBy(now.Add(left))
		default:
			delete(all.running, d)
			d.cancel(d.cause)
		}
	}
}
