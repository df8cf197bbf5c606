package oauth

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/oauth2"
)

// An authRequest is an authorization request: one trip of a browser to an issuer and back.
type authRequest struct{ redirect, state, verifier string }

// browserFlow is the authorization code grant, with PKCE, and a callback on loopback.
func (a *account) browserFlow(ctx context.Context, p Person, at *issuer) (*oauth2.Token, error) {
	request := authRequest{state: rand.Text(), verifier: oauth2.GenerateVerifier()}
	callback, err := listen(ctx, a.client.Server.OAuth, request.state)
	if err != nil {
		return nil, err
	}
	defer callback.close()
	request.redirect = callback.uri
	page, err := a.loginPage(ctx, at, request)
	if err != nil {
		return nil, err
	}
	redirect, err := callback.await(ctx, page, p)
	if err != nil {
		return nil, err
	}
	return a.redeemCode(ctx, at, request, redirect)
}

// loginPage returns the address at which an authorization request begins. It registers the client if need be.
func (a *account) loginPage(ctx context.Context, at *issuer, request authRequest) (string, error) {
	if err := at.checkPKCE(a.client.Server.OAuth.AssumePKCE); err != nil {
		return "", err
	}
	if err := a.network.checkPage(ctx, at.AuthorizationEndpoint); err != nil {
		return "", err
	}
	if err := a.register(ctx, at, request.redirect); err != nil {
		return "", err
	}
	page, err := url.Parse(at.AuthorizationEndpoint)
	if err != nil {
		return "", err
	}
	query := page.Query()
	if slices.Contains(a.grant.Scopes, offline) && at.wantsConsent() && !query.Has("prompt") {
		query.Set("prompt", "consent")
	}
	maps.Copy(query, a.loginParams())
	if query.Get("prompt") == "" { // which is how an entry leaves it out
		query.Del("prompt")
	}
	maps.Copy(query, url.Values{
		"response_type": {"code"}, "client_id": {a.grant.ClientID}, "redirect_uri": {request.redirect}, "state": {request.state},
		"code_challenge": {oauth2.S256ChallengeFromVerifier(request.verifier)}, "code_challenge_method": {"S256"},
	})
	page.RawQuery = query.Encode()
	return page.String(), nil
}

// redeemCode ends an authorization request, given the query that the browser came back with.
func (a *account) redeemCode(ctx context.Context, at *issuer, request authRequest, redirect url.Values) (*oauth2.Token, error) {
	// An error's text is not shown before it is known to come from this issuer.
	if err := at.checkSender(redirect.Get("iss")); err != nil {
		return nil, err
	}
	if redirect.Has("error") {
		advice := ""
		if a.scope() == "" {
			advice = "; the server names no scope, so if the issuer needs one, set oauth.scope"
		}
		said := strings.TrimSpace(redirect.Get("error") + " " + redirect.Get("error_description"))
		return nil, loginNeeded("the issuer %s said %s%s", at.name, said, advice)
	}
	if redirect.Get("code") == "" {
		return nil, errors.New("the redirect has no code")
	}
	return a.requestToken(ctx, a.withTarget(url.Values{
		"grant_type": {"authorization_code"}, "code": {redirect.Get("code")},
		"redirect_uri": {request.redirect}, "code_verifier": {request.verifier},
	}))
}
