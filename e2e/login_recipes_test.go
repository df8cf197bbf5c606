package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"math/big"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcpkeep/mcpkeep/config"
)

// recipe gives p the oauth section of an entry in docs/guides/login.md.
func (p *protected) recipe(server string) *config.OAuth {
	manual, err := os.ReadFile("../docs/guides/login.md")
	must(p.t, err)
	loader := config.Loader{Lookup: func(string) (string, bool) { return "my-secret", true }}
	for _, block := range strings.Split(string(manual), "```yaml\n")[1:] {
		text, _, _ := strings.Cut(block, "```")
		cfg, err := loader.Parse("recipe.yaml", []byte(text))
		must(p.t, err)
		if entry, found := cfg.Servers[server]; found {
			must(p.t, entry.Err)
			p.entry.OAuth = entry.OAuth
			entry.OAuth.RedirectPort, entry.OAuth.RedirectURI = 0, "" // any free port
			return entry.OAuth
		}
	}
	p.t.Fatalf("docs/guides/login.md has no entry %s", server)
	return nil
}

func TestGoogleRecipe(t *testing.T) {
	p := protect(t, script{}, "/mcp")
	p.Set(settings{
		Resource: members{"authorization_servers": []string{p.origin() + "/"}},
		Issuer:   members{"registration_endpoint": nil, "scopes_supported": []string{"openid", "email", "profile"}},
		RefreshIf: func(login url.Values) bool { // for an account that has consented before
			return login.Get("access_type") == "offline" && login.Get("prompt") == "consent"
		},
		Refuse: func(r *http.Request) (string, string) {
			if strings.Contains(r.FormValue("scope"), "offline_access") {
				return "invalid_scope", ""
			}
			return "", ""
		},
	})
	refused(t, p.tryLogin(), "oauth.client_id")
	p.recipe("calendar").Issuer = p.origin()
	p.login().lasts()
}

const tenant = "aaaabbbb-0000-cccc-1111-dddd2222eeee"

// entra returns a server that names the address for all tenants of an issuer like Entra.
func entra(t *testing.T) (p *protected, login string) {
	p = protect(t, script{}, "/mcp")
	mux := http.NewServeMux()
	login = serve(t, mux).URL
	mux.HandleFunc("/{tenant}/v2.0/.well-known/openid-configuration", func(w http.ResponseWriter, r *http.Request) {
		base, named := login+"/"+r.PathValue("tenant"), login+"/"+tenant
		if r.PathValue("tenant") == "common" {
			named = login + "/{tenantid}"
		}
		fmt.Fprintf(w, `{"issuer":"%s/v2.0","authorization_endpoint":"%s/oauth2/v2.0/authorize",
			"token_endpoint":"%[2]s/oauth2/v2.0/token","scopes_supported":["openid","offline_access"],
			"token_endpoint_auth_methods_supported":["client_secret_post","private_key_jwt","client_secret_basic"]}`,
			named, base)
	})
	mux.HandleFunc("/{tenant}/oauth2/v2.0/{endpoint}", func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = "/oauth/" + r.PathValue("endpoint")
		p.ServeHTTP(w, r)
	})
	p.Set(settings{
		Resource:  members{"authorization_servers": []string{login + "/common/v2.0"}},
		RefreshIf: func(login url.Values) bool { return strings.Contains(login.Get("scope"), "offline_access") },
		Refuse: func(r *http.Request) (string, string) {
			switch {
			case r.Form.Has("resource"):
				return "invalid_target", "AADSTS9010010: the resource does not match the scopes"
			case r.FormValue("prompt") == "consent":
				return "access_denied", "only an administrator may consent"
			case !strings.Contains(r.FormValue("scope"), "api://reports/.default"):
				return "invalid_scope", ""
			}
			return "", ""
		},
	})
	return p, login
}

func TestEntraRecipeForAPerson(t *testing.T) {
	p, login := entra(t)
	p.recipe("reports").AssumePKCE = false
	refused(t, p.tryLogin(), "does not advertise PKCE", "oauth.assume_pkce")
	p.recipe("reports").Resource = ""
	refused(t, p.tryLogin(), "AADSTS9010010")
	p.recipe("reports").Issuer = login + "/example.onmicrosoft.com/v2.0"
	refused(t, p.tryLogin(), "example.onmicrosoft.com", tenant)
	p.recipe("reports")
	p.login().lasts()
	p.login() // the record's issuer is still the server's
}

func TestEntraRecipeForAService(t *testing.T) {
	p, login := entra(t)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	thumbprint := sha256.Sum256(certificate)
	p.CheckClient = func(r *http.Request) bool {
		assertion, err := jwt.Parse(r.FormValue("client_assertion"),
			func(*jwt.Token) (any, error) { return key.Public(), nil },
			jwt.WithValidMethods([]string{"PS256"}), jwt.WithAudience(login+"/"+tenant+"/oauth2/v2.0/token"))
		return err == nil && assertion.Header["x5t#S256"] == base64.RawURLEncoding.EncodeToString(thumbprint[:])
	}
	both := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})) +
		string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
	o := p.recipe("nightly")
	o.Issuer = strings.Replace(o.Issuer, "https://login.microsoftonline.com", login, 1)
	o.CertificateFile = writeFile(t, filepath.Join(t.TempDir(), "both.pem"), both)
	o.PrivateKeyFile = o.CertificateFile
	p.lasts()

	_, otherKey := newKey(t)
	o.PrivateKeyFile = writeFile(t, filepath.Join(t.TempDir(), "other.pem"), otherKey)
	refused(t, p.tryLogin(), "no PEM certificate for the key")
}
