package mcptest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
)

// Authority is an OAuth authorization server with single-use refresh tokens, and the MCP server that
// it guards, on whichever origins it is served. Its authorization endpoint approves at once.
type Authority struct {
	*Handler
	// CheckClient, if set, judges a token request that has no code or refresh token.
	CheckClient func(*http.Request) bool

	mu       sync.Mutex
	settings AuthoritySettings
	// Each holds the request that began the grant, by its code or token.
	codes, devices, access, refresh map[string]url.Values
	proofs                          map[string]bool // the ids of DPoP proofs that have been used
}

// AuthoritySettings can change while it runs.
type AuthoritySettings struct {
	// Lifetime of new tokens, in seconds. Zero gives no expiry.
	Lifetime       int
	NoRefreshToken bool
	// RefreshIf, unless nil, says whether a login that began with this request gets a refresh token.
	RefreshIf func(login url.Values) bool
	// TokenStatus, unless zero, is the token endpoint's only answer.
	TokenStatus int
	// CallScope is needed for tools/call.
	CallScope string
	// Points puts resource_metadata in the server's challenge.
	Points bool
	// Resource and Issuer change members of the two metadata documents. A nil member is left out.
	Resource, Issuer map[string]any
	// Refuse, unless nil, sees each request under /oauth/, and may answer with an error code and its
	// description. Without it, a token request must name a resource.
	Refuse func(*http.Request) (code, description string)
	// Register, unless nil, sees the body of each registration, and may refuse it with an error code.
	Register func(metadata map[string]any) (code string)
	// Open, unless nil, says which methods need no token.
	Open func(method string) bool
	// MetadataURL replaces the address that Points gives.
	MetadataURL string
	// DPoP binds every token to a key. Nonce, unless empty, must then be in each proof.
	DPoP  bool
	Nonce string
}

// NewAuthority returns an authority that guards a server with that script.
func NewAuthority(script Script) *Authority {
	return &Authority{
		Handler: NewHandler(script), proofs: map[string]bool{},
		codes: map[string]url.Values{}, devices: map[string]url.Values{},
		access: map[string]url.Values{}, refresh: map[string]url.Values{},
	}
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
	clear(a.access)
	if revoke {
		clear(a.refresh)
	}
}

const resourceMetadataPath = "/.well-known/oauth-protected-resource"

func requestOrigin(r *http.Request) string {
	if r.TLS != nil {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

func (a *Authority) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !strings.HasPrefix(r.URL.Path, "/.well-known/") && !strings.HasPrefix(r.URL.Path, "/oauth/") {
		if a.guard(w, r) {
			a.Handler.ServeHTTP(w, r)
		}
		return
	}
	w.Header().Set("Content-Type", "application/json")
	a.mu.Lock()
	defer a.mu.Unlock()
	origin := requestOrigin(r)
	switch path, isResource := strings.CutPrefix(r.URL.Path, resourceMetadataPath); {
	case isResource:
		writeMetadata(w, a.settings.Resource, map[string]any{
			"resource": origin + path, "authorization_servers": []string{origin}, "scopes_supported": []string{"read"},
		})
	case path == "/.well-known/oauth-authorization-server":
		writeMetadata(w, a.settings.Issuer, map[string]any{
			"issuer": origin, "authorization_endpoint": origin + "/oauth/authorize",
			"token_endpoint":        origin + "/oauth/token",
			"registration_endpoint": origin + "/oauth/register", "revocation_endpoint": origin + "/oauth/revoke",
			"device_authorization_endpoint":         origin + "/oauth/device",
			"code_challenge_methods_supported":      []string{"S256"},
			"token_endpoint_auth_methods_supported": []string{"none", "client_secret_basic"},
		})
	case strings.HasPrefix(path, "/oauth/"):
		a.serveEndpoint(w, r)
	default:
		http.NotFound(w, r)
	}
}

func writeMetadata(w http.ResponseWriter, changes, document map[string]any) {
	maps.Copy(document, changes)
	maps.DeleteFunc(document, func(_ string, member any) bool { return member == nil })
	_ = json.NewEncoder(w).Encode(document)
}

func (a *Authority) guard(w http.ResponseWriter, r *http.Request) (allowed bool) {
	a.mu.Lock()
	settings, scheme := a.settings, "Bearer"
	if settings.DPoP {
		scheme = "DPoP"
	}
	token, _ := strings.CutPrefix(r.Header.Get("Authorization"), scheme+" ")
	grant, valid := a.access[token]
	key, proofError := a.checkProof(w, r, token)
	a.mu.Unlock()

	status, params := http.StatusUnauthorized, []string{}
	needed := settings.CallScope
	lacksScope := needed != "" && !slices.Contains(strings.Fields(grant.Get("scope")), needed)
	switch {
	case !valid && settings.Open != nil && settings.Open(peekMessage(r).Method):
		return true
	case !valid:
	case proofError != "":
		params = append(params, fmt.Sprintf("error=%q", proofError))
	case key != grant.Get(boundKey):
		params = append(params, `error="invalid_token"`)
	case lacksScope && peekMessage(r).Method == "tools/call":
		status = http.StatusForbidden
		params = append(params, `error="insufficient_scope"`, fmt.Sprintf("scope=%q", needed))
	default:
		return true
	}
	if settings.Points {
		address := cmp.Or(settings.MetadataURL, requestOrigin(r)+resourceMetadataPath+r.URL.Path)
		params = append(params, fmt.Sprintf("resource_metadata=%q", address))
	}
	w.Header().Set("WWW-Authenticate", strings.TrimSpace(scheme+" "+strings.Join(params, ", ")))
	w.WriteHeader(status)
	return false
}
