package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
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
	request := oauthex.ClientRegistrationMetadata{
		ClientName: o.ClientName, RedirectURIs: []string{redirectURI}, ApplicationType: applicationType(redirectURI),
		GrantTypes:    append([]string{"authorization_code", "refresh_token"}, moreGrants...),
		ResponseTypes: []string{"code"}, TokenEndpointAuthMethod: cmp.Or(o.TokenEndpointAuthMethod, methodNone),
	}
	r, err := a.findClient(ctx, at, request)
	if err != nil {
		return err
	}
	a.client.Secrets.Learn(redact.FromIssuer, r.Secret)
	a.grant.ClientID, a.grant.ClientSecret, a.grant.BasicAuth, a.secret = r.ID, r.Secret, &r.BasicAuth, r.Secret
	return nil
}

func (a *account) findClient(
	ctx context.Context, at *issuer, request oauthex.ClientRegistrationMetadata,
) (registration, error) {
	register := func() (registration, error) { return a.newClient(ctx, at, request) }
	if !a.sharesClient {
		return register()
	}
	purpose := statefile.Digest(slices.Concat(
		[]string{at.name, request.ClientName, request.TokenEndpointAuthMethod}, request.RedirectURIs, request.GrantTypes)...)
	return a.client.sharedClient(ctx, purpose, a.grant.Scopes, register)
}

// newClient registers the scopes that the login will ask for, since some issuers allow a client no others.
// If that is refused it leaves them out, since others take only their own scopes here, and not a server's.
// It asks for a client with a secret only if one without is refused, by an issuer that does not list those.
func (a *account) newClient(
	ctx context.Context, at *issuer, request oauthex.ClientRegistrationMetadata,
) (registration, error) {
	methods, listed := []string{request.TokenEndpointAuthMethod}, at.TokenEndpointAuthMethodsSupported
	if basic := basicAuth(listed, false); basic != nil && methods[0] == methodNone && !slices.Contains(listed, methodNone) {
		methods = append(methods, map[bool]string{true: methodBasic, false: methodPost}[*basic])
	}
	var err error
	for _, request.Scope = range slices.Compact([]string{a.scope(), ""}) {
		for _, request.TokenEndpointAuthMethod = range methods {
			var made *oauthex.ClientRegistrationResponse
			made, err = oauthex.RegisterClient(ctx, at.RegistrationEndpoint, &request, a.network.client(a.network.send, never))
			if err == nil {
				return registrationOf(made, request.TokenEndpointAuthMethod), nil
			}
			if _, refused := errors.AsType[*oauthex.ClientRegistrationError](err); !refused && !isDenied(err) {
				return registration{}, fmt.Errorf("registering at %s: %w", at.name, withoutReply(err))
			}
		}
	}
	return registration{}, fmt.Errorf("registering at %s: %w", at.name, withoutReply(err))
}

// isDenied finds the 403 with which Keycloak refuses a scope. The SDK gives any status but 400 only as text.
func isDenied(err error) bool { return strings.Contains(err.Error(), "with status 403") }

func registrationOf(made *oauthex.ClientRegistrationResponse, asked string) registration {
	method := made.TokenEndpointAuthMethod
	if method == "" && asked != methodNone {
		method = asked
	}
	r := registration{ID: made.ClientID, Secret: made.ClientSecret, BasicAuth: method != methodNone && method != methodPost}
	if ends := made.ClientSecretExpiresAt; r.Secret != "" && !ends.IsZero() {
		r.ShareUntil = ends.Add(-time.Until(ends) / 2)
	}
	return r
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

var (
	pageStart = regexp.MustCompile(`(?i)<(!doctype|html)`)
	oddMember = regexp.MustCompile(`into Go struct field [\w.]*\.(\w+) of type`)
)

// withoutReply cuts what the SDK quotes and we must not: the error page of an endpoint that is missing, or a
// registration that it could not read, which has the client's secret in it.
func withoutReply(err error) error {
	text := err.Error()
	isUnreadable := strings.HasPrefix(text, "failed to decode successful")
	switch page, member := pageStart.FindStringIndex(text), oddMember.FindStringSubmatch(text); {
	case isUnreadable && member != nil:
		return fmt.Errorf("the %s in its reply is not of the type that RFC 7591 gives", member[1])
	case page != nil:
		return fmt.Errorf("%sa web page; does this server use OAuth?", text[:page[0]])
	case isUnreadable:
		return errors.New("its reply is not the JSON that RFC 7591 describes")
	}
	return err
}
