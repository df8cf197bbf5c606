package oauth

import (
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/oauth2"
)

// Enterprise-managed authorization has three steps. The person logs in at the company's identity
// provider, for an ID token. The provider exchanges that (RFC 8693) for an ID-JAG, a short-lived
// assertion that this person may use this server. The server's issuer takes that as a JWT bearer grant.
const (
	exchangeGrant = "urn:ietf:params:oauth:grant-type:token-exchange"
	idTokenType   = "urn:ietf:params:oauth:token-type:id_token"
	idJAGType     = "urn:ietf:params:oauth:token-type:id-jag"
	idJAGProfile  = "urn:ietf:params:oauth:grant-profile:id-jag"
)

// providerAccount returns the account behind a grant from the identity provider. It never has the
// secret or the key that are meant for the server's issuer.
func (c *Client) providerAccount(n *network, g grant) *account {
	o := c.Server.OAuth
	return &account{client: c, network: n, issuer: o.IDPIssuer, grant: g, secret: o.IDPClientSecret}
}

func (c *Client) findProvider(ctx context.Context, n *network) (*issuer, *account, error) {
	o := c.Server.OAuth
	at, err := n.findIssuer(ctx, o.IDPIssuer)
	if err != nil {
		return nil, nil, err
	}
	if at.guessed {
		return nil, nil, refusal("the identity provider %s (oauth.idp_issuer) publishes no metadata", o.IDPIssuer)
	}
	return at, c.providerAccount(n, grant{
		TokenURL: at.TokenEndpoint, ClientID: o.IDPClientID, Scopes: at.lasting([]string{"openid"}),
		BasicAuth: basicAuth(at.TokenEndpointAuthMethodsSupported, true),
	}), nil
}

// providerFor returns where the person logs in, to use the discovered server.
func (c *Client) providerFor(ctx context.Context, d *discovery) (*issuer, *account, error) {
	// Many issuers that take an ID-JAG list no profiles at all.
	if profiles := d.issuer.GrantProfiles; len(profiles) > 0 && !slices.Contains(profiles, idJAGProfile) {
		return nil, nil, refusal("the issuer %s does not offer enterprise-managed authorization", d.issuer.name)
	}
	return c.findProvider(ctx, d.network)
}

// renewThroughProvider gets a new token from the stored login at the provider. It needs the store's lock.
func (c *Client) renewThroughProvider(ctx context.Context, r record) (*account, error) {
	old := r.grant()
	if old.Identity == nil {
		return nil, loginNeeded("not logged in")
	}
	d, err := c.discover(ctx, r)
	if err != nil {
		return nil, err
	}
	provider := c.providerAccount(d.network, *old.Identity)
	redeem := func() (*account, error) {
		a, err := c.redeem(ctx, d, provider, c.scopes(d, old.Scopes))
		if err == nil {
			a.grant.Login = old.Login
		}
		return a, err
	}
	if !provider.grant.dueForRenewal() {
		a, err := redeem()
		// A provider may end an ID token before the time that is written in it.
		worthRefreshing := isFinal(err) && provider.grant.RefreshToken != ""
		if !worthRefreshing {
			return a, err
		}
	}
	err = c.spend(ctx, r, func() error { return provider.refreshIdentity(ctx) })
	if err == nil || provider.grant.RefreshToken != old.Identity.RefreshToken {
		old.Identity = new(provider.grant)
		c.keep(ctx, r.with(r.Issuer, old)) // the old refresh token is spent, whatever comes next
	}
	if err != nil {
		return nil, err
	}
	return redeem()
}

func (a *account) refreshIdentity(ctx context.Context) error {
	if a.grant.RefreshToken == "" {
		return loginNeeded("the login at %s has expired, and there is no refresh token", a.issuer)
	}
	token, err := a.requestToken(ctx, a.refreshForm())
	if err != nil {
		return err
	}
	return a.adoptIdentity(token)
}

// adoptIdentity keeps a reply's ID token in place of its access token. It is not verified: it came
// straight from the provider, and goes nowhere but back there.
func (a *account) adoptIdentity(token *oauth2.Token) error {
	if token.RefreshToken != "" {
		a.grant.RefreshToken = token.RefreshToken
	}
	idToken, _ := token.Extra("id_token").(string)
	if idToken == "" {
		return loginNeeded("the identity provider %s gave no ID token", a.issuer)
	}
	var claims jwt.RegisteredClaims
	expiry := token.Expiry
	if _, _, err := jwt.NewParser().ParseUnverified(idToken, &claims); err == nil && claims.ExpiresAt != nil {
		expiry = claims.ExpiresAt.In(time.UTC)
	}
	a.grant.AccessToken = idToken
	a.grant = a.grant.expiring(expiry)
	return nil
}

// redeem makes the last two steps, with a provider that holds an ID token.
func (c *Client) redeem(ctx context.Context, d *discovery, provider *account, scopes []string) (*account, error) {
	a, err := c.newAccount(d, scopes)
	if err != nil {
		return nil, err
	}
	form, err := provider.vouch(ctx, a)
	if err != nil {
		return nil, err
	}
	a.grant.Identity = &provider.grant
	return a, a.obtain(ctx, form)
}

// vouch exchanges the provider's ID token for an ID-JAG, and returns the form in which to give that
// to the issuer of the other account.
func (a *account) vouch(ctx context.Context, other *account) (url.Values, error) {
	token, err := a.requestToken(ctx, url.Values{
		"grant_type": {exchangeGrant}, "requested_token_type": {idJAGType},
		"subject_token": {a.grant.AccessToken}, "subject_token_type": {idTokenType},
		"audience": {other.issuer}, "resource": {other.resource}, "scope": {other.scope()},
	})
	if err != nil {
		return nil, err
	}
	// Anything else could be a token for the provider itself, which the server's issuer must not see.
	if issued, _ := token.Extra("issued_token_type").(string); issued != idJAGType {
		return nil, refusal("the identity provider %s was asked for an ID-JAG, and issued %q", a.issuer, issued)
	}
	return url.Values{"grant_type": {jwtBearerGrant}, "assertion": {token.AccessToken}, "scope": {other.scope()}}, nil
}
