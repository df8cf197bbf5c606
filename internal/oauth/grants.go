package oauth

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/homedir"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
)

const maxKeyBytes = 1 << 20

func (g grant) withToken(token *oauth2.Token) grant {
	g.AccessToken, g.RefreshToken = token.AccessToken, cmp.Or(token.RefreshToken, g.RefreshToken)
	if g.Expiry, g.RenewAt = token.Expiry, token.Expiry; !g.Expiry.IsZero() {
		const earliest, share = 30 * time.Second, 10
		g.RenewAt = g.Expiry.Add(-min(earliest, time.Until(g.Expiry)/share))
	}
	return g
}

func (g grant) authStyle() oauth2.AuthStyle {
	switch {
	case g.BasicAuth == nil:
		return oauth2.AuthStyleAutoDetect
	case *g.BasicAuth:
		return oauth2.AuthStyleInHeader
	}
	return oauth2.AuthStyleInParams
}

// exchange posts to the token endpoint. x/oauth2's own refresh cannot send the resource that
// RFC 8707 requires, but its client credentials request takes any grant type.
func (c *Client) exchange(ctx context.Context, client *http.Client, g grant, scopes []string, form url.Values) (grant, error) {
	form.Set("resource", g.Resource)
	request := clientcredentials.Config{
		ClientID: g.ClientID, ClientSecret: g.ClientSecret, TokenURL: g.TokenURL, Scopes: scopes, EndpointParams: form, AuthStyle: g.authStyle(),
	}
	if o := c.Server.OAuth; g.ClientID == o.ClientID && o.PrivateKeyFile == "" {
		request.ClientSecret = o.ClientSecret
	}
	if request.ClientSecret == "" {
		request.AuthStyle = oauth2.AuthStyleInParams
	}
	token, err := request.Token(context.WithValue(ctx, oauth2.HTTPClient, withoutRedirects(client)))
	if err != nil {
		return g, tokenFailure(err)
	}
	return g.withToken(token), nil
}

// tokenFailure tells a refusal, which needs a person, from an outage, which passes.
func tokenFailure(err error) *fault.Error {
	refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return fault.New(fault.Request, fault.TokenUnavailable, "the token endpoint: %s", httpnet.NetworkFailure(err).Error())
	}
	status := refusal.Response.StatusCode
	passing := refusal.ErrorCode == "temporarily_unavailable" || refusal.ErrorCode == "server_error" ||
		status >= http.StatusInternalServerError || status == http.StatusTooManyRequests
	if !passing && (refusal.ErrorCode != "" || status == http.StatusBadRequest || status == http.StatusUnauthorized) {
		return fault.New(fault.AuthFailed, fault.LoginNeeded, "the authorization server refused a token (HTTP %d %s)", status, refusal.ErrorCode)
	}
	failure := fault.New(fault.Request, fault.TokenUnavailable, "the token endpoint answered HTTP %d", status)
	failure.RetryAfter = httpnet.RetryAfter(refusal.Response.Header)
	return failure
}

func (c *Client) refresh(ctx context.Context, g grant) (grant, error) {
	client, err := c.httpClient(ctx)
	if err != nil {
		return g, err
	}
	return c.exchange(ctx, client, g, nil, url.Values{"grant_type": {"refresh_token"}, "refresh_token": {g.RefreshToken}})
}

// machineGrant gets a token by one of the flows that need no person.
func (c *Client) machineGrant(ctx context.Context, earlier []string) (issuer string, g grant, err error) {
	client, asked, a, err := c.findAuthority(ctx)
	if err != nil {
		return "", g, err
	}
	advertised := asked.scopes
	if len(advertised) == 0 {
		advertised = a.resource.ScopesSupported
	}
	g = grant{Resource: a.resource.Resource, TokenURL: a.TokenEndpoint, ClientID: c.Server.OAuth.ClientID, Scopes: c.scopes(advertised, asked, earlier)}
	if methods := a.TokenEndpointAuthMethodsSupported; len(methods) > 0 {
		g.BasicAuth = new(slices.Contains(methods, "client_secret_basic"))
	}
	form, err := c.assertions(a.Issuer)
	if err != nil {
		return "", g, fault.New(fault.Fatal, fault.CertUnusable, "oauth: %w", err)
	}
	if g, err = c.exchange(ctx, client, g, g.Scopes, form); err != nil {
		if failure := fault.From(err, fault.Request, fault.TokenUnavailable); failure.Cause == fault.LoginNeeded {
			failure.Cause = fault.Unauthorized // no login would help
		}
	}
	return a.Issuer, g, err
}

// assertions returns the JWTs of RFC 7523: a workload's own as the grant, and ours as the client's credential.
func (c *Client) assertions(issuer string) (url.Values, error) {
	o, form := c.Server.OAuth, url.Values{}
	if o.Flow == config.JWTBearer {
		assertion, err := textfile.ReadFile(homedir.Expand(o.AssertionFile), maxKeyBytes)
		if err != nil {
			return nil, err
		}
		form.Set("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer")
		form.Set("assertion", strings.TrimSpace(string(assertion)))
	}
	if o.PrivateKeyFile != "" {
		signed, err := signAssertion(o.PrivateKeyFile, o.ClientID, issuer)
		if err != nil {
			return nil, err
		}
		form.Set("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer")
		form.Set("client_assertion", signed)
	}
	return form, nil
}

func signAssertion(keyFile, clientID, issuer string) (string, error) {
	pem, err := textfile.ReadFile(homedir.Expand(keyFile), maxKeyBytes)
	if err != nil {
		return "", err
	}
	const lifetime = 5 * time.Minute
	now := time.Now()
	claims := jwt.MapClaims{"iss": clientID, "sub": clientID, "aud": issuer, "jti": rand.Text(), "iat": now.Unix(), "exp": now.Add(lifetime).Unix()}
	if key, err := jwt.ParseECPrivateKeyFromPEM(pem); err == nil {
		methods := map[int]jwt.SigningMethod{256: jwt.SigningMethodES256, 384: jwt.SigningMethodES384, 521: jwt.SigningMethodES512}
		if method := methods[key.Params().BitSize]; method != nil {
			return jwt.NewWithClaims(method, claims).SignedString(key)
		}
	}
	if key, err := jwt.ParseRSAPrivateKeyFromPEM(pem); err == nil {
		return jwt.NewWithClaims(jwt.SigningMethodRS256, claims).SignedString(key)
	}
	if key, err := jwt.ParseEdPrivateKeyFromPEM(pem); err == nil {
		return jwt.NewWithClaims(jwt.SigningMethodEdDSA, claims).SignedString(key)
	}
	return "", errors.New(keyFile + " is not an RSA, ECDSA or Ed25519 private key in PEM, without a password")
}
