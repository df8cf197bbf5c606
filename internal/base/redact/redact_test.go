package redact

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

// In each case, what stands between « and » must be masked, and all else kept.
var marked = []string{
	"Authorization: Bearer «abc» was refused",
	`{"authorization":"basic «abc»"}`,
	"map[Authorization:[Bearer «abc»]]",
	"sent bearer «a1b2c3d4», got 401",
	"Basic «dXNlcjpwYXNz» and basic «YTpi» and BASIC «dXNlcjpww6Rzcw==»",
	"postgres://me:«p@ss»@db/x and redis://:«pw»@cache",
	"GET /?token=«a»&page=2&key=«b»&api_key=«c»&client_secret=«d»",
	"PASSWORD=«hunter2» SECRET=«x» apiKey=«y»",
	`password="«two words»" secret='«a, b»' token="«a\"b»" next`,
	`"msg":"login password=\"«two words»\" failed"`,
	`password="«never closed»` + "\nnext line",
	`{"access_token": "«a b»", "password":"«a\"b»", "user":"me"}`,
	`body "{\"refresh_token\":\"«abc»\",\"n\":1}"`,
	`{'api_key': '«abc»', 'user': 'me'}`,
	"Uid=app;Pwd=«x»; MYSQL_PWD=«y» PWD=/home/me",
	"dial app:«x»@tcp(h:3306)/db",
	// These are joined here so that no scanner of repositories takes them for real.
	"«ghp" + "_0123456789abcdefghij» «github_pat" + "_0123456789abcdefghij» «glpat" + "-0123456789abcdefghij»",
	"«sk-ant" + "-api03-0123456789abcdef» «sk_live" + "_0123456789ab» «xoxb" + "-0123456789-ab» «AKIA" + "0123456789ABCDEF»",
	"«eyJ" + "hbGciOiJub25lIn0.eyJzdWIiOiJ4In0.c2ln»",

	"disk-full: task-scheduler-is-not-running and risk-assessment-of-the-day",
	"a bearer token is needed; Basic authentication and basic JavaScriptEngine setup failed",
	"monkey=1 max_tokens=5 the token expired, the password is wrong",
	`https://example.com:8443/a@b {"url":"http://a:80","email":"me@b"}`,
	`password="" token=`,
}

func TestShapes(t *testing.T) {
	for _, c := range marked {
		want := ""
		for i, part := range strings.Split(strings.ReplaceAll(c, "»", "«"), "«") {
			want += []string{part, Mask}[i%2]
		}
		got := (*Redactor)(nil).Text(strings.NewReplacer("«", "", "»", "").Replace(c))
		if again := New().Text(got); got != want || again != want {
			t.Errorf("got  %s\nthen %s\nwant %s", got, again, want)
		}
	}
}

func TestKnownSecretsInEverySpelling(t *testing.T) {
	r := New(`p&s "w/d`, "abcdef", "defghi", "first line\r\nsecond line\n", "", "ab")
	for _, text := range []string{
		`p&s "w/d`, `p%26s+%22w%2Fd`, `p&s%20%22w%2Fd`, `p&s \"w/d`, `p\u0026s \"w/d`,
		"abcdefghi", "second line", `first line\r\nsecond line`, "abc\x1b[1mdef", "abc\rdef",
	} {
		if got := r.Text("ab<" + text + ">"); got != "ab<"+Mask+">" {
			t.Errorf("%q: %q", text, got)
		}
	}
}

func TestColourHidesNoSecretAndControlsGo(t *testing.T) {
	for text, want := range map[string]string{
		"\x1b[3mtoken\x1b[0m\x1b[2m=\x1b[0mabc":       "token=" + Mask,
		"\x1b[32mghp" + "_0123456789abcdefghij\x1b[m": Mask,
		"a\r\n\tb\x1b]0;x\x07\u202e\xff":              "a\n\tb\uFFFD]0;x\uFFFD\uFFFD\uFFFD",
	} {
		if got := New().Text(text); got != want {
			t.Errorf("%q: %q, want %q", text, got, want)
		}
	}
}

func TestLearnKeepsTheLatestWhole(t *testing.T) {
	r := New("for-good")
	var all []string
	for i := range 200 {
		all = append(all, fmt.Sprintf("rotated-%03d", i))
		r.Learn(FromIssuer, all[i])
	}
	if got := r.Text("for-good rotated-000 rotated-198"); got != Mask+" rotated-000 "+Mask {
		t.Error(got)
	}
	r.Learn(FromIssuer, all...)
	if strings.Contains(r.Text(strings.Join(all, " ")), "rotated") {
		t.Error("a secret was forgotten as it was learnt")
	}
}

func TestACutSplitsNoSecret(t *testing.T) {
	const secret = "hunter2-and-more"
	r := New(secret)
	for _, c := range []struct{ got, want string }{
		{r.Excerpt("abc "+secret, 8), "abc [re…"},
		{r.Excerpt("日本語", 3), "日本語"},
		{r.Excerpt("日本語だ", 3), "日本…"},
		{r.Unfinished("it is hunter2"), "it is " + Mask},
		{r.Unfinished("hunter2 it is"), "hunter2 it is"},
	} {
		if c.got != c.want {
			t.Errorf("%q, want %q", c.got, c.want)
		}
	}
	// Masking shrinks the text, which brings the end of what was read into view.
	for length := 16<<10 + 370; length < 16<<10+400; length++ {
		if got := r.Excerpt("token="+strings.Repeat("x", length)+" "+secret, 100); strings.Contains(got, "hunt") {
			t.Fatal(got)
		}
	}
}

func TestSecretsOfAnEndpoint(t *testing.T) {
	type settings = map[string]string
	for _, c := range []struct {
		url  string
		args []string
		env  settings
		want string
	}{
		{url: "https://me:pass@h/mcp?api_key=abcd&page=2", want: "abcd bWU6cGFzcw pass"},
		{url: "https://onlytoken@h/s/0123456789abcdef01234567/mcp", want: "0123456789abcdef01234567 b25seXRva2VuOg onlytoken"},
		{args: []string{"--api-key", "abcd", "--token=efgh", "--port", "8080", "/srv/keys"}, want: "abcd efgh"},
		{args: []string{"-e", "API_KEY=abcd", "--env=DB_PASSWORD=efgh", "--header=X-Api-Key: ijkl"}, want: "abcd efgh ijkl"},
		{args: []string{"--db=postgres://me:abcd@h/db", "--key-file", "/a/b", "--auth-mode", "none"}, want: "abcd"},
		{env: settings{"Authorization": "Bearer abcd"}, want: "Bearer abcd abcd"},
		{env: settings{"DB_PASS": "swordfish", "PASSPHRASE": "sesame", "ANYTHING": "x7-Fq9_zz"}, want: "sesame swordfish x7-Fq9_zz"},
		{env: settings{"NODE_ENV": "production", "ROOT": "/srv/data/x", "AUTH_MODE": "none", "MAX_TOKENS": "4096", "USE_AUTH": "true",
			"BYPASS": "always", "API": "https://example.com/v1", "Accept": "application/json"}},
	} {
		if got := strings.Join(slices.Compact(slices.Sorted(slices.Values(InEndpoint(c.url, c.args, c.env)))), " "); got != c.want {
			t.Errorf("%v: %q", c, got)
		}
	}
}

func FuzzText(f *testing.F) {
	for _, c := range marked {
		f.Add(c, "\x1b[0m", c)
	}
	f.Fuzz(func(t *testing.T, before, inside, after string) {
		const head, tail = "Zq7§", "§9Qz"
		if strings.Contains(before+after, "§") {
			t.Skip("the text could spell the secret's ends itself")
		}
		secret := head + inside + tail
		got := New(append(InEndpoint(before, []string{inside, after}), secret)...).Text(before + secret + after)
		if strings.Contains(got, head) || strings.Contains(got, tail) || !utf8.ValidString(got) ||
			strings.ContainsFunc(got, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
			t.Errorf("%q", got)
		}
	})
}

func TestAShellsFolderIsNoPassword(t *testing.T) {
	for _, name := range []string{"PWD", "OLDPWD"} {
		if found := InSetting(name, t.TempDir()); len(found) != 0 {
			t.Errorf("%s: a folder was taken for the secrets %q", name, found)
		}
		if found := InSetting(name, "hunter2hunter2"); len(found) == 0 {
			t.Errorf("%s: a password was missed", name)
		}
	}
}
