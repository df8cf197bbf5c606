package oauth

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/states/challenges"
)

// Authorize implements jsonrpc.Authorizer.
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

// Answered implements jsonrpc.Authorizer. The table of package challenges decides.
func (c *Client) Answered(ctx context.Context, token string, resp *http.Response, retries int) (bool, error) {
	g := c.held.Load()
	bound := g != nil && g.Bound
	gaveNonce := bound && c.noteNonce(resp.Header)
	if resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden {
		return false, nil // the event is admitted, which no machine need be made for
	}
	asked := parseChallenge(resp.Header)
	event := asked.event(resp.StatusCode, gaveNonce)
	if event == challenges.Unauthorized || event == challenges.NeedsScope {
		c.mu.Lock()
		c.challenge = asked
		c.mu.Unlock()
	}
	facts := map[challenges.Guard]bool{
		challenges.NoLogin: !c.InUse(), challenges.Consented: c.consents(), challenges.Bound: bound,
		challenges.NewScope: asked.insufficientScope && g.lacks(asked.scopes),
	}
	machine, err := challenges.Table.Resume(challenges.Tries[min(retries, len(challenges.Tries)-1)])
	if err != nil {
		return false, err
	}
	step, err := machine.Fire(event, func(guard challenges.Guard) bool { return facts[guard] })
	if err != nil {
		return false, err
	}
	for _, effect := range step.Effects {
		if mended, why := c.mend(ctx, effect, token, asked); !mended {
			_, err = machine.Fire(challenges.NoToken, nil)
			err = cmp.Or(why, err)
		}
	}
	return !machine.State().Final(), withStatus(err, resp.StatusCode)
}

// mend carries out an effect for a request that was sent with token.
func (c *Client) mend(ctx context.Context, effect challenges.Effect, token string, asked challenge) (bool, error) {
	var err error
	switch effect {
	case challenges.FindLogin:
		return c.findLogin(ctx, asked)
	case challenges.WantScopes:
		err = c.wantScopes(ctx, token, asked)
	case challenges.Renew:
		err = c.renew(ctx, token)
	case challenges.SignAgain: // Authorize does
	}
	return err == nil, err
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
	r, err := c.reload(ctx)
	switch {
	case c.InUse():
		return true, nil
	case asked.metadataURL == "":
		return false, nil
	case err != nil:
		return false, err
	}
	if _, isNews := c.withChallenge(r, asked); isNews {
		_ = c.update(ctx, false, func(ctx context.Context, r record) error { return c.leaveChallenge(ctx, r, asked) })
	}
	return false, loginNeeded("not logged in")
}

// wantScopes notes scopes for the next login, in any process, since a refresh cannot widen a grant.
// It returns nil if the token has been replaced meanwhile.
func (c *Client) wantScopes(ctx context.Context, token string, asked challenge) error {
	return c.update(ctx, false, func(ctx context.Context, r record) error {
		if r.grant().AccessToken != token {
			return nil
		}
		_ = c.leaveChallenge(ctx, r, asked) // a login in this process has it from memory
		return fault.New(fault.Request, fault.InsufficientScope, "HTTP 403: the token lacks the scopes %q", asked.scopes)
	})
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
