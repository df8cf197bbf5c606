package oauth

import (
	"context"
	"crypto/rand"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

// A web login is the browser flow in two calls, which share nothing but the store. What the first leaves
// there is under a key of its user's, so nobody else can finish it, or make the store hold more of theirs.
const (
	pendingVersion   = 1
	maxPendingLogins = 8 // of one user; one more ends the oldest
)

type pendingLogins struct {
	Version int            `json:"version"`
	Logins  []pendingLogin `json:"logins"`
}

// A pendingLogin waits for its callback.
type pendingLogin struct {
	// State is a digest, so that a reader of the store cannot make the callback.
	State    string    `json:"state"`
	Expiry   time.Time `json:"expiry"`
	Terms    string    `json:"terms"`
	Redirect string    `json:"redirect_uri"`
	Verifier string    `json:"code_verifier"`
	// Issuer is where the person logs in, and Sender what its metadata calls it.
	Issuer      string `json:"issuer"`
	Sender      string `json:"sender"`
	NamesItself bool   `json:"names_itself,omitempty"`
	Grant       grant  `json:"grant"`
	// Scopes are those for the server's issuer, if the person logs in at an identity provider.
	Scopes []string `json:"scopes,omitempty"`
}

func (p pendingLogin) hasExpired() bool { return !time.Now().Before(p.Expiry) }

func (c *Client) pendingKey() string { return c.key + ".pending" }

// ServerOf returns the name of the server whose web login a callback belongs to, or "" if it is none's.
func ServerOf(callback url.Values) string {
	encoded, _, _ := strings.Cut(callback.Get("state"), ".")
	name, err := base64URL.DecodeString(encoded)
	if err != nil {
		return ""
	}
	return string(name)
}

// BeginLogin returns the address to send a browser to. The issuer then sends it to redirect, which is the host's.
func (c *Client) BeginLogin(ctx context.Context, redirect string) (string, error) {
	if err := c.checkWebLogin(redirect); err != nil {
		return "", err
	}
	var earlier pendingLogins
	if err := c.loadJSON(ctx, c.pendingKey(), &earlier); err != nil {
		return "", err
	}
	if n := len(earlier.Logins); n > 0 && c.Server.OAuth.ClientID == "" {
		if err := c.dropIfForgotten(ctx, earlier.Logins[n-1]); err != nil {
			return "", err
		}
	}
	l, err := c.planLogin(ctx)
	if err != nil {
		return "", err
	}
	request := authRequest{
		redirect: redirect, verifier: oauth2.GenerateVerifier(),
		state: base64URL.EncodeToString([]byte(c.Name)) + "." + rand.Text(),
	}
	l.account.sharesClient = true
	page, err := l.account.loginPage(ctx, l.at, request)
	if err != nil {
		return "", err
	}
	pending := pendingLogin{
		State: thumbprint([]byte(request.state)), Expiry: time.Now().Add(c.Server.OAuth.Timeout),
		Terms: c.currentTerms().digest, Redirect: redirect, Verifier: request.verifier,
		Issuer: l.at.name, Sender: l.at.Issuer, NamesItself: l.at.AuthorizationResponseIssParameterSupported,
		Grant: l.account.grant, Scopes: l.scopes,
	}
	err = c.changePending(ctx, func(logins []pendingLogin) ([]pendingLogin, error) {
		return append(logins[max(len(logins)+1-maxPendingLogins, 0):], pending), nil
	})
	if err != nil {
		return "", err
	}
	return page, nil
}

func (c *Client) checkWebLogin(redirect string) error {
	u, err := url.Parse(redirect)
	switch flow := c.Server.OAuth.Flow; {
	case !c.Interactive() || flow == config.Device:
		return fault.New(fault.Fatal, fault.InvalidConfig, "the entry's flow, %s, sends no browser anywhere", flow)
	case err != nil || u.Host == "" || u.Fragment != "" || (u.Scheme != "https" && u.Scheme != "http"):
		return fault.New(fault.Fatal, fault.InvalidConfig,
			"the redirect URL must be a whole http or https address, with no fragment")
	}
	return nil
}

func (c *Client) changePending(ctx context.Context, change func([]pendingLogin) ([]pendingLogin, error)) error {
	key := c.pendingKey()
	return c.withLock(ctx, key, func() error {
		var stored pendingLogins
		if err := c.loadJSON(ctx, key, &stored); err != nil {
			return err
		}
		logins, err := change(slices.DeleteFunc(stored.Logins, pendingLogin.hasExpired))
		switch {
		case err != nil:
			return err
		case len(logins) > 0:
			return c.saveJSON(ctx, key, pendingLogins{Version: pendingVersion, Logins: logins})
		}
		if err := c.Store.Delete(ctx, key); err != nil {
			return unavailable("writing to the token store: %w", err)
		}
		return nil
	})
}

// FinishLogin takes the query of the request to the host's redirect URL, and stores the grant. It runs to
// its end even if the caller gives up, since the code works only once.
func (c *Client) FinishLogin(ctx context.Context, callback url.Values) error {
	c.mu.Lock()
	j := c.start(func(ctx context.Context) error {
		p, err := c.takePending(ctx, callback.Get("state"))
		if err != nil {
			return err
		}
		a, err := c.resume(ctx, p, callback)
		if err != nil {
			return err
		}
		return c.locked(ctx, true, func(r record) error { return c.keepLogin(ctx, r, a) })
	})
	c.mu.Unlock()
	return j.wait(ctx)
}

func (c *Client) takePending(ctx context.Context, state string) (taken pendingLogin, err error) {
	digest := thumbprint([]byte(state))
	err = c.changePending(ctx, func(logins []pendingLogin) ([]pendingLogin, error) {
		i := slices.IndexFunc(logins, func(p pendingLogin) bool { return p.State == digest })
		if i < 0 {
			return nil, loginNeeded("no such login is under way: it was begun by another user, has been finished, "+
				"or is older than %s (oauth.timeout)", c.Server.OAuth.Timeout)
		}
		taken = logins[i]
		return slices.Delete(logins, i, i+1), nil
	})
	if err == nil && taken.Terms != c.currentTerms().digest {
		err = loginNeeded("the entry has changed since the login was begun")
	}
	return taken, err
}

// resume returns the account that has the server's token.
func (c *Client) resume(ctx context.Context, p pendingLogin, callback url.Values) (*account, error) {
	n, err := c.newNetwork(ctx)
	if err != nil {
		return nil, err
	}
	l := &login{scopes: p.Scopes, account: c.accountAt(n, p.Issuer, p.Grant)}
	l.at = &issuer{name: p.Issuer, AuthServerMeta: oauthex.AuthServerMeta{
		Issuer: p.Sender, AuthorizationResponseIssParameterSupported: p.NamesItself,
	}}
	if c.Server.OAuth.Flow == config.Enterprise {
		l.account = c.providerAccount(n, p.Grant)
		if l.discovery, _, err = c.discoverForLogin(ctx); err != nil {
			return nil, err
		}
	}
	token, err := l.account.redeemCode(ctx, l.at, authRequest{redirect: p.Redirect, verifier: p.Verifier}, callback)
	if err != nil {
		return nil, err
	}
	return c.conclude(ctx, l, token)
}
