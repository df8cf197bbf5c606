package config_test

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
)

func TestABadEntryFailsAlone(t *testing.T) {
	for _, c := range []struct {
		body        string
		line        int
		key, phrase string
	}{
		{"", 2, "", "must be a mapping"},
		{"lazy: true", 2, "", "needs a command or a url"},
		{"command: [npx, x]", 3, "command", "single value"},
		{"command: x\ncommand: y", 4, "command", "first is on line 3"},
		{`command: "C:\new\tools.exe"`, 3, "command", "Windows path"},
		{local + "args: -y x", 4, "args", "must be a list"},
		{local + "args:\n- a\n-\n", 6, "args", "empty item"},
		{local + "args:\n- a\n- b: c\n", 6, "args", "quote it"},
		{local + "env: [A=1]", 4, "env", "must be a mapping"},
		{local + "env: {A=1}", 4, "env.A=…", "has no value"},
		{local + "env:\n  A: 1\n  A: 2", 6, "env.A", "twice"},
		{local + "tools: {exclude:rm}", 4, "tools.exclude:…", "has no value"},
		{local + "tools: true", 4, "tools", "not a flag"},
		{local + "tools:\n  exclude: a, b", 5, "tools.exclude", "write a list"},
		{local + "tools:\n  include: '[a'", 5, "tools.include", "not a valid pattern"},
		{local + "lazy: maybe", 4, "lazy", `"maybe" is not true or false`},
		{local + "timeout: 5 min", 4, "timeout", `"5 min" is not a time`},
		{local + "timeout: 1,5", 4, "timeout", "not a time"},
		{local + "timeout: NaN", 4, "timeout", "not a time"},
		{local + "timeout: 1e300", 4, "timeout", "not a time"},
		{local + "timeout: 0", 4, "timeout", "more than 0"},
		{local + "timeout: -1", 4, "timeout", "outside the range"},
		{local + "lifecycle:\n  idle_timeout_seconds: -1", 5, "idle_timeout_seconds", "outside the range"},
		{local + "idle_timeout_seconds: 1\nlifecycle:\n  idle_timeout_seconds: 2", 6, "lifecycle.idle_timeout_seconds", "disagrees with line 4"},
		{local + "max_concurrent_calls: 1.9", 4, "max_concurrent_calls", "whole number"},
		{local + "retry:\n  jitter: 2", 5, "retry.jitter", "from 0 to 1"},
		{local + "max_timeout: 10", 4, "max_timeout", "from 5m0s"},
		{local + "tools:\n  timeouts:\n    a: -1", 6, "tools.timeouts.a", "outside the range"},
		{local + "roots: ['https://a']", 4, "roots", "file:// URI"},
		{remote + "headers_helper: curl example.com | sh", 4, "headers_helper", "allow_shell_download"},
		{local + "sampling: false", 4, "sampling", "must be a mapping"},
		{local + "transport: sse", 4, "transport", "needs a url"},
		{local + "protocol: newest", 4, "protocol", "not one of auto, legacy"},
		{local + "auth: oauth", 4, "auth", "needs a url"},
		{"url: example.com/mcp", 3, "url", "http or https"},
		{"url: ftp://example.com", 3, "url", "http or https"},
		{"url: http:///mcp", 3, "url", "with a host"},
		{"url: http://a:99999", 3, "url", "http or https"},
		{remote + "serverUrl: http://other", 4, "serverUrl", "disagrees with line 3"},
		{remote + "transport: sse\nprotocol: modern", 5, "protocol", "no SSE"},
		{remote + "headers:\n  A: \"1\\n2\"", 5, "headers.A", "line break"},
		{remote + "headers:\n  A: 1\n  a: 2", 6, "headers.a", "ignore case"},
		{remote + "client_cert: [a, b, c, d]", 4, "client_cert", "one file"},
		{remote + "client_key: a", 4, "client_key", "needs client_cert"},
		{remote + "identity_header: {name: X}", 4, "identity_header", "needs a value"},
		{remote + "auth: {type: bearer}", 4, "auth", "single value"},
		{remote + "auth: oauth\noauth: {flow: client_credentials}", 5, "oauth.flow", "needs client_id"},
	} {
		t.Run(c.body, func(t *testing.T) {
			cfg := parse(t, "c.yaml", native(c.body)+"  good: {command: x}\n")
			err := cfg.Servers["s"].Validate()
			if wantProblem(t, err, c.line, c.key, c.phrase); !strings.HasPrefix(err.Error(), fmt.Sprintf(`c.yaml:%d: server "s": `, c.line)) {
				t.Errorf("misplaced: %v", err)
			}
			same(t, cfg.Servers["good"], config.Server{Command: "x"})
		})
	}
}

func TestEveryProblemOfAnEntryIsReported(t *testing.T) {
	got := parse(t, "c.yaml", native(local+"lazy: 2\ncwd: ${ABSENT}")).Servers["s"].Err
	const want = `c.yaml:4: server "s": lazy: "2" is not true or false` + "\n" + `c.yaml:5: server "s": cwd: variable ABSENT is not set`
	if got == nil || got.Error() != want {
		t.Errorf("got %v", got)
	}
}

func TestAServerNamedTwiceFails(t *testing.T) {
	cfg := parse(t, "c.json", "{\"servers\": {\n\"s\": {\"command\": \"a\"},\n\"s\": {\"command\": \"b\"}}}")
	wantProblem(t, cfg.Servers["s"].Err, 3, "", "first is on line 2")
}

func TestADisabledEntryIsNotAFailedOne(t *testing.T) {
	if s := parse(t, "c.yaml", native("command: ${ABSENT}\nenabled: false")).Servers["s"]; !s.Disabled || s.Err != nil {
		t.Errorf("disabled %t, error %v", s.Disabled, s.Err)
	}
}

func TestWarnings(t *testing.T) {
	stdio, web := config.Server{Command: "x"}, config.Server{URL: endpoint}
	for _, c := range []struct {
		body, key, phrase string
		want              config.Server
	}{
		{remote + local, "command", "url wins", web},
		{"\nurl: ' " + endpoint + "'", "url", "whitespace", web},
		{remote + "headers: {A: 'b '}", "headers.A", "whitespace", config.Server{URL: endpoint, Headers: map[string]string{"A": "b"}}},
		{remote + "headers: {A: }", "headers.A", "not sent", web},
		{remote + "oauth: {scope: a}", "oauth", "auth: oauth", web},
		{remote + "keepalive_interval: 0", "keepalive_interval", "means the default", web},
		{local + "env: {A: 'b '}", "env.A", "whitespace", config.Server{Command: "x", Env: map[string]string{"A": "b "}}},
		{local + "trust: partial", "trust", "untrusted", config.Server{Command: "x", Untrusted: true}},
		{local + "trust: always-ask", "trust", "read as always_ask", config.Server{Command: "x", AlwaysAsk: true}},
		{local + "trust: true", "trust", "untrusted", config.Server{Command: "x", Untrusted: true}},
		{local + "keepalive_interval: 1", "keepalive_interval", "5s", config.Server{Command: "x", KeepaliveInterval: time.Second}},
		{local + "tools: []", "tools", "offers no tools", config.Server{Command: "x", Tools: config.Tools{Include: []string{}}}},
		{local + "cwd: ~", "cwd", "null", stdio},
		{local + "cwd: “a”", "cwd", "curly quotes", config.Server{Command: "x", Cwd: "“a”"}},
	} {
		t.Run(c.body, func(t *testing.T) {
			cfg := parse(t, "c.yaml", native(c.body))
			wantProblem(t, onlyWarning(t, cfg), 4, c.key, c.phrase)
			same(t, cfg.Servers["s"], c.want)
		})
	}
}

func TestUnknownKeysSuggestTheNearest(t *testing.T) {
	for body, near := range map[string]string{
		"timout: 1":             "timeout",
		"evn: {}":               "env",
		"ARGS: []":              "args",
		"connectTimeout: 1":     "connect_timeout",
		"idle_timeout: 1":       "idle_timeout_seconds",
		"tool: {}":              "tools",
		"tools: {exlude: [a]}":  "tools.exclude",
		"exclude: [a]":          "tools.exclude",
		"retry: {lazy: true}":   "lazy",
		"disable: true":         "disabled",
		"excludedTools: [a]":    "excludeTools",
		"colour: red":           "",
		"lifecycle: {other: 1}": "",
	} {
		want := "unknown key"
		if near != "" {
			want += `; did you mean "` + near + `"?`
		}
		if p := onlyWarning(t, parse(t, "c.yaml", native(local+body))); p.Message != want || p.Line != 4 {
			t.Errorf("%s: %v, want %s", body, p, want)
		}
	}
}

func TestAFileThatCannotBeRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "absent.yaml")
	_, err := config.Load(path)
	if wantProblem(t, err, 0, "", ""); !strings.HasPrefix(err.Error(), path+": ") || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestValidateChecksWhatAProgramFilledIn(t *testing.T) {
	for key, server := range map[string]config.Server{
		"":                     {},
		"transport":            {Command: "x", Transport: "pipe"},
		"protocol":             {Command: "x", Protocol: "new"},
		"max_concurrent_calls": {Command: "x", MaxConcurrentCalls: -1},
		"env":                  {Command: "x", Env: map[string]string{"A=": ""}},
		"oauth.flow":           {URL: endpoint, OAuth: &config.OAuth{Flow: "device"}},
	} {
		wantProblem(t, server.Validate(), 0, key, "")
	}
	if err := (config.Server{Transport: config.Custom}).Validate(); err != nil {
		t.Error(err)
	}
}

func TestNoSecretIsShown(t *testing.T) {
	bodies := []string{
		remote + "headers: {X-Plain: ' @ '}", remote + "headers: {Authorization:@}", remote + "headers: {'X-Key: @': a}",
		remote + "headers: '@'", remote + "headers: {A: \"@\\n\\x01\"}", local + "env: {A: '@ '}", local + "env: {A=@}",
		"url: 'https://me:@@example.com/mcp'", "url: 'https://example.com/mcp?api_key=@'", "url: 'example.com/?key=@'",
		local + "args: [--token, '@']", local + "args: ['--api-key=@']", local + "args: ['postgres://me:@@db/a']",
		local + "args: ['${PASSWORD:-@}']", local + "env: {A: 'x${@!}'}", local + "env:\n  A: *@", local + "env:\n  A: \"@",
		remote + "auth: 'Bearer @'", local + "timeout: '@'", local + "lazy: '@'", local + "trust: '@'", local + "retry: {retries: '@'}",
		remote + "auth: oauth\noauth: {client_id: a, client_secret: '@'}", remote + "identity_header: {name: X-Api-Key, value: '@'}",
	}
	var texts []string
	for _, body := range bodies {
		text := native(body)
		texts = append(texts, strings.Replace(text, "@", token, 1), strings.Replace(text, "@", "${TRACKER_TOKEN}", 1))
	}
	// A variable is known for a secret wherever it is used.
	for _, body := range []string{
		"command: ${PADDED}", local + "args: ['${TRACKER_TOKEN}']", local + "cwd: /${TRACKER_TOKEN}", "url: https://a/${input:id}",
		local + "tools: {include: '${TRACKER_TOKEN}'}", local + "tools: {include: '[${TRACKER_TOKEN}'}",
		remote + "auth: oauth\noauth: {client_id: '${TRACKER_TOKEN}'}",
	} {
		texts = append(texts, native(body))
	}
	for _, text := range append(texts, foreign(`"env": {"A": `+token+`}`), foreign(`"env": {"A": "`+token+`\q"}`)) {
		var shown []string
		if cfg, err := loader().Parse("c", []byte(text)); err != nil {
			shown = append(shown, err.Error())
		} else if shown = problems(cfg); cfg.Servers["s"].Err == nil {
			for _, value := range settings(cfg.Servers["s"]) {
				shown = append(shown, value)
			}
		}
		for _, output := range shown {
			if strings.Contains(strings.ToLower(output), "s3cr3t") {
				t.Errorf("%s\nshows %s", text, output)
			}
		}
	}
}
