package oauth

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
)

// A discovery is what a server and its issuer say about getting a token.
type discovery struct {
	network   *network
	challenge challenge
	resource  oauthex.ProtectedResourceMetadata
	issuer    *issuer
}

// discover is how every flow begins. r is the stored record, which says where earlier tokens came from.
func (c *Client) discover(ctx context.Context, r record) (*discovery, error) {
	n, err := c.newNetwork(ctx)
	if err != nil {
		return nil, err
	}
	d := &discovery{network: n}
	d.challenge, err = c.findChallenge(ctx, n, r)
	if err != nil {
		return nil, err
	}
	bound := c.boundIssuer(r)
	err = c.findResource(ctx, d)
	switch {
	case err == nil:
		d.issuer, err = c.listedIssuer(ctx, d, bound)
	case !errors.Is(err, errForeignResource):
		d.resource = oauthex.ProtectedResourceMetadata{Resource: c.Server.URL}
		d.issuer, err = c.unlistedIssuer(ctx, n, bound, err)
	}
	return d, err
}

var errForeignResource = errors.New("its tokens may be meant for another server")

// findResource reads the server's own metadata (RFC 9728). The error is errNoDocument if nothing
// suggests that it has any.
func (c *Client) findResource(ctx context.Context, d *discovery) error {
	server := d.network.server
	var foreign, trouble error
	for _, place := range union([]string{d.challenge.metadataURL}, usualPlaces(server)) {
		if place == "" {
			continue
		}
		var found oauthex.ProtectedResourceMetadata
		err := d.network.getJSON(ctx, place, &found)
		if err == nil && len(found.AuthorizationServers) == 0 {
			err = errNoDocument
		}
		switch {
		case errors.Is(err, errNoDocument) && place == d.challenge.metadataURL:
			trouble = unavailable("the server points to OAuth metadata at %s, but no issuer is named there", place)
		case errors.Is(err, errNoDocument):
		case err != nil:
			trouble = cmp.Or(trouble, err)
		case c.acceptsResource(server, found.Resource):
			d.resource = found
			return nil
		case foreign == nil:
			foreign = refusal("the server is at %s, but its OAuth metadata is for %q, so %w; if that is right, "+
				"set oauth.resource to it", originOf(server)+server.EscapedPath(), found.Resource, errForeignResource)
		}
	}
	return cmp.Or(foreign, trouble, errNoDocument)
}

func usualPlaces(server *url.URL) []string {
	root, path := originOf(server)+"/.well-known/oauth-protected-resource", server.EscapedPath()
	return []string{root + path, root + strings.TrimSuffix(path, "/"), root}
}

// acceptsResource reports whether a token for the resource may go to the server: it has the same
// origin and a path that the server's lies within, or the entry names it.
func (c *Client) acceptsResource(server *url.URL, resource string) bool {
	if resource != noResource && resource != "" && resource == c.Server.OAuth.Resource {
		return true
	}
	named, err := url.Parse(resource)
	if err != nil || !httpnet.SameOrigin(server, named) {
		return false
	}
	folder := func(u *url.URL) string { return strings.TrimSuffix(u.EscapedPath(), "/") + "/" }
	sameQuery := named.RawQuery == "" || named.RawQuery == server.RawQuery
	return sameQuery && strings.HasPrefix(folder(server), folder(named))
}

// boundIssuer returns the only issuer that may see the entry's credentials, or "" if any may. Unless
// the entry names one, it is the first that was given them.
func (c *Client) boundIssuer(r record) string {
	if named := c.Server.OAuth.Issuer; named != "" || !c.hasCredentials() {
		return named
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(r.Issuer, c.firstIssuer)
}

func (c *Client) hasCredentials() bool {
	o := c.Server.OAuth
	// A client id that is a metadata document's address is public, and the same at every issuer.
	registered := o.ClientID != "" && !strings.HasPrefix(o.ClientID, "https://")
	return registered || o.ClientSecret != "" || o.PrivateKeyFile != "" || o.Flow == config.JWTBearer
}

// listedIssuer picks one of the issuers that the server's metadata lists.
func (c *Client) listedIssuer(ctx context.Context, d *discovery, bound string) (*issuer, error) {
	listed := d.resource.AuthorizationServers
	stillListed := slices.ContainsFunc(listed, func(address string) bool {
		// The entry may name one tenant of a service, where the server names the address for all of them.
		isTenant := c.Server.OAuth.Issuer != "" && sameHost(address, bound)
		return sameIssuer(address, bound) || isTenant
	})
	if bound != "" && !stillListed {
		return nil, issuerChanged(bound, listed[0])
	}
	return d.network.findIssuer(ctx, cmp.Or(bound, listed[0]))
}

// unlistedIssuer is for a server whose metadata could not be read, for that reason. One from before
// protocol 2025-06-18 has none, and is its own issuer.
func (c *Client) unlistedIssuer(ctx context.Context, n *network, bound string, reason error) (*issuer, error) {
	if named := c.Server.OAuth.Issuer; named != "" {
		return n.findIssuer(ctx, named)
	}
	own, hasNone := originOf(n.server), errors.Is(reason, errNoDocument)
	if bound != "" && !sameIssuer(bound, own) {
		if hasNone {
			return nil, issuerChanged(bound, own)
		}
		return nil, reason
	}
	found, err := n.findIssuer(ctx, own)
	switch {
	case !hasNone && (err != nil || found.guessed):
		return nil, reason
	case err == nil && found.guessed && c.Optional:
		return nil, fault.New(fault.Fatal, fault.InvalidConfig,
			"the server publishes no OAuth metadata; if it does use OAuth, give the entry `auth: oauth`")
	}
	return found, err
}

func issuerChanged(bound, named string) error {
	return refusal("the entry's credentials belong to the issuer %s, but the server now names %s, so they were "+
		"not sent; if the new one is right, give the entry a client from there and set oauth.issuer", bound, named)
}

// wantsDPoP reports whether to bind tokens to a key. That an issuer can is no reason: most servers
// take only bearer tokens, and would refuse a bound one.
func (c *Client) wantsDPoP(d *discovery) bool {
	onlyScheme := d.challenge.dpop && !d.challenge.bearer
	return c.Server.OAuth.DPoP || d.resource.DPOPBoundAccessTokensRequired || onlyScheme
}

func originOf(u *url.URL) string { return u.Scheme + "://" + u.Host }

func sameHost(a, b string) bool {
	from, fromErr := url.Parse(a)
	to, toErr := url.Parse(b)
	return fromErr == nil && toErr == nil && httpnet.SameOrigin(from, to)
}
