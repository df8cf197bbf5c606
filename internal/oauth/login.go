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
	return c.update(ctx, true, func(ctx context.Context, r record) error { return c.keepLogin(ctx, r, a) })
}

// keepLogin stores an account's new grant. It needs the store's lock.
func (c *Client) keepLogin(ctx context.Context, r record, a *account) error {
	defer logins.notify(c.key)
	if r.origin == borrowed { // it stays for whoever else uses it
		r = record{terms: r.terms, document: r.document}
	}
	a.grant.Login, r.WantedScopes = rand.Text(), nil
	if g := a.grant; c.consents() && g.RefreshToken == "" && !g.Expiry.IsZero() {
		c.Logger.Warn("the issuer gave no refresh token, so the login ends with its first token; "+
			"it may want more in oauth.scope or oauth.authorize_params", "in", time.Until(g.Expiry).Round(time.Second))
	}
	return c.save(ctx, r.with(a.issuer, a.grant))
}

// askPerson returns an account that has a new token, within the entry's limit on a login.
func (c *Client) askPerson(ctx context.Context, p Person) (_ *account, err error) {
	o := c.Server.OAuth
	tooLate := fmt.Errorf("nobody logged in within %s (oauth.timeout)", o.Timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, o.Timeout, tooLate)
	defer cancel()
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()
	l, err := c.planLogin(ctx)
	if err != nil {
		return nil, err
	}
	redirectIsFixed := o.RedirectURI != "" || o.RedirectPort != 0 || p.Browse == nil || o.Flow == config.Device
	l.account.sharesClient = c.User != "" && redirectIsFixed
	token, err := l.account.logIn(ctx, p, l.at)
	if err != nil {
		return nil, err
	}
	return c.conclude(ctx, l, token)
}

// A login is where a person is about to log in.
type login struct {
	at      *issuer // the server's, or the identity provider
	account *account
	// The Enterprise flow goes on to the server's issuer with these.
	discovery *discovery
	scopes    []string
}

func (c *Client) planLogin(ctx context.Context) (*login, error) {
	if dir, inFiles := c.Store.(FileStore); inFiles {
		release, err := dir.reserve(c.key+".login", 0)
		if err != nil {
			return nil, unavailable("the login was not begun, since its token could not be stored: %w", err)
		}
		release()
	}
	d, previous, err := c.discoverForLogin(ctx)
	if err != nil {
		return nil, err
	}
	l := &login{at: d.issuer, discovery: d}
	l.scopes = c.scopes(d, previous.Grants[d.issuer.name].Scopes, previous.WantedScopes)
	if c.Server.OAuth.Flow == config.Enterprise {
		l.at, l.account, err = c.providerFor(ctx, d)
	} else {
		l.account, err = c.newAccount(d, d.issuer.lasting(l.scopes))
	}
	return l, err
}

func (c *Client) discoverForLogin(ctx context.Context) (*discovery, record, error) {
	// A damaged record is set aside when the new one is saved. One that cannot be read for now may bind
	// the entry's credentials to an issuer, and then the person's work could not be saved either.
	previous, err := c.reload(ctx)
	if err != nil && !errors.Is(err, errDamaged) {
		return nil, previous, err
	}
	if previous.origin == borrowed { // its scopes may be another entry's
		previous.Grants = nil
	}
	if err := c.recallFirstIssuer(ctx); err != nil {
		return nil, previous, err
	}
	d, err := c.discover(ctx, previous)
	if err != nil {
		return nil, previous, err
	}
	return d, previous, c.shareFirstIssuer(ctx, d.issuer.name)
}

// conclude returns the account that has the server's token, given the token of the person's login.
func (c *Client) conclude(ctx context.Context, l *login, token *oauth2.Token) (*account, error) {
	if c.Server.OAuth.Flow != config.Enterprise {
		l.account.grant = l.account.grant.withToken(token)
		return l.account, nil
	}
	if err := l.account.adoptIdentity(token); err != nil {
		return nil, err
	}
	return c.redeem(ctx, l.discovery, l.account, l.scopes)
}

// logIn has the person log in at the account's issuer, by whichever flow can reach them.
func (a *account) logIn(ctx context.Context, p Person, at *issuer) (*oauth2.Token, error) {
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
