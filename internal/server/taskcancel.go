package server

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/retry"
)

// This file cancels the tasks of calls that have given up. The server may be away at that moment, and
// still be running the task when it is back.

const (
	// maxCancellations bounds the cancellations that wait for one server.
	maxCancellations = 256
	// A cancellation waits this long for a connection, and is sent this often at most.
	cancellationLife  = 10 * time.Minute
	cancellationTries = 5
)

// cancelTask tells the server in the background, on whichever connection there is.
func (l *Lease) cancelTask(task taskRef) {
	done := make(chan struct{})
	if !l.state.beginCancellation(done) {
		l.logger.Warn("a task was left running, since too many wait to be cancelled", "limit", maxCancellations)
		return
	}
	l.Instance.tasks.hold(task.claim)
	go func() {
		defer l.Instance.tasks.release(task.claim)
		defer l.state.endCancellation(done)
		ctx, cancel := context.WithTimeout(l.released, cancellationLife)
		defer cancel()
		if !l.deliverCancellation(ctx, task) {
			l.logger.Warn("a task may still be running, since the server could not be told to cancel it")
		}
	}()
}

func (l *Lease) deliverCancellation(ctx context.Context, task taskRef) (delivered bool) {
	waits := l.waits()
	var pause time.Duration
	for range cancellationTries {
		conn := l.Instance.awaitUntil(ctx, nil, func(s *Snapshot) bool { return s.connection != nil }).client() // it wakes no server
		if conn == nil || ctx.Err() != nil {
			return false
		}
		brief, cancel := context.WithTimeout(ctx, waits.Notice)
		settled := task.cancel(brief, conn)
		cancel()
		if settled {
			return true
		}
		pause = retry.Doubled(pause, waits.TaskPoll, cancellationLife)
		timing.Sleep(ctx, max(pause, time.Until(l.Instance.ThrottledUntil())))
	}
	return false
}

// awaitCancellations gives the cancellations that are on their way a moment, before the connection is closed.
func (l *Lease) awaitCancellations() {
	l.state.mu.Lock()
	pending := slices.Collect(maps.Keys(l.state.cancellations))
	l.state.mu.Unlock()
	if len(pending) == 0 || l.Instance.Snapshot().client() == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), l.waits().Goodbye)
	defer cancel()
	for _, done := range pending {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

func (st *sessionState) beginCancellation(done chan struct{}) (admitted bool) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if len(st.cancellations) == maxCancellations {
		return false
	}
	if st.cancellations == nil {
		st.cancellations = map[chan struct{}]struct{}{}
	}
	st.cancellations[done] = struct{}{}
	return true
}

func (st *sessionState) endCancellation(done chan struct{}) {
	st.mu.Lock()
	defer st.mu.Unlock()
	delete(st.cancellations, done)
	close(done)
}
