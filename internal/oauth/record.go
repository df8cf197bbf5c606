package oauth

import (
	"cmp"
	"maps"
	"strings"
	"time"

	"golang.org/x/oauth2"
)

// A record is all that is stored for one entry.
type record struct {
	// Issuer names the grant in use. Credentials from one issuer are never sent to another.
	Issuer string           `json:"issuer,omitempty"`
	Grants map[string]grant `json:"grants,omitempty"`
	// WantedScopes are those that the server has asked for since, for the next login.
	WantedScopes []string `json:"wanted_scopes,omitempty"`
	// MetadataURL is the one that a refusal named, for a login in a process that cannot draw that refusal.
	MetadataURL string `json:"metadata_url,omitempty"`

	terms    terms
	origin   origin
	document *document // that it was read from; it may be nil
}

// A grant is a token and all that is needed to renew it.
type grant struct {
	// Login changes at each login, and not at a refresh.
	Login        string    `json:"login,omitempty"`
	Resource     string    `json:"resource"`
	TokenURL     string    `json:"token_url"`
	ClientID     string    `json:"client_id"`
	ClientSecret string    `json:"client_secret,omitempty"` // only of a client that registered itself
	BasicAuth    *bool     `json:"basic_auth,omitempty"`    // nil where the issuer has not said
	Scopes       []string  `json:"scopes,omitempty"`
	AccessToken  string    `json:"access_token"`
	RefreshToken string    `json:"refresh_token,omitempty"`
	RenewAt      time.Time `json:"renew_at,omitzero"`
	Expiry       time.Time `json:"expiry,omitzero"`

	// Key signs DPoP proofs. An issuer may bind only the refresh token to it; Bound is set if it bound
	// the access token.
	Key   *proofKey `json:"dpop_key,omitempty"`
	Bound bool      `json:"dpop_bound,omitempty"`
	// Identity is the login at the identity provider that this grant was made from. Its AccessToken is the ID token.
	Identity *grant `json:"identity,omitempty"`
}

func (r record) grant() grant { return r.Grants[r.Issuer] }

func (r record) with(issuer string, g grant) record {
	grants := map[string]grant{}
	maps.Copy(grants, r.Grants)
	grants[issuer] = g
	r.Issuer, r.Grants = issuer, grants
	return r
}

func (g grant) withToken(token *oauth2.Token) grant {
	g.AccessToken = token.AccessToken
	g.RefreshToken = cmp.Or(token.RefreshToken, g.RefreshToken)
	g.Bound = g.Key != nil && strings.EqualFold(token.TokenType, "DPoP")
	return g.expiring(token.Expiry)
}

// expiring sets the expiry, and a time to renew that is shortly before it.
func (g grant) expiring(expiry time.Time) grant {
	const earliest, share = 30 * time.Second, 10
	g.Expiry, g.RenewAt = expiry, expiry
	if !expiry.IsZero() {
		g.RenewAt = expiry.Add(-min(earliest, time.Until(expiry)/share))
	}
	return g
}

func (g grant) alive() bool {
	return g.AccessToken != "" && (g.Expiry.IsZero() || time.Now().Before(g.Expiry))
}

func (g grant) dueForRenewal() bool { return !g.RenewAt.IsZero() && !time.Now().Before(g.RenewAt) }

func (g grant) secrets() []string {
	secrets := []string{g.AccessToken, g.RefreshToken, g.ClientSecret}
	if id := g.Identity; id != nil {
		secrets = append(secrets, id.AccessToken, id.RefreshToken)
	}
	return secrets
}
