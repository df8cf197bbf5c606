package e2e

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
)

type settings = mcptest.AuthoritySettings

// A protected server has a state directory, as an agent and the CLI would share.
type protected struct {
	*mcptest.Authority
	t     *testing.T
	entry config.Server
	dir   string
}

func protect(t *testing.T, s script, path string) *protected {
	a := mcptest.NewAuthority(s)
	return &protected{a, t, config.Server{URL: serve(t, a).URL + path, OAuth: &config.OAuth{}}, t.TempDir()}
}

func get(ctx context.Context, url string, follow bool) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{DisableKeepAlives: true}
	if follow {
		return (&http.Client{Transport: transport}).Do(req)
	}
	return transport.RoundTrip(req)
}

func browser(ctx context.Context, _, authURL string) (string, error) {
	resp, err := get(ctx, authURL, true)
	if err != nil {
		return "", err
	}
	return "", resp.Body.Close()
}

func attended(o *mcpkeep.Options) { o.Login = browser }

func (p *protected) login() *protected {
	p.t.Helper()
	must(p.t, mcpkeep.Login(p.t.Context(), &config.Config{Servers: servers{"s": p.entry}}, "s", &mcpkeep.Options{StateDir: p.dir, Login: browser}))
	return p
}

func (p *protected) start(configure ...func(*mcpkeep.Options)) *fixture {
	return start(p.t, p.entry, append(configure, stateDir(p.dir))...)
}

func (p *protected) record() (path, text string) {
	paths, _ := filepath.Glob(filepath.Join(p.dir, "tokens", "*.json"))
	if len(paths) != 1 {
		p.t.Fatalf("token files: %v", paths)
	}
	data, _ := os.ReadFile(paths[0])
	return paths[0], string(data)
}

func TestFirstDialLogsInAndTenCallsShareOneRefresh(t *testing.T) {
	for _, p := range []*protected{protect(t, script{}, "/mcp"), protect(t, script{Modern: true}, "/mcp"), protect(t, script{}, "/sse")} {
		f := p.start(attended).proven()
		for round := 1; round <= 2; round++ {
			p.Expire(false)
			concurrently(10, func(int) { must(t, f.try("write", args{ID: "w"})) })
			equal(t, "refreshes", p.Count("token refresh_token"), round)
		}
		equal(t, "runs", p.Count("write w"), 20)
		equal(t, "dials", f.status().Dials, 1)
		f.close()
		p.start().proven() // a second start needs nobody
		equal(t, "logins", p.Count("authorize"), 1)
		path, _ := p.record()
		if info, _ := os.Stat(path); runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
			t.Errorf("mode %v", info.Mode())
		}
		equal(t, "a token is logged", strings.Contains(f.log.String(), "access-"), false)
	}
}

func TestFiveProcessesShareOneRefresh(t *testing.T) {
	p := protect(t, script{}, "/mcp").login()
	var hosts []*exec.Cmd
	var triggers []io.Closer
	for range 5 {
		host := hostProcess(t, p.entry, p.dir, 4)
		host.Stderr = os.Stderr
		in, inErr := host.StdinPipe()
		out, outErr := host.StdoutPipe()
		must(t, errors.Join(inErr, outErr, host.Start()))
		equal(t, "ready", bufio.NewScanner(out).Scan(), true)
		hosts, triggers = append(hosts, host), append(triggers, in)
	}
	p.Expire(false)
	concurrently(5, func(i int) {
		if err := errors.Join(triggers[i].Close(), hosts[i].Wait()); err != nil {
			t.Error(err)
		}
	})
	equal(t, "refreshes", p.Count("token refresh_token"), 1)
	p.Expire(false)
	p.start().proven() // the stored refresh token is the live one
}

func TestTokenIsRenewedBeforeTheServerRefusesIt(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	p.Set(settings{Lifetime: 1})
	f := p.start(attended)
	eventually(t, "a refresh", func() bool { return f.try("echo", nil) == nil && p.Count("token refresh_token") > 0 })
	equal(t, "dials", f.status().Dials, 1)
}

func TestTokenEndpointOutageKeepsTheToken(t *testing.T) {
	p := protect(t, script{}, "/mcp").login()
	_, before := p.record()
	f := p.start().proven()
	p.Set(settings{TokenStatus: http.StatusServiceUnavailable})
	p.Expire(false)
	fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "token_unavailable")
	f.parksFor("token_unavailable", "503")
	_, after := p.record()
	equal(t, "the record is untouched", after == before && f.saw(states.AuthFailed) == 0, true)
	p.Set(settings{})
	f.reconnected().proven()
}

func TestExpiredTokenParksWithoutABrowserUntilALogin(t *testing.T) {
	for _, s := range []settings{{NoRefreshToken: true}, {}} {
		p := protect(t, script{}, "/mcp")
		p.Set(s)
		f := p.start(attended).proven()
		p.Expire(true)
		fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "login_needed")
		f.parksFor("login_needed", "mcpkeep login s")
		contains(t, f.Trace("s"), "suspect [grace]")
		equal(t, "logins", p.Count("authorize"), 1)
		p.login() // shares nothing with f but the folder
		f.awaitTool("echo")
		must(t, f.proven().Logout(t.Context(), "s"))
		fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "login_needed")
		must(t, f.Login(t.Context(), "s"))
		f.proven()
	}
}

func TestScopeStepUp(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	p.Set(settings{CallScope: "write"})
	f := p.start(attended).ready()
	contains(t, failure(t, f.try("write", nil), mcpkeep.ErrNotSent, "insufficient_scope").Error(), "mcpkeep login s")
	p.login()
	f.proven()
	equal(t, "scopes asked for", strings.Join(p.Journal("authorize "), "; "), "read; read write")
}

func TestPastedRedirectAndStrayCallbacks(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	p.entry.OAuth = &config.OAuth{ClientID: "mine", ClientSecret: "my-secret", Scope: "custom"}
	p.start(func(o *mcpkeep.Options) {
		o.Login = func(ctx context.Context, _, authURL string) (string, error) {
			resp, err := get(ctx, authURL, false)
			if err != nil {
				return "", err
			}
			defer resp.Body.Close()
			stray, err := get(ctx, strings.Replace(resp.Header.Get("Location"), "state=", "state=wrong", 1), false)
			if err != nil {
				return "", err
			}
			defer stray.Body.Close()
			equal(t, "a stray callback", stray.StatusCode, http.StatusBadRequest)
			return " " + resp.Header.Get("Location") + "\n", nil
		}
	}).proven()
	_, record := p.record()
	equal(t, "registered, or stored the secret", p.Count("register") > 0 || strings.Contains(record, "my-secret"), false)
	equal(t, "scope", p.Journal("authorize ")[0], "custom")
}

func TestDamagedTokenFileIsReportedAndKept(t *testing.T) {
	const lostKey = `{"version":2,"issuer":"i","grants":{"i":{"access_token":"a","dpop_bound":true}}}`
	for _, damage := range []string{`{"version":1,"gra`, `{}`, lostKey, `{"version":3}`, `{"version":4,"records":{}}`} {
		p := protect(t, script{}, "/mcp").login()
		path, _ := p.record()
		writeFile(t, path, damage)
		f := p.start()
		f.parksFor("login_needed", path)
		p.login()
		f.awaitTool("echo")
		kept, _ := filepath.Glob(filepath.Join(p.dir, "tokens", "*damaged*"))
		data, _ := os.ReadFile(kept[0])
		equal(t, "what was kept", string(data), damage)
	}
}

func TestTokensBelongToOneURLAndProfile(t *testing.T) {
	p := protect(t, script{}, "/mcp").login()
	p.start(func(o *mcpkeep.Options) { o.Profile = "other" }).parksFor("login_needed", "")
	p.entry.URL += "/other"
	p.start().parksFor("login_needed", "")
}

func TestFlowsThatNeedNoPerson(t *testing.T) {
	key, keyPEM := newKey(t)
	file := func(text string) string { return writeFile(t, filepath.Join(t.TempDir(), "credential"), text) }
	for _, oauth := range []config.OAuth{
		{Flow: config.ClientCredentials, ClientID: "id", ClientSecret: "right"},
		{Flow: config.ClientCredentials, ClientID: "id", PrivateKeyFile: file(keyPEM)},
		{Flow: config.JWTBearer, AssertionFile: file("workload-jwt\n")},
		{Flow: config.ClientCredentials, ClientID: "id", ClientSecret: "wrong"},
	} {
		p := protect(t, script{}, "/mcp")
		p.entry.OAuth = &oauth
		p.Set(settings{CallScope: "write"})
		p.CheckClient = func(r *http.Request) bool {
			_, secret, _ := r.BasicAuth()
			_, err := jwt.Parse(r.FormValue("client_assertion"), func(*jwt.Token) (any, error) { return &key.PublicKey, nil },
				jwt.WithAudience("http://"+r.Host), jwt.WithIssuer("id"), jwt.WithExpirationRequired())
			return secret == "right" || err == nil || r.FormValue("assertion") == "workload-jwt"
		}
		f := p.start()
		if oauth.ClientSecret == "wrong" {
			f.parksFor("unauthorized", "invalid_grant")
			continue
		}
		f.proven()
		p.Expire(true)
		equal(t, "dials", f.proven().status().Dials, 1)
		equal(t, "tokens: the first, a step-up and a renewal", p.Count("token "), 3)
	}
}

func TestLoginToAServerWithoutOAuthQuotesNoPage(t *testing.T) {
	site := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "<!DOCTYPE html><pre>Cannot POST</pre>", http.StatusNotFound)
	}))
	err := mcpkeep.Login(t.Context(), &config.Config{Servers: servers{"s": {URL: site.URL, OAuth: &config.OAuth{}}}}, "s",
		&mcpkeep.Options{Login: func(context.Context, string, string) (string, error) { return "", nil }})
	if err == nil || strings.Contains(err.Error(), "<") || !strings.Contains(err.Error(), "does this server use OAuth?") {
		t.Errorf("got %v", err)
	}
}
