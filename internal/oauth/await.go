package oauth

import (
	"context"
	"errors"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/retry"
)

// The longest gaps between two reads of the store, in units of Waits.LoginPoll. A store that tells of
// changes is still read now and then, since news from another machine may never come.
const (
	longestGap        = 15
	longestGapWatched = 120
)

// AwaitLogin reports true once the store holds another login than the latest dial began with.
//
// It reads the store when this process has logged in, when the store tells of a change, and otherwise
// at gaps that double. They carry on from one call to the next, so probes do not shorten them.
func (c *Client) AwaitLogin(ctx context.Context) bool {
	neverRefused := !c.InUse() && !c.latestChallenge().seen
	if !c.Interactive() || neverRefused {
		return false
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	here, elsewhere := logins.subscribe(ctx, c.key, nil), c.watchStore(ctx)
	for !c.hasNewLogin(ctx) {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(c.nextGap(elsewhere != nil)):
		case <-here:
		case _, open := <-elsewhere:
			if !open {
				elsewhere = nil
			}
			const readsPerPoll = 10 // at most, however much news there is
			timing.Sleep(ctx, c.Waits.LoginPoll/readsPerPoll)
		}
	}
	return true
}

// watchStore returns nil if the store cannot tell of changes.
func (c *Client) watchStore(ctx context.Context) <-chan struct{} {
	watcher, ok := c.Store.(storeWatcher)
	if !ok {
		return nil
	}
	changes, err := watcher.Watch(ctx, c.key)
	if err == nil {
		return changes
	}
	if !errors.Is(err, errors.ErrUnsupported) && ctx.Err() == nil {
		c.Logger.Warn("the token store cannot be watched, so a login takes longer to notice",
			"error", c.Secrets.Text(err.Error()))
	}
	return nil
}

func (c *Client) hasNewLogin(ctx context.Context) bool {
	if ctx.Err() != nil {
		return false
	}
	r, err := c.reload(ctx)
	if err != nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	login := r.grant().Login
	isNew := login != "" && login != c.dialLogin
	c.dialLogin = login
	if isNew {
		c.lookAgain = 0
	}
	return isNew
}

func (c *Client) nextGap(watched bool) time.Duration {
	longest := longestGap * c.Waits.LoginPoll
	if watched {
		longest = longestGapWatched * c.Waits.LoginPoll
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lookAgain = retry.Doubled(c.lookAgain, c.Waits.LoginPoll, longest)
	return c.lookAgain
}
