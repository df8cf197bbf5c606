package oauth

import (
	"context"
	"maps"
	"slices"
)

// A task is work on the stored record. It outlives whoever waits for it: giving up halfway would lose
// a single-use refresh token, or a person's login, and a slow store must not hold a caller's deadline.
type task struct {
	done chan struct{}
	err  error // set before done closes
}

// start runs work in the background. It needs mu.
func (c *Client) start(work func(context.Context) error) *task {
	t := &task{done: make(chan struct{})}
	c.tasks[t] = struct{}{}
	go func() {
		const requests = 6 // the lock, discovery and the token itself
		ctx, cancel := context.WithTimeout(context.Background(), requests*c.Waits.TokenRequest)
		defer cancel()
		t.err = work(ctx)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.tasks, t)
		close(t.done)
	}()
	return t
}

func (t *task) wait(ctx context.Context) error {
	select {
	case <-t.done:
		return t.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// update is locked, as a task.
func (c *Client) update(ctx context.Context, replace bool, change func(context.Context, record) error) error {
	c.mu.Lock()
	t := c.start(func(ctx context.Context) error {
		return c.locked(ctx, replace, func(r record) error { return change(ctx, r) })
	})
	c.mu.Unlock()
	return t.wait(ctx)
}

// Settle waits for the work under way, so that its tokens are stored, or until ctx ends.
func (c *Client) Settle(ctx context.Context) {
	c.mu.Lock()
	tasks := slices.Collect(maps.Keys(c.tasks))
	c.mu.Unlock()
	for _, t := range tasks {
		_ = t.wait(ctx) // whoever began it reports its failure
	}
	if !c.isUnsaved() {
		return
	}
	if err := c.update(ctx, false, c.flush); err != nil {
		c.Logger.Error("a token could still not be stored, and ends with this process",
			"error", c.Secrets.Text(err.Error()))
	}
}
