package oauth

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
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

// findChallenge asks the server for one, unless a request has drawn one already.
func (c *Client) findChallenge(ctx context.Context, n *network) (challenge, error) {
	known := c.latestChallenge()
	// The server's name may have been public when it answered, and have been pointed inwards since.
	mayBeRebound := n.inside && known.metadataURL != "" && !n.isServer(known.metadataURL)
	if known.seen && !mayBeRebound {
		return known, nil
	}
	const ping = `{"jsonrpc":"2.0","id":0,"method":"ping"}`
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.Server.URL, strings.NewReader(ping))
	if err != nil {
		return challenge{}, err
	}
	for name, value := range c.Server.Headers {
		req.Header.Set(name, value)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json, text/event-stream")
	resp, err := n.serverClient().Do(req)
	if err != nil {
		return challenge{}, httpnet.NetworkFailure(err)
	}
	defer resp.Body.Close()
	fresh := parseChallenge(resp.Header)
	if !known.seen {
		return fresh, nil
	}
	known.metadataURL = fresh.metadataURL
	return known, nil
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
	return union(append(earlier, wanted)...)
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
