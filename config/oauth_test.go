package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
)

func entryWithOAuth(t *testing.T, section string) config.Server {
	t.Helper()
	text := "mcp_servers:\n  s:\n    url: https://mcp.example.com\n    auth: oauth\n    oauth: {" + section + "}\n"
	cfg, err := config.Loader{}.Parse("c.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg.Servers["s"]
}

func TestOAuthKeysAreReadAndShownWithoutSecrets(t *testing.T) {
	entry := entryWithOAuth(t, `flow: enterprise, client_id: a, private_key_file: k, certificate_file: c,
      assertion_audience: token_endpoint, issuer: "https://i.example", resource: none, assume_pkce: true, dpop: true,
      authorize_params: {prompt: consent, api_key: "hush&hush-1234"},
      idp_issuer: "https://p.example", idp_client_id: b, idp_client_secret: hush-hush`)
	want := config.OAuth{
		Flow: config.Enterprise, ClientID: "a", PrivateKeyFile: "k",
		CertificateFile: "c", AssertionAudience: "token_endpoint",
		Issuer: "https://i.example", Resource: "none", AssumePKCE: true, DPoP: true,
		AuthorizeParams: "api_key=hush%26hush-1234&prompt=consent",
		IDPIssuer:       "https://p.example", IDPClientID: "b", IDPClientSecret: "hush-hush",
	}
	if entry.Err != nil || *entry.OAuth != want {
		t.Fatalf("got %+v, %v", entry.OAuth, entry.Err)
	}
	shown := ""
	for _, setting := range entry.Settings() {
		shown += fmt.Sprintf("%s=%s\n", setting.Key, setting.Value)
	}
	if strings.Contains(shown, "hush") || !strings.Contains(shown, `"prompt":"consent"`) {
		t.Errorf("shown as\n%s", shown)
	}
}

func TestOAuthProblems(t *testing.T) {
	for section, want := range map[string]string{
		"flow: enterprise, client_id: a":    "needs client_id, idp_issuer and idp_client_id",
		"idp_client_id: a":                  "must be enterprise",
		"certificate_file: c":               "oauth.certificate_file: needs private_key_file",
		"assertion_audience: me":            "not one of issuer, token_endpoint",
		"issuer: login.example.com":         "oauth.issuer: must be an http or https address",
		"authorize_params: a=b":             "must be a mapping",
		"authorize_params: {scope: a}":      "use oauth.scope",
		"authorize_params: {state: always}": "cannot set state",
	} {
		if err := entryWithOAuth(t, section).Err; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", section, err, want)
		}
	}
}
