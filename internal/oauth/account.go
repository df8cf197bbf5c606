package oauth

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// noResource, as oauth.resource, leaves the parameter out.
const noResource = "none"

// An account is mcpkeep as a client of one issuer. Every flow makes its requests through one, so that
// each proves who the client is, names the resource and reports a refusal in the same way.
// It lasts for one flow, on one goroutine.
type account struct {
	client  *Client
	network *network
	issuer  string
	// grant holds the client id and the endpoint at first, and then each token that is obtained.
	grant grant

	secret   string
	signs    bool   // with the entry's private key, in place of a secret
	resource string // the parameter to send, if any
	nonce    string // the latest that the issuer gave for DPoP proofs
	// basic is how the entry says that its secret is sent. It is nil if the entry does not say.
	basic *bool
	// spellsOut is set once the issuer has missed a parameter that names the client.
	spellsOut bool
	// sharesClient is set if a client that is registered for this login will serve others too.
	sharesClient bool
}

// accountAt returns the account behind a grant from the server's issuer.
func (c *Client) accountAt(n *network, issuer string, g grant) *account {
	o := c.Server.OAuth
	a := &account{client: c, network: n, issuer: issuer, grant: g, secret: g.ClientSecret}
	if o.Resource != noResource {
		a.resource = cmp.Or(o.Resource, g.Resource)
	}
	if g.ClientID == o.ClientID {
		a.signs, a.basic = o.PrivateKeyFile != "", basicAuth([]string{o.TokenEndpointAuthMethod}, true)
		if !a.signs {
			a.secret = o.ClientSecret
		}
	}
	return a
}

// newAccount returns an account at the discovered issuer, for the entry's own client, with no token yet.
func (c *Client) newAccount(d *discovery, scopes []string) (*account, error) {
	g := grant{
		Resource: d.resource.Resource, TokenURL: d.issuer.TokenEndpoint, ClientID: c.Server.OAuth.ClientID,
		BasicAuth: basicAuth(d.issuer.TokenEndpointAuthMethodsSupported, !c.consents()), Scopes: scopes,
	}
	if c.wantsDPoP(d) {
		var err error
		g.Key, err = newProofKey(d.issuer)
		if err != nil {
			return nil, err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.firstIssuer = cmp.Or(c.firstIssuer, d.issuer.name)
	return c.accountAt(d.network, d.issuer.name, g), nil
}

func (a *account) scope() string { return strings.Join(a.grant.Scopes, " ") }

// withTarget repeats the scopes in a request that would leave them out, if it names no resource:
// they are then all that tells an issuer which server the token is for.
func (a *account) withTarget(form url.Values) url.Values {
	if a.client.Server.OAuth.Resource == noResource {
		form.Set("scope", a.scope())
	}
	return form
}

func (a *account) refreshForm() url.Values {
	return a.withTarget(url.Values{"grant_type": {"refresh_token"}, "refresh_token": {a.grant.RefreshToken}})
}

// obtain asks for a token, and puts it in the grant.
func (a *account) obtain(ctx context.Context, form url.Values) error {
	token, err := a.requestToken(ctx, form)
	if err != nil {
		return err
	}
	a.grant = a.grant.withToken(token)
	return nil
}

// authenticated makes a request, with the secret in the header if basic is set, and otherwise in the form.
// An issuer's metadata lists the ways of all its clients, and ours may have been registered for only one.
// So unless the entry names the way, a refusal of the client is followed by the other, which is then remembered.
func (a *account) authenticated(request func(basic bool) error) error {
	send := func(basic bool) error {
		err := request(basic)
		if missesClientField(err) && !a.spellsOut {
			a.spellsOut = true
			return request(basic)
		}
		return err
	}
	switch {
	case a.secret == "":
		return send(false)
	case a.basic != nil:
		return send(*a.basic)
	}
	known := a.grant.BasicAuth != nil
	basic := !known || *a.grant.BasicAuth
	first := send(basic)
	if !isAboutClient(first) && (known || !mayBeAboutClient(first)) {
		return first
	}
	second := send(!basic)
	if second == nil || errorCode(second) == errPending {
		a.grant.BasicAuth = new(!basic)
	}
	if isAboutClient(second) && (known || !isAboutClient(first)) {
		return first // it came the way that the issuer expects, and so has the real reason
	}
	return second
}

func (a *account) requestToken(ctx context.Context, form url.Values) (token *oauth2.Token, err error) {
	err = a.authenticated(func(basic bool) error {
		token, err = a.requestOnce(ctx, form, basic)
		if errorCode(err) == errUseNonce && a.nonce != "" {
			token, err = a.requestOnce(ctx, form, basic)
		}
		return err
	})
	return token, err
}

// requestOnce goes through x/oauth2's client credentials request, which alone takes any grant type and parameter.
func (a *account) requestOnce(ctx context.Context, form url.Values, basic bool) (*oauth2.Token, error) {
	form, err := a.complete(form)
	if err != nil {
		return nil, err
	}
	if a.resource != "" {
		form.Set("resource", a.resource)
	}
	if a.spellsOut && basic {
		form.Set("client_id", a.grant.ClientID)
	}
	request := clientcredentials.Config{
		ClientID: a.grant.ClientID, ClientSecret: a.secret, TokenURL: a.grant.TokenURL,
		EndpointParams: form, AuthStyle: oauth2.AuthStyleInParams,
	}
	if basic {
		request.AuthStyle = oauth2.AuthStyleInHeader
	}
	token, err := request.Token(context.WithValue(ctx, oauth2.HTTPClient, a.network.client(a.sendWithProof, never)))
	if denied, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return nil, a.explain("a token", form, denied.Response, denial{denied.ErrorCode, denied.ErrorDescription})
	}
	if err != nil {
		return nil, requestFailure("the token endpoint", err)
	}
	return token, nil
}

func (a *account) sendWithProof(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Accept", "application/json")
	if a.grant.Key == nil {
		return a.network.send(req)
	}
	if err := a.grant.Key.prove(req, "", a.nonce); err != nil {
		return nil, err
	}
	resp, err := a.network.send(req)
	if err == nil {
		a.nonce = cmp.Or(nonceIn(resp.Header), a.nonce)
	}
	return resp, err
}

// complete returns a copy of form without its empty parameters, and with a new assertion if the client signs one.
func (a *account) complete(form url.Values) (url.Values, error) {
	form = maps.Clone(form)
	maps.DeleteFunc(form, func(name string, _ []string) bool { return form.Get(name) == "" })
	if !a.signs {
		return form, nil
	}
	o, audience := a.client.Server.OAuth, a.issuer
	if o.AssertionAudience == "token_endpoint" {
		audience = a.grant.TokenURL
	}
	assertion, err := signAssertion(o, audience)
	if err != nil {
		return nil, unusable(err)
	}
	form.Set("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer")
	form.Set("client_assertion", assertion)
	return form, nil
}

// post asks for what at another of the issuer's endpoints, as the same client, and returns the reply's body.
func (a *account) post(ctx context.Context, what, endpoint string, form url.Values) (body []byte, err error) {
	err = a.authenticated(func(basic bool) error {
		body, err = a.postOnce(ctx, what, endpoint, form, basic)
		return err
	})
	return body, err
}

func (a *account) postOnce(ctx context.Context, what, endpoint string, form url.Values, basic bool) ([]byte, error) {
	form, err := a.complete(form)
	if err != nil {
		return nil, err
	}
	if a.grant.ClientID != "" {
		form.Set("client_id", a.grant.ClientID)
	}
	if a.secret != "" && !basic {
		form.Set("client_secret", a.secret)
	} else if a.spellsOut {
		form.Set("client_secret", "")
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint, strings.NewReader(form.Encode()))
	if err != nil {
		return nil, refusal("the issuer's endpoint %q is not a web address", endpoint)
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.Header.Set("Accept", "application/json")
	if basic {
		req.SetBasicAuth(url.QueryEscape(a.grant.ClientID), url.QueryEscape(a.secret))
	}
	resp, err := a.network.client(a.network.send, never).Do(req)
	if err != nil {
		return nil, requestFailure("asking for "+what, err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	if err != nil {
		return nil, requestFailure("asking for "+what, err)
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		return nil, a.explain(what, form, resp, denialIn(body))
	}
	return body, nil
}
