package oauth

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"time"
)

const (
	registrationsVersion = 1
	maxRegistrations     = 16
)

// registrations is what all the users of one server share in the store.
type registrations struct {
	Version int `json:"version"`
	// FirstIssuer is where the entry's own credentials have been sent, for any user.
	FirstIssuer string         `json:"first_issuer,omitempty"`
	Clients     []registration `json:"clients,omitempty"` // the newest first
}

// A registration is a client that an issuer has made for us.
type registration struct {
	// Purpose is a digest of the issuer and of what it was asked for, apart from the scopes.
	Purpose   string   `json:"purpose"`
	Scopes    []string `json:"scopes,omitempty"`
	ID        string   `json:"client_id"`
	Secret    string   `json:"client_secret,omitempty"`
	BasicAuth bool     `json:"basic_auth,omitempty"`
	// ShareUntil is halfway through the life of a secret that ends, since the logins made with it end then too.
	ShareUntil time.Time `json:"share_until,omitzero"`
}

func (r registration) serves(purpose string, scopes []string) bool {
	covers := len(union(r.Scopes, scopes)) == len(r.Scopes) && (len(scopes) > 0 || len(r.Scopes) == 0)
	return r.Purpose == purpose && covers && (r.ShareUntil.IsZero() || time.Now().Before(r.ShareUntil))
}

func (c *Client) registrationsKey() string { return keyOf(c.Config, "") + ".clients" }

// loadJSON reads the shared registrations or the pending logins, whose formats have one version so far.
// One that is damaged counts as none.
func (c *Client) loadJSON(ctx context.Context, key string, into any) error {
	data, err := c.Store.Load(ctx, key)
	if err != nil {
		return unavailable("reading the token store: %w", err)
	}
	var head struct{ Version int }
	if len(data) > maxRecordBytes || json.Unmarshal(data, &head) != nil {
		return nil //nolint:nilerr // it is made again
	}
	if head.Version > 1 || json.Unmarshal(data, into) != nil {
		return unavailable("the token record %s %w", key, errDamaged)
	}
	return nil
}

func (c *Client) saveJSON(ctx context.Context, key string, thing any) error {
	data, err := json.Marshal(thing)
	if err == nil && len(data) > maxRecordBytes {
		err = fmt.Errorf("the record would be larger than the limit of %d bytes", maxRecordBytes)
	}
	if err == nil {
		err = c.Store.Save(ctx, key, data)
	}
	if err != nil {
		return unavailable("writing to the token store: %w", err)
	}
	return nil
}

// changeRegistrations stores what change makes of them, unless isDone says that there is no need.
func (c *Client) changeRegistrations(
	ctx context.Context, isDone func(registrations) bool, change func(*registrations) error,
) error {
	key := c.registrationsKey()
	var seen registrations
	if err := c.loadJSON(ctx, key, &seen); err != nil || isDone(seen) {
		return err
	}
	return c.withLock(ctx, key, func() error {
		all := registrations{Version: registrationsVersion}
		if err := c.loadJSON(ctx, key, &all); err != nil || isDone(all) {
			return err
		}
		if err := change(&all); err != nil {
			return err
		}
		return c.saveJSON(ctx, key, all)
	})
}

// sharedClient returns a stored registration that serves, or else stores the one that register makes.
func (c *Client) sharedClient(
	ctx context.Context, purpose string, scopes []string, register func() (registration, error),
) (found registration, err error) {
	find := func(all registrations) bool {
		i := slices.IndexFunc(all.Clients, func(r registration) bool { return r.serves(purpose, scopes) })
		if i >= 0 {
			found = all.Clients[i]
		}
		return i >= 0
	}
	err = c.changeRegistrations(ctx, find, func(all *registrations) (err error) {
		found, err = register()
		found.Purpose, found.Scopes = purpose, scopes
		all.Clients = slices.Insert(all.Clients[:min(len(all.Clients), maxRegistrations-1)], 0, found)
		return err
	})
	return found, err
}

// recallFirstIssuer keeps a new user's login from taking the entry's credentials to another issuer.
func (c *Client) recallFirstIssuer(ctx context.Context) error {
	if c.User == "" {
		return nil
	}
	var all registrations
	err := c.loadJSON(ctx, c.registrationsKey(), &all)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.firstIssuer = cmp.Or(c.firstIssuer, all.FirstIssuer)
	return err
}

func (c *Client) shareFirstIssuer(ctx context.Context, issuer string) error {
	if c.User == "" || !c.hasCredentials() {
		return nil
	}
	isKnown := func(all registrations) bool { return all.FirstIssuer != "" }
	return c.changeRegistrations(ctx, isKnown, func(all *registrations) error {
		all.FirstIssuer = issuer
		return nil
	})
}

// dropIfForgotten drops the shared client of a login that never came back, if its issuer no longer knows
// it. An issuer says that only to the person, so it is asked to renew a token that does not exist.
func (c *Client) dropIfForgotten(ctx context.Context, p pendingLogin) error {
	n, err := c.newNetwork(ctx)
	if err != nil {
		return err
	}
	form := url.Values{"grant_type": {"refresh_token"}, "refresh_token": {"none"}}
	if _, err := c.accountAt(n, p.Issuer, p.Grant).requestToken(ctx, form); !isAboutClient(err) {
		return nil //nolint:nilerr // any other answer shows nothing against the client
	}
	isIt := func(r registration) bool { return r.ID == p.Grant.ClientID }
	isGone := func(all registrations) bool { return !slices.ContainsFunc(all.Clients, isIt) }
	return c.changeRegistrations(ctx, isGone, func(all *registrations) error {
		all.Clients = slices.DeleteFunc(all.Clients, isIt)
		return nil
	})
}
