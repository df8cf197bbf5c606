package oauth

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/mcpkeep/mcpkeep/states/challenges"
)

// A challenge is what the server's WWW-Authenticate header said.
type challenge struct {
	seen                          bool
	metadataURL                   string
	scopes                        []string
	bearer, dpop                  bool // the schemes that it offers
	insufficientScope, wantsNonce bool
}

func parseChallenge(header http.Header) challenge {
	c := challenge{seen: true}
	parsed, _ := oauthex.ParseWWWAuthenticate(header.Values("WWW-Authenticate")) // a garbled one says nothing
	for _, p := range parsed {
		switch p.Scheme {
		case "bearer":
			c.bearer = true
		case "dpop":
			c.dpop = true
		default:
			continue
		}
		c.metadataURL = cmp.Or(c.metadataURL, p.Params["resource_metadata"])
		c.scopes = union(c.scopes, strings.Fields(p.Params["scope"]))
		c.insufficientScope = c.insufficientScope || p.Params["error"] == "insufficient_scope"
		c.wantsNonce = c.wantsNonce || p.Params["error"] == errUseNonce
	}
	return c
}

func (c *Client) latestChallenge() challenge {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.challenge
}

func (c challenge) event(status int, gaveNonce bool) challenges.Event {
	switch {
	case c.wantsNonce && gaveNonce:
		return challenges.Nonce
	case status == http.StatusUnauthorized:
		return challenges.Unauthorized
	case c.insufficientScope:
		return challenges.NeedsScope
	}
	return challenges.Forbidden
}

// withChallenge adds to a record what a login could learn only from this refusal: a server may refuse
// nothing but a call of one tool.
func (c *Client) withChallenge(r record, asked challenge) (_ record, isNews bool) {
	before := r
	if asked.insufficientScope || c.Server.OAuth.Scope == "" {
		r.WantedScopes = union(r.WantedScopes, asked.scopes)
	}
	const longestURL = 2 << 10
	server, err := url.Parse(c.Server.URL)
	if err == nil && len(asked.metadataURL) <= longestURL && !slices.Contains(usualPlaces(server), asked.metadataURL) {
		r.MetadataURL = cmp.Or(asked.metadataURL, r.MetadataURL)
	}
	return r, r.MetadataURL != before.MetadataURL || len(r.WantedScopes) > len(before.WantedScopes)
}

// leaveChallenge stores it for a login in any process. It needs the store's lock.
func (c *Client) leaveChallenge(ctx context.Context, r record, asked challenge) error {
	r, isNews := c.withChallenge(r, asked)
	if !isNews {
		return nil
	}
	return c.write(ctx, r)
}

// findChallenge asks the server for one, unless a request has drawn one already. If the server then
// refuses nothing, r may have the one that another process drew.
func (c *Client) findChallenge(ctx context.Context, n *network, r record) (challenge, error) {
	known := c.latestChallenge()
	if known.seen && !n.mayBeRebound(known.metadataURL) {
		return known, nil
	}
	fresh, err := c.drawChallenge(ctx, n)
	if fresh.metadataURL == "" && !n.mayBeRebound(r.MetadataURL) {
		fresh.metadataURL = r.MetadataURL
	}
	if !known.seen {
		return fresh, err
	}
	known.metadataURL = fresh.metadataURL
	return known, err
}

// scopes returns the configured scopes, or else the advertised ones, with earlier ones and those of a step-up.
func (c *Client) scopes(d *discovery, earlier ...[]string) []string {
	wanted := strings.Fields(c.Server.OAuth.Scope)
	if len(wanted) == 0 {
		wanted = d.challenge.scopes
	}
	if len(wanted) == 0 {
		wanted = d.resource.ScopesSupported
	}
	if d.challenge.insufficientScope {
		wanted = union(wanted, d.challenge.scopes)
	}
	// Whether a login lasts is settled afresh. Alone, that scope would take the place of the issuer's default.
	return union(slices.DeleteFunc(union(earlier...), func(scope string) bool { return scope == offline }), wanted)
}

// lacks reports whether some of the scopes were not asked for. g may be nil.
func (g *grant) lacks(scopes []string) bool {
	return g != nil && slices.ContainsFunc(scopes, func(scope string) bool { return !slices.Contains(g.Scopes, scope) })
}

func union(lists ...[]string) (all []string) {
	const maxScopes = 200
	for _, scope := range slices.Concat(lists...) {
		if len(all) < maxScopes && !slices.Contains(all, scope) {
			all = append(all, scope)
		}
	}
	return all
}
