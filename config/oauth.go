package config

import (
	"cmp"
	"fmt"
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
	JWTBearer         Flow = "jwt_bearer" // a workload's own token, from AssertionFile
)

// OAuth configures the OAuth client. With no ClientID or ClientMetadataURL it registers itself.
type OAuth struct {
	Flow                   Flow
	ClientID, ClientSecret string
	// PrivateKeyFile is a PEM key that signs a JWT in place of ClientSecret, for ClientCredentials.
	PrivateKeyFile string
	// AssertionFile holds the JWT for JWTBearer. It is read for each token.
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
}

// keys returns the keys of the oauth section. docs/auth.md describes them.
func (o *OAuth) keys() []key {
	return []key{
		{"oauth.flow", choiceValue(&o.Flow, choice[Flow]{Browser, "browser"}, choice[Flow]{ClientCredentials, "client_credentials"},
			choice[Flow]{JWTBearer, "jwt_bearer"}), "The grant."},
		{"oauth.client_id", textValue(&o.ClientID), "A client that is already registered."},
		{"oauth.client_secret", textValue(&o.ClientSecret), "Its secret."},
		{"oauth.private_key_file", pathValue(&o.PrivateKeyFile), "A PEM key that signs a JWT in place of the secret."},
		{"oauth.assertion_file", pathValue(&o.AssertionFile), "The file that holds the JWT for jwt_bearer."},
		{"oauth.scope", scopeValue(&o.Scope), "Scopes to ask for, in place of the advertised ones."},
		{"oauth.client_name", textValue(&o.ClientName), "The name to register under."},
		{"oauth.client_metadata_url", textValue(&o.ClientMetadataURL), "The https address of a client metadata document."},
		{"oauth.redirect_port", value{into(&o.RedirectPort, (*entry).count), showUnlessZero(&o.RedirectPort), "number", nil}, "The callback's port."},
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

func (o *OAuth) fillDefaults() {
	o.Flow = cmp.Or(o.Flow, Browser)
	o.ClientName = cmp.Or(o.ClientName, "mcpkeep")
	o.Timeout = cmp.Or(o.Timeout, 300*time.Second)
}

// clone returns a copy that shares nothing with o.
func (o *OAuth) clone() *OAuth {
	return clonePointer(o)
}

// secrets returns the values that must never be shown.
func (o *OAuth) secrets() []string {
	return []string{o.ClientSecret}
}

// mask hides o's own secrets, and passes each other text through hide.
func (o *OAuth) mask(hide func(string) string) {
	for _, field := range []*string{
		&o.ClientID, &o.ClientName, &o.ClientMetadataURL, &o.RedirectURI, &o.Scope, &o.PrivateKeyFile, &o.AssertionFile,
	} {
		*field = hide(*field)
	}
	if o.ClientSecret != "" {
		o.ClientSecret = redact.Mask
	}
}

func (o *OAuth) check(fail report) {
	switch o.Flow {
	case "", Browser:
	case ClientCredentials:
		if o.ClientID == "" || (o.ClientSecret == "" && o.PrivateKeyFile == "") {
			fail("oauth.flow", "client_credentials needs client_id, and client_secret or private_key_file")
		}
	case JWTBearer:
		if o.AssertionFile == "" {
			fail("oauth.flow", "jwt_bearer needs assertion_file")
		}
	default:
		fail("oauth.flow", fmt.Sprintf("%q is not a flow", o.Flow))
	}
	if o.ClientSecret != "" && o.ClientID == "" {
		fail("oauth.client_secret", "needs client_id")
	}
	if o.RedirectURI != "" && !isWebURL(o.RedirectURI) {
		fail("oauth.redirect_uri", "must be an http or https address")
	}
	if o.ClientMetadataURL != "" && !strings.HasPrefix(o.ClientMetadataURL, "https://") {
		fail("oauth.client_metadata_url", "must be an https address")
	}
	within(fail, "oauth.redirect_port", o.RedirectPort, 0, 65535)
	within(fail, "oauth.timeout", o.Timeout, 0, longestTime)
}
