package oauth

import (
	"cmp"
	"context"
	"net/url"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

const jwtBearerGrant = "urn:ietf:params:oauth:grant-type:jwt-bearer"

// renew replaces the stale token, unless another caller or process already has.
func (c *Client) renew(ctx context.Context, stale string) error {
	return c.startRenewal(stale).wait(ctx)
}

// startRenewal returns the renewal under way, which all who need one share.
func (c *Client) startRenewal(stale string) *job {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.renewal != nil {
		return c.renewal
	}
	c.renewal = c.start(func(ctx context.Context) error {
		err := c.locked(ctx, !c.Interactive(), func(r record) error { return c.replace(ctx, r, stale) })
		c.mu.Lock()
		defer c.mu.Unlock()
		c.renewal = nil
		if err != nil {
			c.retryAt = time.Now().Add(c.Waits.RefreshRetry)
		}
		return err
	})
	return c.renewal
}

// replace gets and stores a new token. It needs the store's lock.
func (c *Client) replace(ctx context.Context, r record, stale string) error {
	old := r.grant()
	if old.AccessToken != stale && old.alive() {
		return nil
	}
	if c.Interactive() && old.AccessToken == "" {
		_ = c.leaveChallenge(ctx, r, c.latestChallenge()) // a login in this process has it from memory
		return loginNeeded("not logged in")
	}
	renew := c.machineGrant
	switch {
	case c.consents():
		renew = c.refresh
	case c.Interactive():
		renew = c.renewThroughProvider
	}
	renewed, err := renew(ctx, r)
	if err != nil {
		return err
	}
	c.keep(ctx, r.with(renewed.issuer, renewed.grant))
	return nil
}

// keep saves a record whose tokens work whether or not the store takes it.
func (c *Client) keep(ctx context.Context, r record) {
	if err := c.save(ctx, r); err != nil {
		c.Logger.Error("a new token could not be stored, and lives only in this process",
			"error", c.Secrets.Text(err.Error()))
	}
}

func (c *Client) refresh(ctx context.Context, r record) (*account, error) {
	if r.grant().RefreshToken == "" {
		return nil, loginNeeded("the token has expired or was refused, and there is no refresh token")
	}
	if named := c.Server.OAuth.Issuer; named != "" && !sameIssuer(named, r.Issuer) {
		return nil, loginNeeded("the login was made at %s, but oauth.issuer is now %s", r.Issuer, named)
	}
	n, err := c.newNetwork(ctx)
	if err != nil {
		return nil, err
	}
	a := c.accountAt(n, r.Issuer, r.grant())
	return a, c.spend(ctx, r, func() error { return a.obtain(ctx, a.refreshForm()) })
}

// spend makes a request that may use up a refresh token, unless its answer could not be stored.
func (c *Client) spend(ctx context.Context, r record, request func() error) error {
	release, err := c.reserve(ctx, r)
	if err != nil {
		c.Logger.Error("the token store takes no writes", "error", c.Secrets.Text(err.Error()))
		return err
	}
	defer release()
	return request()
}

// machineGrant gets a token by one of the flows that need no person.
func (c *Client) machineGrant(ctx context.Context, r record) (*account, error) {
	d, err := c.discover(ctx, r)
	if err != nil {
		return nil, err
	}
	a, err := c.newAccount(d, c.scopes(d, r.grant().Scopes))
	if err != nil {
		return nil, err
	}
	form, err := c.machineForm(ctx, d, a, r.terms.assertion)
	if err == nil {
		form.Set("scope", a.scope())
		err = a.obtain(ctx, form)
	}
	if err == nil {
		return a, nil
	}
	failure := fault.From(err, fault.Request, fault.TokenUnavailable)
	if failure.Cause == fault.LoginNeeded {
		failure.Cause = fault.Unauthorized // no login would help
	}
	return nil, failure
}

// machineForm takes the assertion that the token will be stored for, which is empty if it could not be read.
func (c *Client) machineForm(ctx context.Context, d *discovery, a *account, assertion string) (url.Values, error) {
	o := c.Server.OAuth
	if o.Flow == config.ClientCredentials {
		return url.Values{"grant_type": {"client_credentials"}}, nil
	}
	if assertion == "" {
		_, err := readAssertion(o.AssertionFile)
		return nil, cmp.Or(err, error(unavailable("%s was empty, or was being replaced", o.AssertionFile)))
	}
	if o.Flow == config.JWTBearer {
		return url.Values{"grant_type": {jwtBearerGrant}, "assertion": {assertion}}, nil
	}
	_, provider, err := c.findProvider(ctx, d.network)
	if err != nil {
		return nil, err
	}
	provider.grant.AccessToken = assertion
	return provider.vouch(ctx, a)
}
