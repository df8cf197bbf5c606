package oauth

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

// This file keeps the copy of the record in memory, and the stored one, in step.

// reload returns the stored record, unless memory holds a newer one that could not be stored.
func (c *Client) reload(ctx context.Context) (record, error) {
	changes := c.changes.Load()
	data, err := c.Store.Load(ctx, c.key)
	if err != nil {
		return record{}, unavailable("reading the token store: %w", err)
	}
	d, err := decodeDocument(data)
	if err != nil {
		return record{}, loginNeeded("the token record %s %w; it has been kept", c.place(), err)
	}
	stored := d.recordFor(c.currentTerms(), c.Server.OAuth)
	c.readAt.Store(new(time.Now()))
	c.mu.Lock()
	defer c.mu.Unlock()
	login := stored.grant().Login
	switch {
	case c.changes.Load() != changes: // what was read may be older than memory
		return c.record, nil
	case c.unsaved && login == c.storedLogin && stored.terms.digest == c.record.terms.digest:
		c.record.terms, c.record.document = stored.terms, d
	default:
		c.adopt(stored, false)
	}
	c.storedLogin = login
	return c.record, nil
}

// adopt needs mu.
func (c *Client) adopt(r record, unsaved bool) {
	c.record, c.unsaved = r, unsaved
	g := r.grant()
	if !unsaved {
		c.storedLogin = g.Login
	}
	if g.AccessToken == "" {
		c.held.Store(nil)
		return
	}
	c.Secrets.Learn(redact.FromIssuer, g.secrets()...)
	c.held.Store(&g)
}

// change is adopt for a record of our own making.
func (c *Client) change(r record, unsaved bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes.Add(1)
	c.adopt(r, unsaved)
}

func (c *Client) place() string {
	if dir, ok := c.Store.(FileStore); ok {
		return dir.path(c.key)
	}
	return c.key
}

// save is write for a record with new tokens, which stays in memory even if the store fails.
func (c *Client) save(ctx context.Context, r record) error {
	err := c.write(ctx, r)
	if err != nil {
		c.change(r, true)
	}
	return err
}

// write stores a record that was read under the store's lock, which is still held.
func (c *Client) write(ctx context.Context, r record) error {
	d := r.document.replacing(record{
		Issuer: r.Issuer, Grants: r.Grants, WantedScopes: r.WantedScopes, MetadataURL: r.MetadataURL,
		terms: terms{digest: r.terms.digest}, origin: r.origin,
	})
	if err := c.put(ctx, d); err != nil {
		return unavailable("writing to the token store: %w", err)
	}
	c.change(d.recordFor(r.terms, c.Server.OAuth), false)
	return nil
}

func (c *Client) put(ctx context.Context, d *document) error {
	data, err := d.encode()
	if err != nil {
		return err
	}
	return c.Store.Save(ctx, c.key, data)
}

func (c *Client) isUnsaved() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unsaved
}

// flush offers the store the tokens that it refused before.
func (c *Client) flush(ctx context.Context, r record) error {
	if !c.isUnsaved() {
		return nil
	}
	return c.write(ctx, r)
}

// reserve shows that the store can take a new token, before a refresh token is spent on one. The caller
// holds the store's lock, and calls release just before it saves.
func (c *Client) reserve(ctx context.Context, r record) (release func(), err error) {
	release = func() {}
	if c.isUnsaved() { // the stored refresh token is spent already
		return release, nil
	}
	data, err := r.document.replacing(r).encode()
	dir, inFiles := c.Store.(FileStore)
	switch {
	case err != nil:
	case inFiles:
		release, err = dir.reserve(c.key, len(data))
	default:
		err = c.Store.Save(ctx, c.key, data)
	}
	if err != nil {
		return nil, unavailable("the token was not renewed, since a new one could not be stored: %w", err)
	}
	return release, nil
}

// locked runs change with the store locked, on the record as it then is. A damaged record is set
// aside first if replace is set, and is otherwise an error.
func (c *Client) locked(ctx context.Context, replace bool, change func(record) error) error {
	return c.withLock(ctx, c.key, func() error {
		r, err := c.reload(ctx)
		if errors.Is(err, errDamaged) && replace {
			r.terms, err = c.currentTerms(), c.setAside(ctx)
		}
		if err != nil {
			return err
		}
		return change(r)
	})
}

// withLock must not be nested, since a store may have few locks to give.
func (c *Client) withLock(ctx context.Context, key string, work func() error) error {
	// A store may tie the lock's life to its context, so the limit is lifted once the lock is held.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	limit := 2 * c.Waits.TokenRequest
	timer := time.AfterFunc(limit, cancel)
	unlock, err := c.Store.Lock(ctx, key)
	if err == nil {
		defer unlock()
	}
	switch inTime := timer.Stop(); {
	case !inTime: // not wrapped, or it would pass for the caller's own cancellation
		return unavailable("the token store gave no lock within %s: %v", limit, err)
	case err != nil:
		return unavailable("the token store: %w", err)
	}
	return work()
}

func (c *Client) setAside(ctx context.Context) error {
	data, err := c.Store.Load(ctx, c.key)
	if err != nil {
		return err
	}
	c.Logger.Warn("a damaged token record was set aside", "record", c.place())
	return c.Store.Save(ctx, fmt.Sprintf("%s.damaged-%d", c.key, time.Now().Unix()), data)
}

// recheck reads the store again unless it has just been read, so that a logout or another login in
// any process holds here too. A sick store delays a request by a moment at most, and then not again.
func (c *Client) recheck(ctx context.Context) {
	if at := c.readAt.Load(); at != nil && time.Since(*at) < c.Waits.LoginPoll {
		return
	}
	const patience = time.Second
	c.mu.Lock()
	if c.check == nil {
		c.check = c.start(c.runCheck)
		if !c.storeIsSick {
			c.checkDue = time.Now().Add(patience)
		}
	}
	check, due := c.check, c.checkDue
	c.mu.Unlock()
	ctx, cancel := context.WithDeadline(ctx, due)
	defer cancel()
	_ = check.wait(ctx) // the token in memory serves meanwhile
}

func (c *Client) runCheck(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.Waits.TokenRequest/4)
	defer cancel()
	_, err := c.reload(ctx)
	if err == nil && c.isUnsaved() {
		err = c.locked(ctx, false, func(r record) error { return c.flush(ctx, r) })
	}
	c.readAt.Store(new(time.Now()))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.check, c.storeIsSick = nil, err != nil
	return err
}
