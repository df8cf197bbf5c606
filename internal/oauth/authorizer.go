package oauth

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

// Authorize implements wire.Authorizer.
func (c *Client) Authorize(req *http.Request) (string, error) {
	g, err := c.usableGrant(req.Context())
	if g == nil {
		return "", err
	}
	if !g.Bound {
		req.Header.Set("Authorization", "Bearer "+g.AccessToken)
		return g.AccessToken, nil
	}
	nonce := ""
	if latest := c.serverNonce.Load(); latest != nil {
		nonce = *latest
	}
	if err := g.Key.prove(req, g.AccessToken, nonce); err != nil {
		return "", err
	}
	req.Header.Set("Authorization", "DPoP "+g.AccessToken)
	return g.AccessToken, nil
}

// usableGrant returns nil if there is no token to send.
func (c *Client) usableGrant(ctx context.Context) (*grant, error) {
	if c.held.Load() != nil {
		c.recheck(ctx)
	}
	g := c.held.Load()
	if g == nil || !g.dueForRenewal() {
		return g, nil
	}
	if g.alive() { // no call waits for a token that it does not need yet
		c.renewEarly(g.AccessToken)
		return g, nil
	}
	if err := c.renew(ctx, g.AccessToken); err != nil {
		return nil, err
	}
	return c.held.Load(), nil
}

func (c *Client) renewEarly(stale string) {
	c.mu.Lock()
	failedLately := time.Now().Before(c.retryAt)
	c.mu.Unlock()
	if !failedLately {
		c.startRenewal(stale)
	}
}

// Answered implements wire.Authorizer.
func (c *Client) Answered(ctx context.Context, token string, resp *http.Response, retries int) (bool, error) {
	g := c.held.Load()
	bound := g != nil && g.Bound
	gaveNonce := bound && c.noteNonce(resp.Header)
	if resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden {
		return false, nil
	}
	asked := parseChallenge(resp.Header)
	if asked.wantsNonce && gaveNonce {
		return true, nil
	}
	if resp.StatusCode == http.StatusForbidden && !asked.insufficientScope {
		return false, nil
	}
	c.mu.Lock()
	c.challenge = asked
	c.mu.Unlock()

	// A token is renewed once for a request. With DPoP, one retry may have gone on a nonce.
	renewedAlready := retries > 1 || (retries == 1 && !bound)
	var again bool
	var err error
	switch {
	case !c.InUse():
		again, err = c.findLogin(ctx, asked)
	case resp.StatusCode == http.StatusForbidden && c.consents():
		again, err = c.wantScopes(ctx, token, asked.scopes)
	case !renewedAlready || (asked.insufficientScope && g.lacks(asked.scopes)):
		err = c.renew(ctx, token)
		again = err == nil
	}
	return again, withStatus(err, resp.StatusCode)
}

func (c *Client) noteNonce(header http.Header) bool {
	nonce := nonceIn(header)
	if nonce != "" {
		c.serverNonce.Store(&nonce)
	}
	return nonce != ""
}

// findLogin handles the refusal of a request that had no token, for an entry that does not ask for
// OAuth. Unless the server does ask for it, the refusal stands as the server gave it.
func (c *Client) findLogin(ctx context.Context, asked challenge) (found bool, err error) {
	_, err = c.reload(ctx)
	switch {
	case c.InUse():
		return true, nil
	case asked.metadataURL == "":
		return false, nil
	case err != nil:
		return false, err
	}
	return false, loginNeeded("not logged in")
}

// wantScopes notes scopes for the next login, in any process, since a refresh cannot widen a grant.
func (c *Client) wantScopes(ctx context.Context, token string, scopes []string) (replaced bool, err error) {
	err = c.update(ctx, false, func(ctx context.Context, r record) error {
		if r.grant().AccessToken != token {
			return nil
		}
		r.WantedScopes = union(r.WantedScopes, scopes)
		_ = c.write(ctx, r) // a login in this process has them from the challenge
		return fault.New(fault.Request, fault.InsufficientScope, "HTTP 403: the token lacks the scopes %q", scopes)
	})
	return err == nil, err
}

// withStatus adds the server's status to a copy of a failure, which several requests may share.
func withStatus(err error, status int) error {
	failure, known := errors.AsType[*fault.Error](err)
	if !known {
		return err
	}
	marked := *failure
	marked.Status = status
	return &marked
}
