package oauth

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/homedir"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
)

// This file says what a token belongs to. The name, profile, URL, flow, client id and user make a key in
// the store. The other settings that decide whom a token is for, and what it allows, are its terms. Entries
// that differ only in their terms have a record each in the document under that key.

func keyOf(cfg Config, user string) string {
	o := cfg.Server.OAuth
	flow := string(o.Flow)
	switch o.Flow {
	case config.Device: // another way to the same grant
		flow = string(config.Browser)
	case config.Enterprise:
		flow = statefile.Digest(flow, o.IDPIssuer, o.IDPClientID)
	default:
	}
	parts, hashed := []string{cfg.Profile, cfg.Server.URL, flow, o.ClientID}, 16
	if user != "" { // people choose their own names, so a collision must be out of anybody's reach
		parts, hashed = append(parts, user), 32
	}
	return statefile.Name(cfg.Name) + "-" + statefile.Digest(parts...)[:hashed]
}

// serverOf returns the part that all the keys of one server have in common.
func serverOf(key string) string { return key[:strings.LastIndex(key, "-")+1] }

// terms are an entry's, as they were at one moment.
type terms struct {
	digest string
	// assertion is the content of assertion_file that went into the digest. It is empty if there was none to read.
	assertion string
}

// plainTerms is the digest for an entry that has none of the settings.
const plainTerms = "plain"

func termsOf(server config.Server, user string) (t terms) {
	o := server.OAuth
	scopes := slices.Compact(slices.Sorted(strings.FieldsSeq(o.Scope)))
	parts := []string{
		strings.Join(scopes, " "), strings.TrimSuffix(o.Issuer, "/"), o.Resource, o.AuthorizeParams,
		o.ClientMetadataURL, absolute(server.TLS.CertFile),
	}
	// The key has the profile and the user already, and a header may only repeat them.
	if identity := server.IdentityHeader; user == "" && !identity.FromProfile {
		parts = append(parts, identity.Value)
	}
	if !isInteractive(o) { // the credentials are then all that says who calls
		if o.AssertionFile != "" {
			t.assertion, _ = readAssertion(o.AssertionFile) // the request for a token reports it
		}
		parts = append(parts, o.ClientSecret, absolute(o.PrivateKeyFile), absolute(o.AssertionFile), subjectOf(t.assertion))
	}
	t.digest = plainTerms
	if strings.Join(parts, "") != "" {
		t.digest = statefile.Digest(parts...)[:32]
	}
	return t
}

// Terms returns a digest of the settings, beyond its client id, that decide whom an entry's token is for
// and what it allows. It is empty if the entry has none.
func Terms(server config.Server) string {
	if digest := termsOf(server, "").digest; digest != plainTerms {
		return digest
	}
	return ""
}

// currentTerms keeps the earlier ones while the assertion cannot be read, as when it is being replaced.
func (c *Client) currentTerms() terms {
	t, earlier := termsOf(c.Server, c.User), c.current().terms
	if t.assertion == "" && earlier.digest != "" {
		t.digest = earlier.digest
	}
	return t
}

func absolute(file string) string {
	if file == "" {
		return ""
	}
	path, err := filepath.Abs(homedir.Expand(file))
	if err != nil {
		return file
	}
	return path
}

// subjectOf returns whom an assertion speaks for, which stays the same when it is renewed. If that cannot
// be told, each assertion counts as somebody else's.
func subjectOf(assertion string) string {
	var claims jwt.RegisteredClaims
	if _, _, err := jwt.NewParser().ParseUnverified(assertion, &claims); err != nil || claims.Subject == "" {
		return assertion
	}
	return statefile.Digest(claims.Issuer, claims.Subject)
}
