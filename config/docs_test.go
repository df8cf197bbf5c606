package config_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
)

const manual = "../docs/reference/config.md"

func TestTheManualsExamplesLoad(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(read(t, manual), -1)
	if len(blocks) == 0 {
		t.Fatal("no examples found")
	}
	l := config.Loader{Lookup: func(string) (string, bool) { return token, true }}
	for _, block := range blocks {
		cfg, err := l.Parse("example.yaml", []byte(block[1]))
		if err != nil {
			t.Fatal(err)
		}
		clean(t, cfg)
		if err := validate(t, block[1]); err != nil {
			t.Error(err)
		}
	}
}

func TestTheManualNamesEveryKey(t *testing.T) {
	text, signIn := read(t, manual), read(t, "../docs/reference/oauth.md")
	for _, key := range schemaKeys(t) {
		inSignIn := strings.HasPrefix(key, "oauth.") && namesOAuthKey(signIn, key)
		if !inSignIn && !strings.Contains(text, "`"+key+"`") {
			t.Errorf("%s lacks %s", manual, key)
		}
	}
}

// The page on sign-in may leave out the section's name.
func namesOAuthKey(page, key string) bool {
	return strings.Contains(page, "`"+key+"`") || strings.Contains(page, "`"+strings.TrimPrefix(key, "oauth.")+"`")
}
