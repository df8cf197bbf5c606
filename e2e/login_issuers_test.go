package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

type members = map[string]any

func (p *protected) origin() string {
	u, _ := url.Parse(p.entry.URL)
	return "http://" + u.Host
}

// enterCode is a person at another machine.
func enterCode(ctx context.Context, _ string, code mcpkeep.DeviceCode) error {
	resp, err := get(ctx, code.URL+"?user_code="+code.Code, false)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func (p *protected) tryLogin() error {
	opts := &mcpkeep.Options{StateDir: p.dir, Login: browser, DeviceLogin: enterCode}
	return mcpkeep.Login(p.t.Context(), &config.Config{Servers: servers{"s": p.entry}}, "s", opts)
}

// logout returns what it logged.
func (p *protected) logout() string {
	log := &lockedBuffer{}
	opts := &mcpkeep.Options{StateDir: p.dir, Logger: slog.New(slog.NewTextHandler(log, nil))}
	must(p.t, mcpkeep.Logout(p.t.Context(), &config.Config{Servers: servers{"s": p.entry}}, "s", opts))
	left, _ := filepath.Glob(filepath.Join(p.dir, "tokens", "*.json"))
	equal(p.t, "records left", len(left), 0)
	return log.String()
}

// lasts checks that a stored login serves a call, and another once its token has expired.
func (p *protected) lasts() {
	p.t.Helper()
	f := p.start().proven()
	p.Expire(false)
	f.proven().close()
}

func refused(t *testing.T, err error, wants ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", wants)
	}
	contains(t, err.Error(), wants...)
}

func secretOf(r *http.Request) string {
	_, secret, _ := r.BasicAuth()
	return secret + r.FormValue("client_secret")
}

// everyFlow runs test on a server whose entry has a client with a secret, once for each flow.
func everyFlow(t *testing.T, test func(t *testing.T, p *protected)) {
	for _, flow := range []config.Flow{
		config.Browser, config.Device, config.ClientCredentials, config.JWTBearer, config.Enterprise,
	} {
		t.Run(string(flow), func(t *testing.T) {
			t.Parallel()
			p := protect(t, script{}, "/mcp")
			p.entry.OAuth = &config.OAuth{Flow: flow, ClientID: "mine", ClientSecret: "my-secret"}
			p.CheckClient = func(r *http.Request) bool { return secretOf(r) == "my-secret" }
			switch o := p.entry.OAuth; flow {
			case config.JWTBearer:
				o.AssertionFile = writeFile(t, filepath.Join(t.TempDir(), "jwt"), "workload-jwt")
			case config.Enterprise:
				p.addProvider()
			default:
			}
			test(t, p)
		})
	}
}

// addProvider gives the entry an identity provider, which refuses a secret that is not its own.
func (p *protected) addProvider() *mcptest.Authority {
	provider := mcptest.NewAuthority(script{})
	provider.Set(providerSettings(0))
	o := p.entry.OAuth
	o.Flow, o.IDPIssuer = config.Enterprise, serve(p.t, provider).URL
	o.IDPClientID, o.IDPClientSecret = "company", "idp-secret"
	return provider
}

func providerSettings(lifetime int) settings {
	return settings{Lifetime: lifetime, Refuse: func(r *http.Request) (string, string) {
		if r.Method == http.MethodPost && secretOf(r) != "idp-secret" {
			return "invalid_client", ""
		}
		return "", ""
	}}
}

func TestResourceIsSentAsTheMetadataSpellsIt(t *testing.T) {
	for _, c := range []struct{ path, resource string }{
		{"/mcp", ""}, {"/mcp", "/"}, {"/mcp", "/mcp/"}, {"/mcp/", "/mcp"}, {"/mcp?team=a", "/mcp"},
		{"/mcp?team=a", "/mcp?team=a"}, {"/mcp/v1", "/mcp"},
	} {
		p := protect(t, script{}, c.path)
		resource := p.origin() + c.resource
		metadata := members{"resource": resource}
		p.Set(settings{Points: true, Resource: metadata, Refuse: func(r *http.Request) (string, string) {
			if r.URL.Path != "/oauth/register" {
				equal(t, r.URL.Path+" for "+c.path, r.FormValue("resource"), resource)
			}
			return "", ""
		}})
		p.login().lasts()
	}
}

func TestForeignResourceGetsNoToken(t *testing.T) {
	everyFlow(t, func(t *testing.T, p *protected) {
		for _, resource := range []string{
			"https://other.example/mcp", p.origin() + "/mc", p.origin() + "/mcp/deeper", p.origin() + "/mcp?team=b", "",
		} {
			p.Set(settings{Points: true, Resource: members{"resource": resource}})
			refused(t, p.tryLogin(), p.entry.URL, fmt.Sprintf("%q", resource))
		}
		equal(t, "requests", p.Count("token")+p.Count("authorize"), 0)
		p.entry.OAuth.Resource = "api://mine"
		p.Set(settings{Resource: members{"resource": "api://mine"}})
		must(t, p.tryLogin())
	})
}

func TestCredentialsStayWithTheirIssuer(t *testing.T) {
	everyFlow(t, func(t *testing.T, p *protected) {
		var requests atomic.Int32
		other := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			p.ServeHTTP(w, r)
		})).URL
		must(t, p.tryLogin())
		p.Set(settings{Resource: members{"authorization_servers": []string{other}}})
		refused(t, p.tryLogin(), p.origin(), other)

		p.Set(settings{Resource: members{"authorization_servers": []string{other, p.origin() + "/"}}})
		must(t, p.tryLogin()) // its own is still listed

		p.Set(settings{Resource: members{"authorization_servers": []string{other}}})
		p.dir, p.entry.OAuth.Issuer = t.TempDir(), p.origin() // with no record, the entry's word holds
		refused(t, p.tryLogin(), p.origin(), other)
		equal(t, "requests to the other issuer", requests.Load(), 0)

		p.entry.OAuth.Issuer = other
		must(t, p.tryLogin())
	})
}

func TestRegisteredClientFollowsTheServerToANewIssuer(t *testing.T) {
	p := protect(t, script{}, "/mcp").login()
	p.Set(settings{Resource: members{"authorization_servers": []string{serve(t, p).URL}}})
	p.login().lasts()
	equal(t, "registrations", p.Count("register"), 2)
}

func TestEveryGrantShowsTheIssuersReason(t *testing.T) {
	quoting := settings{Refuse: func(r *http.Request) (string, string) {
		if r.URL.Path != "/oauth/token" {
			return "", ""
		}
		sent := r.FormValue("code") + r.FormValue("device_code") +
			r.FormValue("assertion") + r.FormValue("refresh_token")
		return "invalid_grant", "Policy 7 forbids\r\n<" + secretOf(r) + "> <" + sent + ">"
	}}
	everyFlow(t, func(t *testing.T, p *protected) {
		want := "invalid_grant Policy 7 forbids <[redacted]> <[redacted]>"
		if p.entry.OAuth.Flow == config.ClientCredentials {
			want = "invalid_grant Policy 7 forbids <[redacted]> <>"
		}
		p.Set(quoting)
		refused(t, p.tryLogin(), want)
		p.Set(settings{})
		must(t, p.tryLogin())
		f := p.start().proven()
		p.Set(quoting)
		p.Expire(false)
		refused(t, f.try("write", nil), want)
	})
}

func TestSecretGoesWhereAnIssuerThatDoesNotSayTakesIt(t *testing.T) {
	everyFlow(t, func(t *testing.T, p *protected) {
		silent := members{"token_endpoint_auth_methods_supported": nil}
		p.Set(settings{Issuer: silent, Refuse: func(r *http.Request) (string, string) {
			if r.Method == http.MethodPost && r.PostFormValue("client_secret") == "" {
				return "invalid_client", ""
			}
			return "", ""
		}})
		must(t, p.tryLogin())
		p.lasts()
	})
}

func TestLogoutRevokes(t *testing.T) {
	everyFlow(t, func(t *testing.T, p *protected) {
		p.Set(settings{Refuse: func(r *http.Request) (string, string) {
			if r.URL.Path == "/oauth/revoke" && secretOf(r) != "my-secret" {
				return "invalid_client", ""
			}
			return "", ""
		}})
		must(t, p.tryLogin())
		equal(t, "log", p.logout(), "")
		equal(t, "revocations", p.Count("revoke refresh_token"), 1)
	})
}

func TestLogoutDeletesWhatItCannotRevoke(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	issuer := serve(t, p)
	p.Set(settings{Resource: members{"authorization_servers": []string{issuer.URL}}})
	p.login()
	issuer.Close()
	contains(t, p.logout(), "not revoked", issuer.URL, "refused")

	p.Set(settings{Issuer: members{"revocation_endpoint": nil}})
	equal(t, "log, where there is no way to revoke", p.login().logout(), "")
	p.Set(settings{NoRefreshToken: true})
	p.login().logout()
	equal(t, "revocations", strings.Join(p.Journal("revoke "), " "), "access_token")
}

func TestOfflineAccessIsAskedForWhereItIsListed(t *testing.T) {
	for _, flow := range []config.Flow{config.Browser, config.Device} {
		p := protect(t, script{}, "/mcp")
		p.entry.OAuth.Flow = flow
		p.Set(settings{
			Issuer:    members{"scopes_supported": []string{"read", "offline_access"}},
			RefreshIf: func(login url.Values) bool { return strings.Contains(login.Get("scope"), "offline_access") },
		})
		must(t, p.tryLogin())
		p.lasts()
	}
}

func TestDPoP(t *testing.T) {
	everyFlow(t, func(t *testing.T, p *protected) {
		p.entry.URL += "?team=a" // which a proof leaves out
		p.Set(settings{DPoP: true, Nonce: "first", Points: true})
		must(t, p.tryLogin())
		f := p.start().proven() // with the stored key
		tokens := p.Count("token")
		p.Set(settings{DPoP: true, Nonce: "second", Points: true})
		concurrently(5, func(int) { must(t, f.try("write", args{ID: "w"})) })
		equal(t, "tokens spent on a new nonce", p.Count("token"), tokens)
		p.Set(settings{DPoP: true, Nonce: "third", Points: true})
		p.Expire(false)
		must(t, f.try("write", args{ID: "w"}))
		equal(t, "runs", p.Count("write w"), 6)
		equal(t, "dials", f.status().Dials, 1)
	})
}

func TestDPoPIsUsedOnlyWhereItIsRequiredOrAskedFor(t *testing.T) {
	for _, c := range []struct{ required, asked bool }{{false, false}, {true, false}, {false, true}} {
		p := protect(t, script{}, "/sse")
		p.entry.OAuth.DPoP = c.asked
		p.Set(settings{
			Resource: members{"dpop_bound_access_tokens_required": c.required},
			Issuer:   members{"dpop_signing_alg_values_supported": []string{"ES256"}},
			Refuse: func(r *http.Request) (string, string) {
				if r.URL.Path == "/oauth/token" {
					equal(t, "has a proof", r.Header.Get("DPoP") != "", c.required || c.asked)
				}
				return "", ""
			},
		})
		p.login().lasts() // this issuer ignores the proof, so its tokens go as bearer tokens
	}
}

func TestEnterpriseLoginLastsThroughTheProvider(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	p.entry.OAuth = &config.OAuth{ClientID: "mine", ClientSecret: "my-secret"}
	p.CheckClient = func(r *http.Request) bool {
		return secretOf(r) == "my-secret" && r.FormValue("assertion") == "jag for "+p.origin()
	}
	provider := p.addProvider()
	provider.Set(providerSettings(-1)) // each ID token is due for renewal
	p.Set(settings{Issuer: members{"authorization_grant_profiles_supported": []string{"urn:other"}}})
	refused(t, p.tryLogin(), "does not offer enterprise-managed")

	p.Set(settings{CallScope: "write"})
	f := p.login().start().proven() // the step-up needs nobody
	p.Set(settings{TokenStatus: http.StatusServiceUnavailable})
	p.Expire(false)
	fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "token_unavailable")
	f.close()
	p.Set(settings{})
	p.lasts() // the refresh token that was rotated on the way to that failure was kept
	equal(t, "logins at the provider", strings.Join(provider.Journal("authorize "), ";"), "openid")
	equal(t, "logins at the issuer", p.Count("authorize"), 0)

	provider.Expire(true)
	p.Expire(false)
	f = p.start()
	f.parksFor("login_needed", "mcpkeep login s")
	p.login()
	f.awaitTool("echo")
	p.logout()
	equal(t, "revocations at the provider", provider.Count("revoke refresh_token"), 1)
}

func TestEnterpriseRenewsAnIDTokenThatEndedEarly(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	p.entry.OAuth.ClientID = "mine"
	p.CheckClient = func(*http.Request) bool { return true }
	provider := p.addProvider()
	p.login()
	provider.Expire(false)
	p.lasts()
	equal(t, "refreshes at the provider", provider.Count("token refresh_token"), 1)
}

func TestDeviceLoginServesABrowserEntry(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	p.start(func(o *mcpkeep.Options) { o.DeviceLogin = enterCode }).proven().close()
	p.lasts()
	p.entry.OAuth.Flow = config.Device
	p.lasts()
	equal(t, "browser logins", p.Count("authorize"), 0)

	p.Set(settings{Issuer: members{"device_authorization_endpoint": nil}})
	refused(t, p.tryLogin(), "has no device login")
}
