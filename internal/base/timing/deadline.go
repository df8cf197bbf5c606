package timing

import (
	"context"
	"sync"
	"time"
)

const (
	// A timer that fires this late shows that the host itself was stopped or starved. What it waited for
	// may be lying unread in a pipe, so no deadline ends for a while: some times the lateness, up to a limit.
	suspension          = 25 * time.Millisecond
	reprievePerLateness = 4
	longestReprieve     = 2 * time.Second
	// recheck keeps a pause near a deadline's end from spinning.
	recheck = 50 * time.Millisecond
)

// Deadline is a timeout whose clock stops during pauses.
type Deadline struct {
	// Own holds the pauses of this deadline alone.
	Own Pauses

	started, due time.Time
	before       time.Duration // what the shared pauses had counted at the start
	reprieved    bool
	cancel       context.CancelCauseFunc
	cause        error
}

// Deadlines runs many deadlines on one timer. Setting a timer for each call would wake an idle
// thread each time, which costs a small call a tenth of its time. The zero value is ready to use.
type Deadlines struct {
	// Shared, if set before the first Start, stops every deadline's clock.
	Shared *Pauses
	// LongestPause, if set likewise, is how long any one clock can be stopped in all.
	LongestPause time.Duration

	mu      sync.Mutex // guards the rest, and the times in each running Deadline
	running map[*Deadline]struct{}
	timer   *time.Timer
	aim     time.Time // zero while the timer is not set
	closed  bool
}

// WithTimeout is context.WithTimeout for a wait whose end is a verdict on a server, and so must not be
// the fault of a host that was suspended. The context's cause is then context.DeadlineExceeded.
func WithTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	all, d := &Deadlines{closed: true}, &Deadline{}
	all.Start(d, limit, cancel, context.DeadlineExceeded)
	return ctx, func() {
		all.Stop(d)
		cancel(nil)
	}
}

// Start calls cancel with cause after limit, not counting pauses, unless Stop comes first.
func (all *Deadlines) Start(d *Deadline, limit time.Duration, cancel context.CancelCauseFunc, cause error) {
	d.started = time.Now()
	d.due, d.cancel, d.cause = d.started.Add(limit), cancel, cause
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

// Extend gives d at least limit from now, but no more than total since its start.
func (all *Deadlines) Extend(d *Deadline, limit, total time.Duration) {
	all.mu.Lock()
	defer all.mu.Unlock()
	paused, _ := all.Paused(d)
	used := time.Since(d.started) - paused
	if due := d.started.Add(min(used+limit, total)); due.After(d.due) {
		d.due = due
	}
}

// Left returns the time that d has left, and the time that it has used.
func (all *Deadlines) Left(d *Deadline) (left, used time.Duration) {
	all.mu.Lock()
	defer all.mu.Unlock()
	paused, _ := all.Paused(d)
	return time.Until(d.due) + paused, time.Since(d.started) - paused
}

// Paused returns how long d's clock has been stopped, and whether it is now.
func (all *Deadlines) Paused(d *Deadline) (total time.Duration, paused bool) {
	total, paused = d.Own.Total()
	if all.Shared != nil {
		shared, sharedPaused := all.Shared.Total()
		total, paused = total+shared-d.before, paused || sharedPaused
	}
	if all.LongestPause > 0 && total >= all.LongestPause {
		return all.LongestPause, false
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
	all.aim = at
	wait := max(time.Until(at), time.Nanosecond) // never already due: see await.go
	if all.timer == nil {
		all.timer = time.AfterFunc(wait, all.check)
	} else {
		all.timer.Reset(wait)
	}
}

func (all *Deadlines) check() {
	all.mu.Lock()
	defer all.mu.Unlock()
	now := time.Now()
	var reprieve time.Duration
	if late := now.Sub(all.aim); !all.aim.IsZero() && late > suspension {
		reprieve = min(reprievePerLateness*late, longestReprieve)
	}
	all.aim = time.Time{}
	for d := range all.running {
		total, paused := all.Paused(d)
		left := d.due.Sub(now) + total
		switch {
		case paused:
			all.wakeBy(now.Add(max(left, recheck)))
		case reprieve > max(left, 0) && !d.reprieved:
			d.due, d.reprieved = d.due.Add(reprieve-left), true
			all.wakeBy(now.Add(reprieve))
		case left > 0:
			all.wakeBy(now.Add(left))
		default:
			delete(all.running, d)
			d.cancel(d.cause)
		}
	}
}
