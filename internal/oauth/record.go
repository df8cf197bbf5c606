package oauth

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"time"

	"golang.org/x/oauth2"
)

const (
	// currentVersion added a DPoP key, and the login at an identity provider. Both are optional, so
	// version 1 needs no migration.
	currentVersion = 2
	maxRecordBytes = 1 << 20
)

// A record is all that is stored for one server.
type record struct {
	Version int `json:"version"`
	// Issuer names the grant in use. Credentials from one issuer are never sent to another.
	Issuer string           `json:"issuer,omitempty"`
	Grants map[string]grant `json:"grants,omitempty"`
	// WantedScopes are those that the server has asked for since, for the next login.
	WantedScopes []string `json:"wanted_scopes,omitempty"`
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
	return record{Issuer: issuer, Grants: grants, WantedScopes: r.WantedScopes}
}

func (r record) encode() ([]byte, error) {
	r.Version = currentVersion
	return json.MarshalIndent(r, "", "  ")
}

var errDamaged = errors.New("is damaged, or from a newer release")

func decodeRecord(data []byte) (record, error) {
	var r record
	if data == nil {
		return r, nil
	}
	if len(data) > maxRecordBytes || json.Unmarshal(data, &r) != nil {
		return record{}, errDamaged
	}
	lostKey := r.grant().Bound && r.grant().Key == nil
	if r.Version < 1 || r.Version > currentVersion || lostKey {
		return record{}, errDamaged
	}
	return r, nil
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
