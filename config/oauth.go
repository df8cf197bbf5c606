package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

// Flow is an OAuth grant.
type Flow string

// The flows.
const (
	Browser           Flow = "browser" // authorization code with PKCE; the default
	ClientCredentials Flow = "client_credentials"
	JWTBearer         Flow = "jwt_bearer"  // a workload's own token, from AssertionFile
	Device            Flow = "device_code" // a person enters a code on another machine
	Enterprise        Flow = "enterprise"  // a company's identity provider vouches for the person
)

// OAuth configures the OAuth client. With no ClientID or ClientMetadataURL it registers itself.
type OAuth struct {
	Flow                   Flow
	ClientID, ClientSecret string
	// TokenEndpointAuthMethod is how the secret is sent: "client_secret_basic" or "client_secret_post".
	// Empty, like "none", leaves that to what the issuer says and accepts.
	TokenEndpointAuthMethod string
	// PrivateKeyFile is a PEM key that signs a JWT in place of ClientSecret.
	PrivateKeyFile string
	// AssertionFile holds the JWT for JWTBearer, or the ID token that spares Enterprise its login.
	// It is read for each token.
	AssertionFile string
	// Scope, separated by spaces, replaces the scopes that the server advertises.
	Scope             string
	ClientName        string
	ClientMetadataURL string
	// RedirectPort fixes the loopback callback's port, and RedirectURI its whole address.
	RedirectPort int
	RedirectURI  string
	// Timeout bounds a person's login (300 s).
	Timeout time.Duration

	// Issuer is the only authorization server to use. Empty takes the one that the server names.
	Issuer string
	// Resource replaces the resource parameter that the server's metadata gives. "none" leaves it out.
	Resource string
	// AuthorizeParams are added to the request that begins a login, in the form of a URL's query:
	// "access_type=offline&prompt=consent".
	AuthorizeParams string
	// AssumePKCE accepts an issuer that does not advertise PKCE.
	AssumePKCE bool
	// DPoP asks for tokens that are bound to a key, even if the server does not require them.
	DPoP bool
	// CertificateFile is the PEM certificate of PrivateKeyFile, for an issuer that finds keys by thumbprint.
	CertificateFile string
	// AssertionAudience is whom the JWT of PrivateKeyFile names: "issuer" (the default) or "token_endpoint".
	AssertionAudience string
	// IDPIssuer is the identity provider of the Enterprise flow, and the others are the client there.
	IDPIssuer, IDPClientID, IDPClientSecret string
}

// keys returns the keys of the oauth section. docs/reference/oauth.md describes them.
func (o *OAuth) keys() []key {
	flow := choiceValue(&o.Flow,
		choice[Flow]{Browser, "browser"}, choice[Flow]{Device, "device_code device"},
		choice[Flow]{Enterprise, "enterprise"},
		choice[Flow]{ClientCredentials, "client_credentials"}, choice[Flow]{JWTBearer, "jwt_bearer"})
	audience := choiceValue(&o.AssertionAudience,
		choice[string]{"issuer", "issuer"}, choice[string]{"token_endpoint", "token_endpoint"})
	method := choiceValue(&o.TokenEndpointAuthMethod, choice[string]{"none", "none"},
		choice[string]{"client_secret_basic", "client_secret_basic"},
		choice[string]{"client_secret_post", "client_secret_post"})
	port := value{into(&o.RedirectPort, (*entry).count), showUnlessZero(&o.RedirectPort), "number", nil}
	return []key{
		{"oauth.flow", flow, "The grant."},
		{"oauth.client_id", textValue(&o.ClientID), "A client that is already registered."},
		{"oauth.client_secret", textValue(&o.ClientSecret), "Its secret."},
		{"oauth.token_endpoint_auth_method", method, "How the secret is sent: in the header, or in the form."},
		{"oauth.private_key_file", pathValue(&o.PrivateKeyFile), "A PEM key that signs a JWT in place of the secret."},
		{"oauth.certificate_file", pathValue(&o.CertificateFile), "That key's certificate, which the JWT then names."},
		{"oauth.assertion_audience", audience, "Whom that JWT is addressed to."},
		{"oauth.assertion_file", pathValue(&o.AssertionFile), "The JWT for jwt_bearer, or an ID token for enterprise."},
		{"oauth.scope", scopeValue(&o.Scope), "Scopes to ask for, in place of the advertised ones."},
		{"oauth.issuer", textValue(&o.Issuer), "The only authorization server to use."},
		{"oauth.resource", textValue(&o.Resource), "The resource parameter to send, or none."},
		{"oauth.authorize_params", queryValue(&o.AuthorizeParams), "More parameters for the start of a login."},
		{"oauth.assume_pkce", flagValue(&o.AssumePKCE), "Accept an issuer that does not advertise PKCE."},
		{"oauth.dpop", flagValue(&o.DPoP), "Bind tokens to a key, even if the server does not require it."},
		{"oauth.idp_issuer", textValue(&o.IDPIssuer), "The identity provider, for enterprise."},
		{"oauth.idp_client_id", textValue(&o.IDPClientID), "The client at the identity provider."},
		{"oauth.idp_client_secret", textValue(&o.IDPClientSecret), "Its secret."},
		{"oauth.client_name", textValue(&o.ClientName), "The name to register under."},
		{"oauth.client_metadata_url", textValue(&o.ClientMetadataURL),
			"The https address of a client metadata document."},
		{"oauth.redirect_port", port, "The callback's port."},
		{"oauth.redirect_uri", textValue(&o.RedirectURI), "The callback's whole address."},
		{"oauth.timeout", durationValue(&o.Timeout), "The limit on a person's login."},
	}
}

func scopeValue(scope *string) value {
	return value{func(e *entry, n *node) {
		scopes, _ := e.texts(n)
		*scope = strings.Join(scopes, " ")
	}, showUnlessZero(scope), "names", nil}
}

// queryValue keeps a mapping as a URL's query, since a map in OAuth would stop programs from comparing it.
func queryValue(query *string) value {
	decode := func(e *entry, n *node) {
		params := url.Values{}
		for name, text := range readMap(e, n, (*entry).trimmed) {
			params.Set(name, text)
		}
		*query = params.Encode()
	}
	show := func() json.RawMessage {
		params, _ := url.ParseQuery(*query) // check reports a bad one
		if len(params) == 0 {
			return nil
		}
		shown := map[string]string{}
		for name := range params {
			shown[name] = params.Get(name)
		}
		return marshal(shown)
	}
	return value{decode, show, "variables", nil}
}

func (o *OAuth) fillDefaults() {
	o.Flow = cmp.Or(o.Flow, Browser)
	o.ClientName = cmp.Or(o.ClientName, "mcpkeep")
	o.Timeout = cmp.Or(o.Timeout, 300*time.Second)
}

// secrets returns the values that must never be shown.
func (o *OAuth) secrets() []string {
	secrets := []string{o.ClientSecret, o.IDPClientSecret}
	params, _ := url.ParseQuery(o.AuthorizeParams) // check reports a bad one
	for name := range params {
		secrets = append(secrets, redact.InSetting(name, params.Get(name))...)
	}
	return secrets
}

// mask hides o's own secrets, and passes each other text through hide.
func (o *OAuth) mask(hide func(string) string) {
	for _, field := range []*string{
		&o.ClientID, &o.ClientName, &o.ClientMetadataURL, &o.RedirectURI, &o.Scope, &o.PrivateKeyFile, &o.AssertionFile,
		&o.Issuer, &o.Resource, &o.AuthorizeParams, &o.CertificateFile, &o.IDPIssuer, &o.IDPClientID,
	} {
		*field = hide(*field)
	}
	for _, secret := range []*string{&o.ClientSecret, &o.IDPClientSecret} {
		if *secret != "" {
			*secret = redact.Mask
		}
	}
}

func (o *OAuth) check(fail report) {
	o.checkFlow(fail)
	o.checkClient(fail)
	o.checkAddresses(fail)
	o.checkAuthorizeParams(fail)
	within(fail, "oauth.redirect_port", o.RedirectPort, 0, 65535)
	within(fail, "oauth.timeout", o.Timeout, 0, longestTime)
}

func (o *OAuth) checkFlow(fail report) {
	switch o.Flow {
	case "", Browser, Device:
	case ClientCredentials:
		if o.ClientID == "" || (o.ClientSecret == "" && o.PrivateKeyFile == "") {
			fail("oauth.flow", "client_credentials needs client_id, and client_secret or private_key_file")
		}
	case JWTBearer:
		if o.AssertionFile == "" {
			fail("oauth.flow", "jwt_bearer needs assertion_file")
		}
	case Enterprise:
		if o.ClientID == "" || o.IDPIssuer == "" || o.IDPClientID == "" {
			fail("oauth.flow", "enterprise needs client_id, idp_issuer and idp_client_id")
		}
	default:
		fail("oauth.flow", fmt.Sprintf("%q is not a flow", o.Flow))
	}
	namesProvider := cmp.Or(o.IDPIssuer, o.IDPClientID, o.IDPClientSecret) != ""
	if namesProvider && o.Flow != Enterprise {
		fail("oauth.flow", "must be enterprise for the idp_ keys to be used")
	}
}

func (o *OAuth) checkClient(fail report) {
	if o.ClientSecret != "" && o.ClientID == "" {
		fail("oauth.client_secret", "needs client_id")
	}
	if o.CertificateFile != "" && o.PrivateKeyFile == "" {
		fail("oauth.certificate_file", "needs private_key_file")
	}
	switch o.TokenEndpointAuthMethod {
	case "", "none", "client_secret_basic", "client_secret_post":
	default:
		fail("oauth.token_endpoint_auth_method", "must be none, client_secret_basic or client_secret_post")
	}
	switch o.AssertionAudience {
	case "", "issuer", "token_endpoint":
	default:
		fail("oauth.assertion_audience", "must be issuer or token_endpoint")
	}
}

func (o *OAuth) checkAddresses(fail report) {
	for _, address := range []struct{ key, url string }{
		{"oauth.redirect_uri", o.RedirectURI}, {"oauth.issuer", o.Issuer}, {"oauth.idp_issuer", o.IDPIssuer},
	} {
		if address.url != "" && !isWebURL(address.url) {
			fail(address.key, "must be an http or https address")
		}
	}
	if o.ClientMetadataURL != "" && !strings.HasPrefix(o.ClientMetadataURL, "https://") {
		fail("oauth.client_metadata_url", "must be an https address")
	}
}

func (o *OAuth) checkAuthorizeParams(fail report) {
	params, err := url.ParseQuery(o.AuthorizeParams)
	if err != nil {
		fail("oauth.authorize_params", "must be a URL's query, such as a=1&b=2")
	}
	for _, name := range []string{"client_id", "redirect_uri", "resource", "scope"} {
		if params.Has(name) {
			fail("oauth.authorize_params", fmt.Sprintf("cannot set %s; use oauth.%[1]s", name))
		}
	}
	reserved := []string{"client_secret", "code_challenge", "code_challenge_method", "response_type", "state"}
	for _, name := range reserved {
		if params.Has(name) {
			fail("oauth.authorize_params", fmt.Sprintf("cannot set %s, on which the login's safety depends", name))
		}
	}
}

// An authMode is the value of the key auth.
type authMode int

const (
	authAuto authMode = iota
	authNone
	authOAuth
)

func (s Server) authMode() authMode {
	switch {
	case s.OAuth != nil:
		return authOAuth
	case s.NoOAuth:
		return authNone
	}
	return authAuto
}
