package oauth

import (
	"context"
	"fmt"
	"net/url"
)

// Logout deletes the stored record, and then asks the issuers to revoke its tokens (RFC 7009). An issuer
// that cannot be made to is a warning in the log, and no error: the tokens are gone from here.
func (c *Client) Logout(ctx context.Context) error {
	deleted := make(chan record, 1)
	err := c.update(ctx, true, func(ctx context.Context, r record) error {
		c.mu.Lock()
		c.firstIssuer = ""
		c.mu.Unlock()
		defer c.change(record{terms: r.terms}, false)
		deleted <- r
		if rest := r.document.without(r); !rest.isEmpty() {
			return c.put(ctx, rest)
		}
		return c.Store.Delete(ctx, c.key)
	})
	if err != nil {
		return err
	}
	c.revokeAll(ctx, <-deleted)
	if c.User == "" {
		return nil
	}
	// A login that was begun before must not undo this.
	return c.changePending(ctx, func([]pendingLogin) ([]pendingLogin, error) { return nil, nil })
}

func (c *Client) revokeAll(ctx context.Context, r record) {
	if len(r.Grants) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, c.Waits.TokenRequest)
	defer cancel()
	n, err := c.newNetwork(ctx)
	if err != nil {
		c.warnNotRevoked(r.Issuer, err)
		return
	}
	bound := c.boundIssuer(r)
	for issuer, g := range r.Grants {
		a := c.accountAt(n, issuer, g)
		if bound != "" && !sameIssuer(issuer, bound) { // the entry's credentials are not for this one
			a.secret, a.signs = g.ClientSecret, false
		}
		c.warnNotRevoked(issuer, a.revoke(ctx))
		if id := g.Identity; id != nil && id.RefreshToken != "" {
			provider := c.providerAccount(n, *id)
			c.warnNotRevoked(provider.issuer, provider.revoke(ctx))
		}
	}
}

func (c *Client) warnNotRevoked(issuer string, err error) {
	if err != nil {
		c.Logger.Warn("the tokens were deleted but not revoked, so a copy would still work",
			"error", c.Secrets.Text(fmt.Sprintf("at %s: %v", issuer, err)))
	}
}

// revoke revokes the refresh token, which should end its access tokens too, or else the access token.
func (a *account) revoke(ctx context.Context) error {
	at, err := a.network.findIssuer(ctx, a.issuer)
	if err != nil || at.RevocationEndpoint == "" {
		return err
	}
	if methods := at.RevocationEndpointAuthMethodsSupported; basicAuth(methods, true) != nil {
		a.grant.BasicAuth = basicAuth(methods, a.grant.BasicAuth == nil || *a.grant.BasicAuth)
	}
	form := url.Values{"token": {a.grant.RefreshToken}, "token_type_hint": {"refresh_token"}}
	if a.grant.RefreshToken == "" {
		form = url.Values{"token": {a.grant.AccessToken}, "token_type_hint": {"access_token"}}
	}
	_, err = a.post(ctx, "a revocation", at.RevocationEndpoint, form)
	return err
}
