package oauth

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
)

// An issuer is an authorization server, as its metadata (RFC 8414, or OpenID Connect's) describes it.
type issuer struct {
	oauthex.AuthServerMeta
	DeviceEndpoint string   `json:"device_authorization_endpoint"`
	DPoPAlgorithms []string `json:"dpop_signing_alg_values_supported"`
	GrantProfiles  []string `json:"authorization_grant_profiles_supported"`
	// Cloud is a member that only Microsoft Entra has.
	Cloud string `json:"cloud_instance_name"`

	// name identifies it in records and messages. It is Issuer, unless that has a blank for the tenant.
	name string
	// guessed is set if it has no metadata, and the endpoints are the defaults of protocol 2025-03-26.
	guessed bool
}

// tenantBlank stands for one segment of the path, in the metadata that an issuer has for all its tenants.
const tenantBlank = "{tenantid}"

func (n *network) findIssuer(ctx context.Context, address string) (*issuer, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" {
		return nil, refusal("the issuer %q is not a web address", address)
	}
	origin, path := originOf(u), strings.TrimSuffix(u.EscapedPath(), "/")
	const oauth, openID = "/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"
	for _, place := range union([]string{origin + oauth + path, origin + openID + path, origin + path + openID}) {
		if u.RawQuery != "" {
			place += "?" + u.RawQuery
		}
		found := &issuer{}
		err := n.getJSON(ctx, place, found)
		switch {
		case errors.Is(err, errNoDocument):
			continue
		case err != nil:
			return nil, err
		case sameIssuer(found.Issuer, address):
			found.name = found.Issuer
		case found.hasTenant(address):
			found.name = address
		case found.Issuer == "":
			continue // some other JSON, from a site that answers every path
		default:
			return nil, refusal("the metadata of the issuer %s says that it is another, %s; "+
				"if that one is right, set oauth.issuer to it", address, found.Issuer)
		}
		if found.TokenEndpoint == "" {
			return nil, refusal("the metadata of the issuer %s has no token_endpoint", address)
		}
		return found, nil
	}
	base := origin + path
	return &issuer{name: address, guessed: true, AuthServerMeta: oauthex.AuthServerMeta{
		Issuer: address, AuthorizationEndpoint: base + "/authorize", TokenEndpoint: base + "/token",
		RegistrationEndpoint: base + "/register",
	}}, nil
}

// sameIssuer overlooks a final slash, which servers often add to the name of their issuer.
func sameIssuer(a, b string) bool { return strings.TrimSuffix(a, "/") == strings.TrimSuffix(b, "/") }

// hasTenant reports whether address is Issuer with its blank filled in.
func (i *issuer) hasTenant(address string) bool {
	const firstOfPath = 3 // after the scheme and the host
	pattern := strings.Split(strings.TrimSuffix(i.Issuer, "/"), "/")
	segments := strings.Split(strings.TrimSuffix(address, "/"), "/")
	blank := slices.Index(pattern, tenantBlank)
	if blank < firstOfPath || len(pattern) != len(segments) {
		return false
	}
	pattern[blank] = segments[blank]
	return slices.Equal(pattern, segments)
}

// checkSender checks the iss of a redirect (RFC 9207), which keeps one issuer's code from going to another.
func (i *issuer) checkSender(iss string) error {
	switch {
	case iss == "" && i.AuthorizationResponseIssParameterSupported:
		return refusal("the issuer %s says that it names itself in a redirect, but this one has no iss", i.name)
	case iss == "" || iss == i.Issuer || i.hasTenant(iss):
		return nil
	}
	return refusal("the login was begun at %s, but the redirect came from %q", i.name, iss)
}

func (i *issuer) checkPKCE(assume bool) error {
	methods := i.CodeChallengeMethodsSupported
	switch {
	case slices.Contains(methods, "S256") || i.guessed || assume:
		return nil
	case len(methods) > 0:
		return refusal("the issuer %s advertises PKCE only as %q, and a login needs S256", i.name, methods)
	}
	return refusal("the issuer %s does not advertise PKCE (code_challenge_methods_supported); if you know that it "+
		"does S256, give the entry `auth: oauth` and set oauth.assume_pkce to true", i.name)
}

// offline is the scope that asks for a refresh token.
const offline = "offline_access"

// lasting adds the scope that asks for a refresh token, where the issuer knows it. Others refuse it.
// It is never the only one, since a request with no scope gets the issuer's default, and that one would not.
func (i *issuer) lasting(scopes []string) []string {
	if len(scopes) > 0 && slices.Contains(i.ScopesSupported, offline) {
		return union(scopes, []string{offline})
	}
	return scopes
}

// wantsConsent reports whether offline access takes prompt=consent, as OpenID Connect Core says in section 11.
// Entra, the issuer that hides its PKCE, needs none, and fails such a login where only an administrator may consent.
func (i *issuer) wantsConsent() bool {
	return i.Cloud == "" && len(i.CodeChallengeMethodsSupported) > 0
}

// The ways for a client to prove itself that take no key (RFC 7591).
const (
	methodNone  = "none"
	methodBasic = "client_secret_basic"
	methodPost  = "client_secret_post"
)

// basicAuth says whether a secret goes in the header or in the form, or is nil if methods has neither.
func basicAuth(methods []string, preferBasic bool) *bool {
	basic, post := slices.Contains(methods, methodBasic), slices.Contains(methods, methodPost)
	if !basic && !post {
		return nil
	}
	return new(basic && (preferBasic || !post))
}
