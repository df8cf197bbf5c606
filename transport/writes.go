package transport

import (
	"context"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// A writeQueue sends one message at a time, and lets a caller leave at its deadline while its
// write goes on in the background: half a message would corrupt the stream.
type writeQueue struct {
	turn   chan struct{}
	closed <-chan struct{}
}

func newWriteQueue(closed <-chan struct{}) writeQueue {
	return writeQueue{make(chan struct{}, 1), closed}
}

// acquire waits for the turn. Unless it fails, the caller must release or finish.
func (q writeQueue) acquire(ctx context.Context) error {
	select {
	case q.turn <- struct{}{}: // the usual case, and cheaper than the select below
	default:
		select {
		case q.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		case <-q.closed:
			return ErrClosed()
		}
	}
	err := ctx.Err()
	if timing.IsClosed(q.closed) {
		err = ErrClosed()
	}
	if err != nil {
		q.release()
	}
	return err
}

func (q writeQueue) release() { <-q.turn }

// finish runs write in the background, and releases the turn when it is over.
func (q writeQueue) finish(ctx context.Context, write func() error) error {
	done := make(chan error, 1)
	go func() {
		defer q.release()
		done <- write()
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
