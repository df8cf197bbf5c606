package redact

import (
	"encoding/base64"
	"strings"
	"testing"
)

func TestBasicCredentialsAreMaskedInEitherForm(t *testing.T) {
	for address, login := range map[string]string{
		"https://ada:open%20sesame@mcp.example.com/mcp": "ada:open sesame",
		"http://only-a-key@mcp.example.com":             "only-a-key:",
		"https://ada:pw@mcp.example.com":                "ada:pw",
	} {
		sent := base64.StdEncoding.EncodeToString([]byte(login))
		got := New(InURL(address)...).Known(`{"seen":"` + sent + `"}`)
		if strings.ReplaceAll(got, "=", "") != `{"seen":"`+Mask+`"}` {
			t.Errorf("for %s, got %s", address, got)
		}
	}
	header := "Basic " + base64.StdEncoding.EncodeToString([]byte("ada:open sesame"))
	if got := New(InSetting("Authorization", header)...).Known("not open sesame"); got != "not "+Mask {
		t.Errorf("got %s", got)
	}
}
