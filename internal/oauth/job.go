package oauth

import (
	"context"
	"maps"
	"slices"
)

// A job is work on the stored record. It outlives whoever waits for it: giving up halfway would lose
// a single-use refresh token, or a person's login, and a slow store must not hold a caller's deadline.
type job struct {
	done chan struct{}
	err  error // set before done closes
}

// start runs work in the background. It needs mu.
func (c *Client) start(work func(context.Context) error) *job {
	j := &job{done: make(chan struct{})}
	c.jobs[j] = struct{}{}
	go func() {
		const requests = 6 // the lock, discovery and the token itself
		ctx, cancel := context.WithTimeout(context.Background(), requests*c.Waits.TokenRequest)
		defer cancel()
		j.err = work(ctx)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.jobs, j)
		close(j.done)
	}()
	return j
}

func (j *job) wait(ctx context.Context) error {
	select {
	case <-j.done:
		return j.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// update runs change with the store locked, as a job, and waits for it. replace is as in locked.
func (c *Client) update(ctx context.Context, replace bool, change func(context.Context, record) error) error {
	c.mu.Lock()
	j := c.start(func(ctx context.Context) error {
		return c.locked(ctx, replace, func(r record) error { return change(ctx, r) })
	})
	c.mu.Unlock()
	return j.wait(ctx)
}

// Settle waits for the work under way, so that its tokens are stored, or until ctx ends.
func (c *Client) Settle(ctx context.Context) {
	c.mu.Lock()
	jobs := slices.Collect(maps.Keys(c.jobs))
	c.mu.Unlock()
	for _, j := range jobs {
		_ = j.wait(ctx) // whoever began it reports its failure
	}
	if !c.isUnsaved() {
		return
	}
	if err := c.update(ctx, false, c.flush); err != nil {
		c.Logger.Error("a token could still not be stored, and ends with this process",
			"error", c.Secrets.Text(err.Error()))
	}
}
