package oauth

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/url"

	"golang.org/x/oauth2"
)

// browserFlow is the authorization code grant, with PKCE.
func (a *account) browserFlow(ctx context.Context, p Person, at *issuer) (*oauth2.Token, error) {
	o := a.client.Server.OAuth
	if err := at.checkPKCE(o.AssumePKCE); err != nil {
		return nil, err
	}
	if err := a.network.checkPage(ctx, at.AuthorizationEndpoint); err != nil {
		return nil, err
	}
	state, verifier := rand.Text(), oauth2.GenerateVerifier()
	callback, err := listen(ctx, o, state)
	if err != nil {
		return nil, err
	}
	defer callback.close()
	if err := a.register(ctx, at, callback.uri); err != nil {
		return nil, err
	}

	page, err := url.Parse(at.AuthorizationEndpoint)
	if err != nil {
		return nil, err
	}
	query := page.Query()
	maps.Copy(query, a.loginParams())
	maps.Copy(query, url.Values{
		"response_type": {"code"}, "client_id": {a.grant.ClientID}, "redirect_uri": {callback.uri}, "state": {state},
		"code_challenge": {oauth2.S256ChallengeFromVerifier(verifier)}, "code_challenge_method": {"S256"},
	})
	page.RawQuery = query.Encode()
	redirect, err := callback.await(ctx, page.String(), p)
	if err != nil {
		return nil, err
	}

	// An error's text is not shown before it is known to come from this issuer.
	if err := at.checkSender(redirect.Get("iss")); err != nil {
		return nil, err
	}
	if redirect.Has("error") {
		return nil, loginNeeded("the issuer %s said %s %s",
			at.name, redirect.Get("error"), redirect.Get("error_description"))
	}
	if redirect.Get("code") == "" {
		return nil, errors.New("the redirect has no code")
	}
	return a.requestToken(ctx, a.withTarget(url.Values{
		"grant_type": {"authorization_code"}, "code": {redirect.Get("code")},
		"redirect_uri": {callback.uri}, "code_verifier": {verifier},
	}))
}
