package oauth

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"
)

// Prompt shows a person the authorization URL. The public Options.Login documents it.
type Prompt func(ctx context.Context, authURL string) (redirect string, err error)

// Login gets a new grant and stores it. For the flows that need no person, prompt is not used.
func (c *Client) Login(ctx context.Context, prompt Prompt) error {
	if !c.Interactive() {
		_ = c.Prepare(ctx) // renew meets the same error
		return c.renew(ctx, c.current().grant().AccessToken)
	}
	limit := c.Server.OAuth.Timeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("nobody logged in within %s (oauth.timeout)", limit))
	defer cancel()
	issuer, g, err := c.authorize(ctx, prompt)
	if err != nil {
		return errors.Join(context.Cause(ctx), withoutPage(err))
	}
	ctx = context.WithoutCancel(ctx) // the person's work is done, and is not to be thrown away
	return c.locked(ctx, true, func(r record) error {
		r.WantedScopes = nil
		return c.save(ctx, r.with(issuer, g))
	})
}

var pageStart = regexp.MustCompile(`(?i)<(!doctype|html)`)

// withoutPage cuts the error page that the SDK quotes when an endpoint is missing.
func withoutPage(err error) error {
	if at := pageStart.FindStringIndex(err.Error()); at != nil {
		return fmt.Errorf("%sa web page; does this server use OAuth?", err.Error()[:at[0]])
	}
	return err
}

// authorize runs the SDK's authorization code flow. The SDK does not say which issuer or resource it
// used, so those are discovered here too, and checked against it.
func (c *Client) authorize(ctx context.Context, prompt Prompt) (issuer string, g grant, err error) {
	client, asked, a, err := c.findAuthority(ctx)
	if err != nil {
		return "", g, err
	}
	callback, err := listen(ctx, c.Server.OAuth)
	if err != nil {
		return "", g, err
	}
	defer callback.close()
	previous, _ := c.reload(ctx) // a damaged record is set aside when the new one is saved
	cfg := c.registration(callback.uri)
	cfg.Client = client
	cfg.ScopeFilter = func(advertised []string) []string {
		return c.scopes(advertised, asked, previous.Grants[a.Issuer].Scopes, previous.WantedScopes)
	}
	cfg.AuthorizationCodeFetcher = func(ctx context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
		return callback.await(ctx, args.URL, prompt)
	}
	cfg.NewTokenSource = func(_ context.Context, used *oauth2.Config, token *oauth2.Token) (oauth2.TokenSource, error) {
		if used.Endpoint.TokenURL != a.TokenEndpoint {
			return nil, errors.New("the authorization server changed during the login")
		}
		g = grant{Login: rand.Text(), Resource: a.resource.Resource, TokenURL: a.TokenEndpoint, ClientID: used.ClientID, Scopes: used.Scopes}.withToken(token)
		if used.ClientID != c.Server.OAuth.ClientID {
			g.ClientSecret = used.ClientSecret
		}
		if style := used.Endpoint.AuthStyle; style != oauth2.AuthStyleAutoDetect {
			g.BasicAuth = new(style == oauth2.AuthStyleInHeader)
		}
		return oauth2.StaticTokenSource(token), nil
	}
	handler, err := auth.NewAuthorizationCodeHandler(cfg)
	if err != nil {
		return "", g, err
	}
	resource, err := url.Parse(c.Server.URL)
	if err != nil {
		return "", g, err
	}
	refusal := &http.Response{StatusCode: http.StatusUnauthorized, Header: http.Header{"Www-Authenticate": asked.header}, Body: http.NoBody}
	err = handler.Authorize(ctx, &http.Request{URL: resource}, refusal)
	return a.Issuer, g, err
}

// registration prefers a configured client, then a metadata document, then dynamic registration.
func (c *Client) registration(redirectURI string) *auth.AuthorizationCodeHandlerConfig {
	o := c.Server.OAuth
	cfg := &auth.AuthorizationCodeHandlerConfig{RedirectURL: redirectURI, RequestRefreshToken: true, AcceptUnadvertisedIss: true}
	if o.ClientID != "" {
		if cfg.PreregisteredClient = (&oauthex.ClientCredentials{ClientID: o.ClientID}); o.ClientSecret != "" {
			cfg.PreregisteredClient.ClientSecretAuth = &oauthex.ClientSecretAuth{ClientSecret: o.ClientSecret}
		}
		return cfg
	}
	if o.ClientMetadataURL != "" {
		cfg.ClientIDMetadataDocumentConfig = &auth.ClientIDMetadataDocumentConfig{URL: o.ClientMetadataURL}
	}
	cfg.DynamicClientRegistrationConfig = &auth.DynamicClientRegistrationConfig{Metadata: &oauthex.ClientRegistrationMetadata{
		ClientName: o.ClientName, RedirectURIs: []string{redirectURI}, TokenEndpointAuthMethod: "none",
		GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"},
	}}
	return cfg
}
