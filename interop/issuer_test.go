//go:build interop && unix

package interop_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

var issuersForm = regexp.MustCompile(`(?s)<form [^>]*action="([^"]+)".*?name="prompt" value="(\w+)"`)

// logInAsAnn is a person with a browser, who fills in oidc-provider's pages until they lead to the callback.
func logInAsAnn(ctx context.Context, _, authURL string) (redirect string, err error) {
	jar, _ := cookiejar.New(nil) // cannot fail
	browser := &http.Client{Jar: jar, CheckRedirect: func(next *http.Request, _ []*http.Request) error {
		if next.URL.Path == "/callback" {
			redirect = next.URL.String()
			return http.ErrUseLastResponse
		}
		return nil
	}}
	defer browser.CloseIdleConnections()
	method, address, fields := http.MethodGet, authURL, url.Values{}
	for range 3 { // the login page, the consent page, and the way back
		request, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(fields.Encode()))
		if err != nil {
			return "", err
		}
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		response, err := browser.Do(request)
		if err != nil {
			return "", err
		}
		page, _ := io.ReadAll(response.Body) // a cut page has no form
		_ = response.Body.Close()
		if redirect != "" {
			return redirect, nil
		}
		form := issuersForm.FindStringSubmatch(string(page))
		if form == nil {
			return "", fmt.Errorf("%s has no form: %s", response.Request.URL, page)
		}
		method, address = http.MethodPost, form[1]
		fields = url.Values{"prompt": {form[2]}, "login": {"ann"}, "password": {"any"}}
	}
	return "", fmt.Errorf("the issuer still asks at %s", address)
}

func TestALoginAtOIDCProviderOutlastsItsFirstToken(t *testing.T) {
	sandbox(t, func(t *testing.T) {
		address := freeAddress(t)
		server := startDaemon(t, address, installed(t, "node"), "issuer.mjs", freeAddress(t), address)
		entry, stateDir := config.Server{URL: server.url()}, t.TempDir()
		cfg := &config.Config{Servers: map[string]config.Server{"s": entry}}
		must(t, mcpkeep.Login(t.Context(), cfg, "s", &mcpkeep.Options{StateDir: stateDir, Login: logInAsAnn}))

		// Neither supervisor can log in. The issuer takes each of a public client's refresh tokens only once.
		outlastToken := func(sup *mcpkeep.Supervisor) {
			text, err := callOnce(t.Context(), sup, "whoami", `{}`)
			must(t, err)
			var expiry int64
			if _, err := fmt.Sscanf(text, "ann until %d", &expiry); err != nil {
				t.Fatalf("%q: %v", text, err)
			}
			await(t, "the token's end", func() bool { return time.Now().Unix() > expiry })
		}
		first := supervise(t, entry, &mcpkeep.Options{StateDir: stateDir})
		outlastToken(first)
		outlastToken(first)
		must(t, first.Close(t.Context()))
		second := supervise(t, entry, &mcpkeep.Options{StateDir: stateDir})
		expect(t, second, "whoami", `{}`, "ann until")
		assert.Lacks(t, readFile(t, server.log.Name()), "grant.error", "revoked")

		must(t, second.Logout(t.Context(), "s"))
		assert.Contains(t, readFile(t, server.log.Name()), "a grant was revoked")
	})
}
