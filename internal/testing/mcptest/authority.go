package mcptest

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"golang.org/x/oauth2"
)

// Authority is an OAuth authorization server with single-use refresh tokens, and the MCP server that
// it guards, on one origin. Its authorization endpoint approves at once.
type Authority struct {
	*Handler
	// CheckClient, if set, judges a token request that has no code or refresh token.
	CheckClient func(*http.Request) bool

	mu       sync.Mutex
	settings AuthoritySettings
	codes    map[string]url.Values
	access   map[string]string // token to scope
	refresh  map[string]string
}

// AuthoritySettings can change while it runs.
type AuthoritySettings struct {
	// Lifetime of new tokens, in seconds. Zero gives no expiry.
	Lifetime       int
	NoRefreshToken bool
	// TokenStatus, unless zero, is the token endpoint's only answer.
	TokenStatus int
	// CallScope is needed for tools/call.
	CallScope string
}

// NewAuthority returns an authority that guards a server with that script.
func NewAuthority(script Script) *Authority {
	return &Authority{Handler: NewHandler(script), codes: map[string]url.Values{}, access: map[string]string{}, refresh: map[string]string{}}
}

// Set replaces the settings.
func (a *Authority) Set(settings AuthoritySettings) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.settings = settings
}

// Expire makes every access token invalid, and with revoke every refresh token too.
func (a *Authority) Expire(revoke bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if clear(a.access); revoke {
		clear(a.refresh)
	}
}

func (a *Authority) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	origin := "http://" + r.Host
	if !strings.HasPrefix(r.URL.Path, "/.well-known/") && !strings.HasPrefix(r.URL.Path, "/oauth/") {
		if a.guard(w, r) {
			a.Handler.ServeHTTP(w, r)
		}
		return
	}
	w.Header().Set("Content-Type", "application/json")
	a.mu.Lock()
	defer a.mu.Unlock()
	switch path, isResource := strings.CutPrefix(r.URL.Path, "/.well-known/oauth-protected-resource"); {
	case isResource:
		fmt.Fprintf(w, `{"resource":%q,"authorization_servers":[%q],"scopes_supported":["read"]}`, origin+path, origin)
	case path == "/.well-known/oauth-authorization-server":
		fmt.Fprintf(w, `{"issuer":%q,"authorization_endpoint":"%[1]s/oauth/authorize","token_endpoint":"%[1]s/oauth/token",`+
			`"registration_endpoint":"%[1]s/oauth/register","code_challenge_methods_supported":["S256"],`+
			`"token_endpoint_auth_methods_supported":["none","client_secret_basic"]}`, origin)
	case path == "/oauth/register":
		a.note("register")
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, `{"client_id":"registered","token_endpoint_auth_method":"none"}`)
	case path == "/oauth/authorize":
		query, code := r.URL.Query(), rand.Text()
		a.codes[code] = query
		a.note("authorize " + strings.Join(slices.Sorted(strings.FieldsSeq(query.Get("scope"))), " ")) // the SDK sends them in any order
		http.Redirect(w, r, query.Get("redirect_uri")+"?"+url.Values{"code": {code}, "state": {query.Get("state")}}.Encode(), http.StatusFound)
	case path == "/oauth/token":
		a.token(w, r)
	default:
		http.NotFound(w, r)
	}
}

func (a *Authority) guard(w http.ResponseWriter, r *http.Request) (allowed bool) {
	a.mu.Lock()
	scope, valid := a.access[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]
	needed := a.settings.CallScope
	a.mu.Unlock()
	switch {
	case !valid:
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.WriteHeader(http.StatusUnauthorized)
	case needed != "" && peekMessage(r).Method == "tools/call" && !slices.Contains(strings.Fields(scope), needed):
		w.Header().Set("WWW-Authenticate", `Bearer error="insufficient_scope", scope="`+needed+`"`)
		w.WriteHeader(http.StatusForbidden)
	default:
		return true
	}
	return false
}

func (a *Authority) token(w http.ResponseWriter, r *http.Request) {
	grantType, scope, valid := r.FormValue("grant_type"), r.FormValue("scope"), false
	if a.note("token " + grantType); a.settings.TokenStatus != 0 {
		w.WriteHeader(a.settings.TokenStatus)
		return
	}
	switch grantType {
	case "authorization_code":
		request := a.codes[r.FormValue("code")]
		scope, valid = request.Get("scope"), request.Get("code_challenge") == oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier"))
	case "refresh_token":
		scope, valid = a.refresh[r.FormValue("refresh_token")]
		delete(a.refresh, r.FormValue("refresh_token"))
	default:
		valid = a.CheckClient != nil && a.CheckClient(r)
	}
	if !valid || r.FormValue("resource") == "" {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `{"error":"invalid_grant"}`)
		return
	}
	token := oauth2.Token{AccessToken: "access-" + rand.Text(), TokenType: "Bearer", ExpiresIn: int64(a.settings.Lifetime)}
	if a.access[token.AccessToken] = scope; !a.settings.NoRefreshToken {
		token.RefreshToken = "refresh-" + rand.Text()
		a.refresh[token.RefreshToken] = scope
	}
	_ = json.NewEncoder(w).Encode(token)
}
