package e2e

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

var listsOffline = members{"scopes_supported": []string{"openid", "offline_access"}}

func TestClientIsRegisteredForWhatItWillAsk(t *testing.T) {
	p, allowed := protect(t, script{}, "/mcp"), ""
	p.Set(settings{ // as Hydra does
		Issuer: listsOffline,
		Register: func(metadata members) string {
			allowed, _ = metadata["scope"].(string)
			return ""
		},
		Refuse: func(r *http.Request) (string, string) {
			if r.URL.Path == "/oauth/authorize" && r.FormValue("scope") != allowed {
				return "invalid_scope", ""
			}
			return "", ""
		},
	})
	p.login().lasts()
	equal(t, "scope", allowed, "read offline_access")
}

func TestRegistrationYieldsWhatItsIssuerRefuses(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	p.Set(settings{
		Issuer: members{"token_endpoint_auth_methods_supported": []string{"client_secret_post"}},
		Register: func(metadata members) string {
			if metadata["scope"] != nil || metadata["token_endpoint_auth_method"] != "client_secret_post" {
				return "invalid_client_metadata"
			}
			return ""
		},
		Refuse: func(r *http.Request) (string, string) {
			if r.URL.Path == "/oauth/token" {
				equal(t, "the secret in the form", r.FormValue("client_secret"), "registered-secret")
			}
			return "", ""
		},
	})
	p.login().lasts()
}

func TestSecretGoesTheOneWayThatItsClientHas(t *testing.T) {
	both := members{"token_endpoint_auth_methods_supported": []string{"client_secret_post", "client_secret_basic"}}
	for _, way := range []string{"client_secret_basic", "client_secret_post"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			everyFlow(t, func(t *testing.T, p *protected) {
				named := false
				p.Set(settings{Issuer: both, Refuse: func(r *http.Request) (string, string) {
					if r.Method == http.MethodPost && r.PostForm.Has("client_secret") != (way == "client_secret_post") {
						equal(t, "another way than the entry's was tried", named, false)
						return "invalid_client", ""
					}
					return "", ""
				}})
				for _, named = range []bool{false, true} {
					if named {
						p.entry.OAuth.TokenEndpointAuthMethod = way
					}
					must(t, p.tryLogin())
					p.lasts()
					equal(t, "log", p.logout(), "")
				}
			})
		})
	}
}

func TestOfflineAccessComesWithConsent(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	p.Set(settings{
		Lifetime: 3600, Issuer: listsOffline, // as oidc-provider does
		RefreshIf: func(login url.Values) bool { return login.Get("prompt") == "consent" },
	})
	p.login().lasts()

	p.entry.OAuth.AuthorizeParams = "prompt="
	log := &lockedBuffer{}
	opts := &mcpkeep.Options{Login: browser, Logger: slog.New(slog.NewTextHandler(log, nil))}
	must(t, mcpkeep.Login(t.Context(), &config.Config{Servers: servers{"s": p.entry}}, "s", opts))
	contains(t, log.String(), "no refresh token")
}

func TestOfflineAccessNeverReplacesTheDefaultScope(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	p.Set(settings{Issuer: listsOffline, Resource: members{"scopes_supported": nil}})
	p.login()
	equal(t, "scope", strings.Join(p.Journal("authorize "), ""), "")
}

// hidden returns a server whose metadata is named only in its refusal of one method.
func hidden(t *testing.T, guarded string) *protected {
	p := protect(t, script{}, "/mcp")
	p.entry = config.Server{URL: serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/.well-known/") {
			http.NotFound(w, r)
			return
		}
		p.ServeHTTP(w, r)
	})).URL + "/mcp"}
	p.Set(settings{
		Points: true, MetadataURL: serve(t, p).URL + "/.well-known/oauth-protected-resource",
		Resource: members{"resource": p.entry.URL}, Open: func(method string) bool { return method != guarded },
	})
	return p
}

func TestLoginFindsTheChallengeOfAnyMethod(t *testing.T) {
	for _, method := range []string{"initialize", "tools/list"} {
		hidden(t, method).login().lasts()
	}
	for _, o := range []*config.OAuth{nil, {}} {
		p := hidden(t, "tools/call")
		p.entry.OAuth = o
		f := p.start().ready()
		fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "login_needed")
		f.close()
		p.login().lasts() // shares nothing with f but the folder
	}
}

func TestPythonIssuerGetsTheFieldsThatItMisses(t *testing.T) {
	for _, o := range []config.OAuth{{}, {ClientID: "mine", ClientSecret: "my-secret"}} {
		p := protect(t, script{}, "/mcp")
		p.entry.OAuth = &o
		p.Set(settings{Refuse: func(r *http.Request) (string, string) {
			switch {
			case r.URL.Path == "/oauth/token" && !r.PostForm.Has("client_id"):
				return "unauthorized_client", "Missing client_id"
			case r.URL.Path == "/oauth/revoke" && !r.PostForm.Has("client_secret"):
				return "invalid_request", "client_secret: Field required"
			}
			return "", ""
		}})
		equal(t, "log", p.login().logout(), "")
		equal(t, "revocations", p.Count("revoke refresh_token"), 1)
	}
}

func TestTwoProjectsCallWithTheirOwnAssertions(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	var seen []string
	p.CheckClient = func(r *http.Request) bool {
		seen = append(seen, r.FormValue("assertion"))
		return true
	}
	dir := t.TempDir()
	for _, project := range []string{"a", "b", "a"} {
		p.entry.OAuth = &config.OAuth{Flow: config.JWTBearer, AssertionFile: writeFile(t, dir+"/"+project, project+"'s")}
		p.start().proven().close()
	}
	equal(t, "tokens", fmt.Sprint(seen), "[a's b's]")
}
