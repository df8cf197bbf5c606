package oauth

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
)

// register gives a client id to an account that the entry gave none: a metadata document's address
// if the issuer takes those, and otherwise one from dynamic registration (RFC 7591).
func (a *account) register(ctx context.Context, at *issuer, redirectURI string, moreGrants ...string) error {
	o := a.client.Server.OAuth
	if a.grant.ClientID != "" {
		return nil
	}
	a.signs = false // the entry's key belongs to the entry's client
	switch {
	case o.ClientMetadataURL != "" && at.ClientIDMetadataDocumentSupported:
		a.grant.ClientID = o.ClientMetadataURL
		return nil
	case at.RegistrationEndpoint == "":
		return refusal("the issuer %s does not let clients register themselves; make one there, and give the entry "+
			"`auth: oauth` and its oauth.client_id", at.name)
	}
	registered, err := oauthex.RegisterClient(ctx, at.RegistrationEndpoint, &oauthex.ClientRegistrationMetadata{
		ClientName: o.ClientName, RedirectURIs: []string{redirectURI}, ApplicationType: applicationType(redirectURI),
		GrantTypes:    append([]string{"authorization_code", "refresh_token"}, moreGrants...),
		ResponseTypes: []string{"code"}, TokenEndpointAuthMethod: "none",
	}, a.network.client(a.network.send, never))
	if err != nil {
		return fmt.Errorf("registering at %s: %w", at.name, withoutPage(err))
	}
	a.client.Secrets.Learn(registered.ClientSecret)
	method := registered.TokenEndpointAuthMethod
	a.grant.ClientID, a.grant.ClientSecret = registered.ClientID, registered.ClientSecret
	a.grant.BasicAuth = new(method != "none" && method != "client_secret_post")
	a.secret = registered.ClientSecret
	return nil
}

// applicationType matters to OpenID Connect issuers, which allow a loopback redirect only to a native client.
func applicationType(redirectURI string) string {
	u, err := url.Parse(redirectURI)
	if err != nil {
		return ""
	}
	address, _ := netip.ParseAddr(u.Hostname())
	if address.IsLoopback() || u.Hostname() == "localhost" {
		return "native"
	}
	return "web"
}

var pageStart = regexp.MustCompile(`(?i)<(!doctype|html)`)

// withoutPage cuts the error page that the SDK quotes when an endpoint is missing.
func withoutPage(err error) error {
	if at := pageStart.FindStringIndex(err.Error()); at != nil {
		return fmt.Errorf("%sa web page; does this server use OAuth?", err.Error()[:at[0]])
	}
	return err
}
