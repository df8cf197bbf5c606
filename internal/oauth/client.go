// Package oauth gets, stores and renews one server's access tokens, on the go-sdk's auth packages
// and x/oauth2. Only Login ever involves a person.
package oauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// Config describes one server's client.
type Config struct {
	Name, Profile string
	// Server has its defaults filled in, and OAuth set.
	Server  config.Server
	Store   Store
	Waits   *timing.Waits
	Secrets *redact.Redactor
	Logger  *slog.Logger
}

// Client is safe for concurrent use. It implements wire.Authorizer.
type Client struct {
	Config
	key string

	mu      sync.Mutex
	record  record
	unsaved bool // the store refused the record, so memory is ahead of it
	// dialLogin is the login that the latest dial began with.
	dialLogin string
	challenge challenge
	renewal   *renewal
	// retryAt spaces out early renewals that fail while the token still works.
	retryAt time.Time
}

// A renewal is shared by all who need it, and outlives any of them: giving up on a refresh halfway
// would lose a single-use refresh token.
type renewal struct {
	done chan struct{}
	err  error
}

// New returns a client. Its tokens belong to this name, profile, URL and client id alone.
func New(cfg Config) *Client {
	o := cfg.Server.OAuth
	const hashed = 16
	owner := statefile.Digest(cfg.Profile, cfg.Server.URL, string(o.Flow), o.ClientID)[:hashed]
	return &Client{Config: cfg, key: statefile.Name(cfg.Name) + "-" + owner}
}

// Interactive reports whether a login takes a person.
func (c *Client) Interactive() bool { return c.Server.OAuth.Flow == config.Browser }

func (c *Client) current() record {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.record
}

// reload returns the stored record, unless memory holds a newer one that could not be stored.
func (c *Client) reload(ctx context.Context) (record, error) {
	data, err := c.Store.Load(ctx, c.key)
	if err != nil {
		return record{}, fault.New(fault.Request, fault.TokenUnavailable, "reading the token store: %w", err)
	}
	stored, err := decodeRecord(data)
	if err != nil {
		return record{}, fault.New(fault.AuthFailed, fault.LoginNeeded, "the token record %s %w; it has been kept", c.place(), err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.unsaved || stored.grant().Login != "" && stored.grant().Login != c.record.grant().Login {
		c.adopt(stored, false)
	}
	return c.record, nil
}

func (c *Client) adopt(r record, unsaved bool) {
	g := r.grant()
	c.Secrets.Learn(g.AccessToken, g.RefreshToken, g.ClientSecret)
	c.record, c.unsaved = r, unsaved
}

func (c *Client) place() string {
	if dir, ok := c.Store.(FileStore); ok {
		return dir.path(c.key)
	}
	return c.key
}

// save keeps the record in memory even if the store fails, since the old one may now be useless.
func (c *Client) save(ctx context.Context, r record) error {
	r.Version = recordVersion
	data, err := json.MarshalIndent(r, "", "  ")
	if err == nil {
		err = c.Store.Save(ctx, c.key, data)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.adopt(r, err != nil)
	return err
}

// locked runs change with the store locked, on the record as it then is. A damaged record is set
// aside first if replace is set, and is otherwise an error.
func (c *Client) locked(ctx context.Context, replace bool, change func(record) error) error {
	lockCtx, cancel := context.WithTimeout(ctx, 2*c.Waits.TokenRequest)
	defer cancel()
	unlock, err := c.Store.Lock(lockCtx, c.key)
	if err != nil {
		return fault.New(fault.Request, fault.TokenUnavailable, "the token store: %w", err)
	}
	defer unlock()
	r, err := c.reload(ctx)
	if errors.Is(err, errDamaged) && replace {
		var data []byte
		if data, err = c.Store.Load(ctx, c.key); err == nil {
			err = c.Store.Save(ctx, fmt.Sprintf("%s.damaged-%d", c.key, time.Now().Unix()), data)
		}
		c.Logger.Warn("a damaged token record was set aside", "record", c.place())
	}
	if err != nil {
		return err
	}
	return change(r)
}

// Prepare reads the store before a dial.
func (c *Client) Prepare(ctx context.Context) error {
	r, err := c.reload(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dialLogin = r.grant().Login; !c.Interactive() && errors.Is(err, errDamaged) {
		return nil // the next token replaces it
	}
	return err
}

// Authorize implements wire.Authorizer.
func (c *Client) Authorize(req *http.Request) (string, error) {
	token, err := c.token(req.Context())
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	return token, err
}

// Answered implements wire.Authorizer.
func (c *Client) Answered(ctx context.Context, token string, resp *http.Response, retries int) (bool, error) {
	refused := resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden
	if !refused || retries > 0 {
		return false, nil
	}
	err := c.refused(ctx, token, resp.StatusCode, resp.Header)
	return err == nil, err
}

func (c *Client) token(ctx context.Context) (string, error) {
	c.mu.Lock()
	g, retryAt, now := c.record.grant(), c.retryAt, time.Now()
	c.mu.Unlock()
	alive := g.Expiry.IsZero() || now.Before(g.Expiry)
	if g.RenewAt.IsZero() || now.Before(g.RenewAt) || alive && now.Before(retryAt) {
		return g.AccessToken, nil
	}
	if alive {
		c.startRenewal(g.AccessToken) // no call waits for a token that it does not need yet
		return g.AccessToken, nil
	}
	if err := c.renew(ctx, g.AccessToken); err != nil {
		return "", err
	}
	return c.current().grant().AccessToken, nil
}

func (c *Client) refused(ctx context.Context, token string, status int, header http.Header) error {
	asked := parseChallenge(header)
	if status == http.StatusForbidden && !asked.insufficientScope {
		return &fault.Error{Class: fault.Request, Cause: fault.Forbidden, Status: status, Err: errors.New("HTTP 403 Forbidden")}
	}
	c.mu.Lock()
	c.challenge = asked
	c.mu.Unlock()
	if status == http.StatusUnauthorized || !c.Interactive() {
		return c.renew(ctx, token)
	}
	// A refresh cannot widen a grant. The next login, in any process, asks for these scopes too.
	return c.locked(ctx, false, func(r record) error {
		if r.grant().AccessToken != token {
			return nil
		}
		r.WantedScopes = union(r.WantedScopes, asked.scopes)
		_ = c.save(ctx, r) // memory has it
		return &fault.Error{Class: fault.Request, Cause: fault.InsufficientScope, Status: status,
			Err: fmt.Errorf("HTTP 403: the token lacks the scopes %q", asked.scopes)}
	})
}

// renew replaces the stale token, unless another caller or process already has.
func (c *Client) renew(ctx context.Context, stale string) error {
	r := c.startRenewal(stale)
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Client) startRenewal(stale string) *renewal {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.renewal
	if r == nil {
		r = &renewal{done: make(chan struct{})}
		c.renewal = r
		go func() {
			const requests = 6 // the lock, discovery and the token itself
			ctx, cancel := context.WithTimeout(context.Background(), requests*c.Waits.TokenRequest)
			defer cancel()
			r.err = c.locked(ctx, !c.Interactive(), func(stored record) error { return c.replace(ctx, stored, stale) })
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.renewal = nil; r.err != nil {
				c.retryAt = time.Now().Add(c.Waits.Doubt)
			}
			close(r.done)
		}()
	}
	return r
}

func (c *Client) replace(ctx context.Context, r record, stale string) error {
	g, issuer := r.grant(), r.Issuer
	if g.AccessToken != stale && g.AccessToken != "" && (g.Expiry.IsZero() || time.Now().Before(g.Expiry)) {
		return nil
	}
	var err error
	switch {
	case !c.Interactive():
		issuer, g, err = c.machineGrant(ctx, g.Scopes)
	case g.AccessToken == "":
		err = fault.New(fault.AuthFailed, fault.LoginNeeded, "not logged in")
	case g.RefreshToken == "":
		err = fault.New(fault.AuthFailed, fault.LoginNeeded, "the token has expired or was refused, and there is no refresh token")
	default:
		g, err = c.refresh(ctx, g)
	}
	if err != nil {
		return err
	}
	if err := c.save(ctx, r.with(issuer, g)); err != nil {
		c.Logger.Error("a new token could not be stored, and lives only in this process", "error", err)
	}
	return nil
}

// AwaitLogin reports true once the store holds another login than the latest dial began with.
func (c *Client) AwaitLogin(ctx context.Context) bool {
	for c.Interactive() && ctx.Err() == nil {
		if r, err := c.reload(ctx); err == nil && c.noteLogin(r.grant().Login) {
			return true
		}
		timing.Sleep(ctx, c.Waits.LoginPoll)
	}
	return false
}

func (c *Client) noteLogin(login string) (isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	isNew, c.dialLogin = login != "" && login != c.dialLogin, login
	return isNew
}

// Logout deletes the stored record.
func (c *Client) Logout(ctx context.Context) error {
	return c.locked(ctx, true, func(record) error {
		c.mu.Lock()
		c.adopt(record{}, false)
		c.mu.Unlock()
		return c.Store.Delete(ctx, c.key)
	})
}

// Close waits for a renewal under way, so that its token is stored.
func (c *Client) Close() {
	c.mu.Lock()
	r := c.renewal
	c.mu.Unlock()
	if r != nil {
		<-r.done
	}
}

func union(lists ...[]string) (all []string) {
	const maxScopes = 200
	for _, scope := range slices.Concat(lists...) {
		if !slices.Contains(all, scope) && len(all) < maxScopes {
			all = append(all, scope)
		}
	}
	return all
}
