package mcpkeep

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	driver "github.com/mcpkeep/mcpkeep/internal/server"
)

// This file cancels the tasks of calls that have given up. The server may be away at that moment, and
// still be running the task when it is back.

const (
	// maxCancellations bounds those that wait for one server.
	maxCancellations = 256
	// A cancellation waits this long for a connection, and is sent this often at most.
	cancellationLife  = 10 * time.Minute
	cancellationTries = 5
)

// CancelTask implements driver.Canceller.
func (e *entry) CancelTask(task driver.TaskRef) {
	done := make(chan struct{})
	if !e.standing.beginCancellation(done) {
		e.logger.Warn("a task was left running, since too many wait to be cancelled", "limit", maxCancellations)
		return
	}
	go func() {
		defer e.standing.endCancellation(done)
		ctx, cancel := context.WithTimeout(e.released, cancellationLife)
		defer cancel()
		if !e.deliverCancellation(ctx, task) {
			e.logger.Warn("a task may still be running, since the server could not be told to cancel it")
		}
	}()
}

func (e *entry) deliverCancellation(ctx context.Context, task driver.TaskRef) (delivered bool) {
	waits := e.sup.shared.Waits
	for try := range cancellationTries {
		conn := awaitConn(ctx, e.lease.Driver)
		if conn == nil {
			return false
		}
		brief, cancel := context.WithTimeout(ctx, waits.Notice)
		settled := task.Cancel(brief, conn)
		cancel()
		if settled {
			return true
		}
		timing.Sleep(ctx, max(waits.TaskPoll<<try, time.Until(e.lease.Driver.ThrottledUntil())))
	}
	return false
}

// awaitCancellations gives those that are on their way a moment, before the connection is closed.
func (e *entry) awaitCancellations() {
	e.standing.mu.Lock()
	pending := slices.Collect(maps.Keys(e.standing.cancellations))
	e.standing.mu.Unlock()
	if len(pending) == 0 || e.lease.Driver.Snapshot().Conn() == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), e.sup.shared.Waits.Goodbye)
	defer cancel()
	for _, done := range pending {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// awaitConn returns nil if ctx ends first. It wakes no server.
func awaitConn(ctx context.Context, server *driver.Instance) driver.CallConn {
	for ctx.Err() == nil {
		snapshot := server.Snapshot()
		if conn := snapshot.Conn(); conn != nil {
			return conn
		}
		select {
		case <-snapshot.Changed:
		case <-ctx.Done():
		}
	}
	return nil
}

func (st *standing) beginCancellation(done chan struct{}) (admitted bool) {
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

func (st *standing) endCancellation(done chan struct{}) {
	st.mu.Lock()
	defer st.mu.Unlock()
	delete(st.cancellations, done)
	close(done)
}
