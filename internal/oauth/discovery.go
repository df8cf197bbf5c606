package oauth

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
)

// A challenge is what the server's WWW-Authenticate header said.
type challenge struct {
	seen              bool
	header            []string
	metadataURL       string
	scopes            []string
	insufficientScope bool
}

func parseChallenge(header http.Header) challenge {
	c := challenge{seen: true}
	parsed, err := oauthex.ParseWWWAuthenticate(header.Values("WWW-Authenticate"))
	if err != nil {
		return c
	}
	c.header = header.Values("WWW-Authenticate")
	for _, p := range parsed {
		if p.Scheme == "bearer" {
			c.metadataURL, c.scopes = p.Params["resource_metadata"], strings.Fields(p.Params["scope"])
			c.insufficientScope = p.Params["error"] == "insufficient_scope"
		}
	}
	return c
}

// httpClient is for the authorization server, which gets none of the entry's headers. The SDK keeps
// a server's metadata from steering it to private addresses; that guard is lifted only for a server
// that is itself on one.
func (c *Client) httpClient(ctx context.Context) (*http.Client, error) {
	t := c.Server.TLS
	tlsConfig, _, err := httpnet.LoadTLS(t.Insecure, t.CAFile, t.CertFile, t.KeyFile)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig, DisableKeepAlives: true}
	if u, err := url.Parse(c.Server.URL); err == nil {
		addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
		if slices.ContainsFunc(addresses, func(a netip.Addr) bool { return a.Unmap().IsPrivate() }) {
			transport.DialContext = (&net.Dialer{}).DialContext
		}
	}
	return &http.Client{Transport: transport, Timeout: c.Waits.TokenRequest}, nil
}

func withoutRedirects(client *http.Client) *http.Client {
	strict := *client
	strict.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &strict
}

// latestChallenge asks the server for one if no request has drawn one yet.
func (c *Client) latestChallenge(ctx context.Context, client *http.Client) (challenge, error) {
	c.mu.Lock()
	known := c.challenge
	c.mu.Unlock()
	if known.seen {
		return known, nil
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.Server.URL, strings.NewReader(`{"jsonrpc":"2.0","id":0,"method":"ping"}`))
	if err != nil {
		return known, err
	}
	for name, value := range c.Server.Headers {
		req.Header.Set(name, value)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json, text/event-stream")
	resp, err := withoutRedirects(client).Do(req)
	if err != nil {
		return known, httpnet.NetworkFailure(err)
	}
	defer resp.Body.Close()
	return parseChallenge(resp.Header), nil
}

// An authority is the authorization server of a resource.
type authority struct {
	*oauthex.AuthServerMeta
	resource *oauthex.ProtectedResourceMetadata
}

// findAuthority is how every flow begins.
func (c *Client) findAuthority(ctx context.Context) (client *http.Client, asked challenge, a authority, err error) {
	if client, err = c.httpClient(ctx); err != nil {
		return nil, asked, a, err
	}
	if asked, err = c.latestChallenge(ctx, client); err == nil {
		a, err = c.discover(ctx, client, asked)
	}
	return client, asked, a, err
}

func (c *Client) discover(ctx context.Context, client *http.Client, asked challenge) (authority, error) {
	server, err := url.Parse(c.Server.URL)
	if err != nil {
		return authority{}, err
	}
	const wellKnown = "/.well-known/oauth-protected-resource"
	origin := server.Scheme + "://" + server.Host
	// Servers from before 2025-06-18 have no such metadata, and are their own authority.
	a := authority{resource: &oauthex.ProtectedResourceMetadata{Resource: c.Server.URL, AuthorizationServers: []string{origin}}}
	for _, place := range [][2]string{
		{asked.metadataURL, c.Server.URL}, {origin + wellKnown + server.EscapedPath(), c.Server.URL}, {origin + wellKnown, origin},
	} {
		if place[0] == "" {
			continue
		}
		if found, err := oauthex.GetProtectedResourceMetadata(ctx, place[0], place[1], client); err == nil && found != nil && len(found.AuthorizationServers) > 0 {
			a.resource = found
			break
		}
	}
	issuer := a.resource.AuthorizationServers[0]
	if a.AuthServerMeta, err = auth.GetAuthServerMetadata(ctx, issuer, client); err != nil {
		return a, fault.New(fault.Request, fault.TokenUnavailable, "reading the metadata of authorization server %s: %w", issuer, err)
	}
	if a.AuthServerMeta == nil {
		a.AuthServerMeta = &oauthex.AuthServerMeta{Issuer: issuer, TokenEndpoint: issuer + "/token"}
	}
	return a, nil
}

// scopes returns the configured scopes, or else the advertised ones, together with those of a step-up.
func (c *Client) scopes(advertised []string, asked challenge, earlier ...[]string) []string {
	if configured := strings.Fields(c.Server.OAuth.Scope); len(configured) > 0 {
		advertised = configured
	}
	if asked.insufficientScope {
		advertised = union(advertised, asked.scopes)
	}
	return union(append(earlier, advertised)...)
}
