package redact

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// In each value, what stands between « and » is a secret.
var valuesWithSecrets = []string{
	`{"apiKey":"«s3cr3t»","region":"eu-west-1"}`,
	`{"db":{"user":"app","password":"«two words»"},"pin_secret":«123456»}`,
	`{"Authorization":"«Bearer s3cr3t»","Notion-Version":"2022-06-28"}`,
	`{"headers":{"X-Tenant":"«t-9f8e7d6c»","Accept":"application/json"}}`,
	`[{"name":"X-Api-Key","value":"«s3cr3t»"},{"tokens":["«first»","«second»"]}]`,
	`{"args":["--password","«s3cr3t»","--port","5432"]}`,
	`{"dsn":"host=h password=«s3cr3t»","more":"{\"pwd\":\"«other»\"}"}`,
	`{'password': '«s3cr3t»', user: 'app', apiKey: «other»,}`,
	"user: app\npassword: «two words»\nport: 5432",

	"app:«s3cr3t»@tcp(h:3306)/db",
	"app@server:«p@ss/w:rd»@tcp(h:3306)/db?tls=true",
	"app:«s3cr3t»@unix(/run/mysql.sock)/db",
	"app:«/YWJj+ZGVm»@/db",
	"app:«s3cr3t»@db.internal:5432/db",
	"app:«s3cr3t»@127.0.0.1:5432",
	"mysql://app:«s3cr3t»@tcp(h:3306)/db",
	"mongodb://app:«s3cr3t»@a:1,b/db",
	"postgres://app:«un/esc#aped?%»@h/db",
	"redis://:«first»@a:1,redis://:«second»@b:2",
	"jdbc:postgresql://h/db?user=app&password=«s3cr3t»&ssl=true",
	"jdbc:sqlserver://h:1433;user=app;password=«s3cr3t»;encrypt=true",
	"jdbc:oracle:thin:app/«s3cr3t»@h:1521:db",
	"app/«s3cr3t»@//h/db",

	"host=h password=«s3cr3t» dbname=main",
	"host=h password = '«two words»' dbname=main",
	"Uid=app;Pwd=«s3cr3t»;",
	"Server=h; User Id=app; Password=«two words»; Encrypt=true",
	"Driver={ODBC Driver 18};PWD={«semi;colon»};Database=main",
	"AccountName=app;AccountKey=«YWJj+/ZGVm==»;EndpointSuffix=example.net",
	"cache:6379,password=«s3cr3t»,ssl=True",
	"/data/app.db?_auth_pass=«s3cr3t»&cache=shared",
	"exec server --password «s3cr3t» --port 5432",
	"env API_KEY=«s3cr3t» node server.js",
}

var unmark = strings.NewReplacer("«", "", "»", "")

// placesOf returns what is found with value in each place that an entry can have it.
func placesOf(value string) map[string]*Redactor {
	return map[string]*Redactor{
		"a variable":             New(InSetting("CONFIG", value)...),
		"a plain-named variable": New(InSetting("DB_PATH", value)...),
		"an argument":            New(InArgs([]string{value})...),
		"a flag's value":         New(InArgs([]string{"--config=" + value})...),
		"docker's -e":            New(InArgs([]string{"-e", "CONFIG=" + value})...),
	}
}

func TestASecretWithinAValueIsKnownByItself(t *testing.T) {
	for _, c := range valuesWithSecrets {
		value, shown := unmark.Replace(c), ""
		for i, part := range strings.Split(strings.ReplaceAll(c, "»", "«"), "«") {
			if i%2 == 0 {
				shown += part
				continue
			}
			shown += Mask
			for place, r := range placesOf(value) {
				if got := r.Known(strings.TrimPrefix(part, "Bearer ")); got != Mask {
					t.Errorf("%s in %s: %s", value, place, got)
				}
			}
		}
		if got := New(InArgs([]string{value})...).Known(value); got != shown {
			t.Errorf("got  %s\nwant %s", got, shown)
		}
	}
}

func TestASecretWithinAValueIsKnownAsTheServerReadsIt(t *testing.T) {
	for value, secret := range map[string]string{
		`{"password":"p\u00e4ss\"\/"}`:   `päss"/`,
		"mongodb://app:p%40ss@a:1,b/db":  "p@ss",
		`host=h password='it\'s'`:        "it's",
		`Server=h;Password="say ""hi"""`: `say "hi"`,
		"Server=h;Pwd={a}}b;c}":          "a}b;c",
	} {
		r := New(InArgs([]string{value})...)
		if got := r.Known(secret); got != Mask || !strings.Contains(r.Known(value), Mask) {
			t.Errorf("%s: %s, and %s", value, got, r.Known(value))
		}
	}
}

func TestOrdinaryArgumentsHoldNoSecret(t *testing.T) {
	for _, arg := range []string{
		"@scope/auth-server@1.2.3", "alias@npm:real@2.0.0", "npm:package@latest", "jsr:@std/http", "owner/repo@main",
		"ghcr.io/owner/keycloak:latest", "image:stable@sha256:0123", "git@example.com:owner/repo.git",
		"git+https://example.com:8443/owner/repo@main", "https://oauth.example.com:8443/mcp", `C:\Users\me\keys`,
		`{"author":"Jane Doe","maxTokens":4096,"keyFile":"/a/key.pem","useAuth":true,"model":"large-2026"}`,
		"Server=h;Authentication=ActiveDirectoryDefault;Encrypt=true", "echo error: missing API key: see the manual",
	} {
		if secrets := InArgs([]string{arg}); len(secrets) > 0 {
			t.Errorf("%s: %q", arg, secrets)
		}
	}
}

func TestTheHostsProxyPasswordIsASecret(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://me:p%40ss-1@proxy.invalid:3128")
	t.Setenv("all_proxy", "me:pass-2@proxy.invalid:1080")
	if got := New(InEndpoint("", nil)...).Known("p@ss-1 pass-2 proxy.invalid"); got != Mask+" "+Mask+" proxy.invalid" {
		t.Error(got)
	}
}

func TestAnyPasswordIsFoundInAnyFormat(t *testing.T) {
	formats := map[string]string{ // and the characters that cannot stand bare in each
		`{"a":{"password":"S"}}`: `"\`, "app:S@tcp(h)/db": "", "mongodb://app:S@a:1,b/db": " ",
		"host=h password=S port=1": ` ;`, "Uid=app;Pwd=S;Port=1": ";", "h:1,password=S,ssl=1": ",",
	}
	const characters = `abcXYZ019 !"#$%&'()*+,-./:;<=>?@[\]^_{|}~é`
	for format, barred := range formats {
		random := rand.New(rand.NewPCG(1, 2))
		for range 300 {
			password := "a"
			for len(password) < 10 {
				if r := []rune(characters)[random.IntN(len(characters)-1)]; !strings.ContainsRune(barred, r) {
					password += string(r)
				}
			}
			password += "z"
			value := strings.Replace(format, "S", password, 1)
			if got := New(InArgs([]string{value})...).Known(password); got != Mask {
				t.Errorf("%s: %s", value, got)
			}
		}
	}
}

func FuzzInArgs(f *testing.F) {
	for _, c := range valuesWithSecrets {
		f.Add(unmark.Replace(c))
	}
	f.Fuzz(func(t *testing.T, value string) {
		// Whatever stands beside it, a password is found.
		quoted, _ := json.Marshal(value)
		document := `{"other":` + string(quoted) + `,"password":"Zq7-9Qz"}`
		if !slices.Contains(InArgs([]string{value, document}), "Zq7-9Qz") {
			t.Errorf("not found in %s", document)
		}
	})
}
