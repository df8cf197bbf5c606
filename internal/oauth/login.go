package oauth

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"time"

	"golang.org/x/oauth2"

	"github.com/mcpkeep/mcpkeep/config"
)

// Person is how to reach whoever logs in. Either function may be nil. The public Options documents them.
type Person struct {
	Browse   func(ctx context.Context, authURL string) (redirect string, err error)
	ShowCode func(ctx context.Context, code DeviceCode) error
}

// DeviceCode is the public type of that name.
type DeviceCode struct {
	URL, Code   string
	CompleteURL string
	Expiry      time.Time
}

// CanReach reports whether a login has the function that its flow needs.
func (c *Client) CanReach(p Person) bool {
	if c.Server.OAuth.Flow == config.Device {
		return p.ShowCode != nil
	}
	return p.Browse != nil || p.ShowCode != nil
}

// Login gets a new grant and stores it. The flows that need no person do not use p.
func (c *Client) Login(ctx context.Context, p Person) error {
	if !c.Interactive() {
		_ = c.Prepare(ctx) // renew meets the same error
		return c.renew(ctx, c.current().grant().AccessToken)
	}
	switch {
	case c.CanReach(p):
	case c.Server.OAuth.Flow == config.Device:
		return errors.New("a device login needs Options.DeviceLogin")
	default:
		return errors.New("a login needs Options.Login")
	}
	a, err := c.askPerson(ctx, p)
	if err != nil {
		return err
	}
	a.grant.Login = rand.Text()
	return c.update(ctx, true, func(ctx context.Context, r record) error {
		defer logins.ring(c.key)
		if r.origin == borrowed { // it stays for whoever else uses it
			r = record{terms: r.terms, document: r.document}
		}
		r.WantedScopes = nil
		return c.save(ctx, r.with(a.issuer, a.grant))
	})
}

// askPerson returns an account that has a new token, within the entry's limit on a login.
func (c *Client) askPerson(ctx context.Context, p Person) (*account, error) {
	limit := c.Server.OAuth.Timeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("nobody logged in within %s (oauth.timeout)", limit))
	defer cancel()
	// A damaged record is set aside when the new one is saved. One that cannot be read for now may bind
	// the entry's credentials to an issuer, and then the person's work could not be saved either.
	previous, err := c.reload(ctx)
	if err != nil && !errors.Is(err, errDamaged) {
		return nil, err
	}
	if dir, inFiles := c.Store.(FileStore); inFiles {
		release, err := dir.reserve(c.key+".login", 0)
		if err != nil {
			return nil, unavailable("the login was not begun, since its token could not be stored: %w", err)
		}
		release()
	}
	a, err := c.logInFrom(ctx, p, previous)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return a, err
}

func (c *Client) logInFrom(ctx context.Context, p Person, previous record) (*account, error) {
	d, err := c.discover(ctx, previous)
	if err != nil {
		return nil, err
	}
	scopes := c.scopes(d, previous.Grants[d.issuer.name].Scopes, previous.WantedScopes)
	if c.Server.OAuth.Flow == config.Enterprise {
		return c.logInThroughProvider(ctx, p, d, scopes)
	}
	a, err := c.newAccount(d, d.issuer.lasting(scopes))
	if err != nil {
		return nil, err
	}
	token, err := a.meet(ctx, p, d.issuer)
	if err != nil {
		return nil, err
	}
	a.grant = a.grant.withToken(token)
	return a, nil
}

// meet has the person log in at the account's issuer, by whichever flow can reach them.
func (a *account) meet(ctx context.Context, p Person, at *issuer) (*oauth2.Token, error) {
	if p.Browse == nil || a.client.Server.OAuth.Flow == config.Device {
		return a.deviceFlow(ctx, p, at)
	}
	return a.browserFlow(ctx, p, at)
}

// loginParams are what both flows say at the start of a login.
func (a *account) loginParams() url.Values {
	params, _ := url.ParseQuery(a.client.Server.OAuth.AuthorizeParams) // the config has checked it
	if a.scope() != "" {
		params.Set("scope", a.scope())
	}
	if a.resource != "" {
		params.Set("resource", a.resource)
	}
	return params
}
