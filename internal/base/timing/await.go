package timing

import (
	"context"
	"time"
)

// Nothing in this package sets a timer that is already due. Under testing/synctest, Go 1.26 runs such
// a timer on its caller's thread, and two timers running at once in one bubble crash the race detector.
// That would be in our users' tests as well as ours.

// Sleep waits for d, and reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	Await(ctx.Done(), d)
	return ctx.Err() == nil
}

// IsClosed reports whether done has closed already.
func IsClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// Await reports whether done closes within d.
func Await(done <-chan struct{}, d time.Duration) bool {
	if d <= 0 {
		return IsClosed(done)
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-done:
		return true
	case <-timer.C:
		return false
	}
}

// AfterFunc is time.AfterFunc for a wait that may be over already. stop reports whether it kept f from running.
func AfterFunc(d time.Duration, f func()) (stop func() bool) {
	if d <= 0 {
		go f()
		return func() bool { return false }
	}
	return time.AfterFunc(d, f).Stop
}
