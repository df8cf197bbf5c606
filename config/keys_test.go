package config_test

import (
	"maps"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
)

const everyKeyFile = "testdata/every-key.yaml"

func TestEveryKey(t *testing.T) {
	const s = time.Second
	sameServers(t, clean(t, parse(t, everyKeyFile, read(t, everyKeyFile))), map[string]config.Server{
		"process": {
			Command: "server", Args: []string{"-v"}, Env: map[string]string{"MODE": "fast"}, Cwd: "/srv",
			EnvHelper: map[string]string{"TOKEN": "print-token"}, Watch: []string{absolute(t, "testdata")},
			AllowShellDownload: true, MalwareCheck: true, Protocol: config.Legacy, Lazy: true, Untrusted: true,
			Timeout: 11 * s, ConnectTimeout: 12 * s, KeepaliveInterval: 13 * s, IdleTimeout: 14 * s, MaxLifetime: 15 * s,
			MalwareAllow: []string{"left-pad"}, Roots: []string{"file:///srv/notes"}, MaxTimeout: time.Hour,
			Instance: config.PerConversation, MaxInstances: 17, ParallelCalls: true, MaxConcurrentCalls: 16, MaxMessageBytes: 1 << 20,
			Retry: config.Retry{
				FirstRetries: new(0), Retries: new(9), Delay: 2 * s, MaxDelay: 20 * s, ProbeDelay: 3 * s, MaxProbeDelay: 30 * s, Jitter: new(0.0),
			},
			Breaker: config.Breaker{Disabled: true, Failures: 7, Cooldown: 8 * s},
			Tools: config.Tools{
				Include: []string{"get_*"}, Exclude: []string{"get_key"}, RetrySafe: []string{"get_a", "get_b"}, NoResources: true, NoPrompts: true,
				Pin: true, Timeouts: map[string]time.Duration{"build_*": 10 * time.Minute},
			},
			Sampling: config.Sampling{
				Disabled: true, Model: "small", AllowedModels: []string{"small", "large"}, MaxTokens: 100, Timeout: 17 * s,
				MaxPerMinute: 2, MaxToolRounds: new(0), LogLevel: "warning",
			},
			Elicitation: config.Elicitation{Disabled: true, Timeout: 18 * s},
		},
		"nested": {Command: "server", Disabled: true, IdleTimeout: 19 * s, MaxLifetime: time.Hour},
		"remote": {
			URL: endpoint, Headers: map[string]string{"X-Team": "blue"}, Transport: config.SSE, SkipPreflight: true,
			HeadersHelper: `print-headers "${TEAM}"`, Cwd: "/srv", AlwaysAsk: true, IdleTimeout: 22 * s, MaxLifetime: 23 * s,
			TLS:            config.TLS{CAFile: "ca.pem", CertFile: "me.pem", KeyFile: "me.key"},
			IdentityHeader: config.IdentityHeader{Name: "X-User", Value: "ada"},
			OAuth: &config.OAuth{
				Flow: config.ClientCredentials, ClientID: "id", ClientSecret: "hush", PrivateKeyFile: "key.pem", AssertionFile: "jwt",
				TokenEndpointAuthMethod: "client_secret_post", Scope: "read write", ClientName: "agent", ClientMetadataURL: "https://example.com/client.json",
				RedirectPort: 8080, RedirectURI: "http://127.0.0.1:8080/done", Timeout: 21 * s,
			},
		},
	})
}

func TestDefaults(t *testing.T) {
	shared := map[string]string{
		"enabled": "true", "protocol": `"auto"`, "lazy": "false", "trust": `"full"`, "timeout": "300", "connect_timeout": "60",
		"idle_timeout_seconds": "", "max_lifetime_seconds": "", "supports_parallel_tool_calls": "false",
		"max_message_bytes": "67108864", "malware_check": "false", "allow_shell_download": "false",
		"skip_preflight": "false", "ssl_verify": "true", "auth": `"auto"`,
		"retry.first_retries": "3", "retry.retries": "5", "retry.delay": "1", "retry.max_delay": "60",
		"retry.probe_delay": "30", "retry.max_probe_delay": "300", "retry.jitter": "0.2",
		"breaker.enabled": "true", "breaker.failures": "3", "breaker.cooldown": "60",
		"tools.include": "", "tools.exclude": "", "tools.retry_safe": "", "tools.resources": "true", "tools.prompts": "true",
		"sampling.enabled": "true", "sampling.max_tokens_cap": "4096", "sampling.timeout": "30", "sampling.max_rpm": "10",
		"sampling.max_tool_rounds": "5", "sampling.log_level": `"info"`, "elicitation.enabled": "true", "elicitation.timeout": "300",
	}
	for body, own := range map[string]map[string]string{
		local:  {"transport": `"stdio"`, "keepalive_interval": "", "max_concurrent_calls": "1"},
		remote: {"transport": `"auto"`, "keepalive_interval": "180", "max_concurrent_calls": "64"},
		local + "supports_parallel_tool_calls: true": {"supports_parallel_tool_calls": "true", "max_concurrent_calls": "64"},
		local + "keepalive_interval: 1":              {"keepalive_interval": "5"},
		remote + "auth: oauth":                       {"auth": `"oauth"`, "oauth.flow": `"browser"`, "oauth.timeout": "300"},
	} {
		got, want := settings(parse(t, "c.yaml", native(body)).Servers["s"]), maps.Clone(shared)
		maps.Copy(want, own)
		for key, value := range want {
			if got[key] != value {
				t.Errorf("%q: %s is %s, want %s", body, key, got[key], value)
			}
		}
	}
}

func TestSettingsTellDefaultsFromChoices(t *testing.T) {
	chosen := map[string]bool{"url": true, "auth": true, "lazy": true}
	for _, setting := range parse(t, "c.yaml", native(remote+"auth: oauth\nlazy: true\ntimeout: 300")).Servers["s"].Settings() {
		if setting.Default == chosen[setting.Key] {
			t.Errorf("%s: Default is %t", setting.Key, setting.Default)
		}
	}
}

func TestValueSyntax(t *testing.T) {
	home := setHome(t)
	for body, want := range map[string]config.Server{
		"timeout: 90":          {Timeout: 90 * time.Second},
		`timeout: "90"`:        {Timeout: 90 * time.Second},
		"timeout: 1.5":         {Timeout: 1500 * time.Millisecond},
		"timeout: 1m30s":       {Timeout: 90 * time.Second},
		"timeout: 010":         {Timeout: 10 * time.Second},
		"timeout:":             {},
		"enabled: null":        {},
		"lazy: YES":            {Lazy: true},
		`lazy: "True"`:         {Lazy: true},
		"lazy: on":             {Lazy: true},
		"lazy: 1":              {Lazy: true},
		`enabled: "0"`:         {Disabled: true},
		"enabled: Off":         {Disabled: true},
		"enabled: 'no'":        {Disabled: true},
		"protocol: auto":       {},
		"protocol: handshake":  {Protocol: config.Legacy},
		"protocol: Stateless":  {Protocol: config.Modern},
		"protocol: 2026-07-28": {Protocol: config.Modern},
		`cwd: "~"`:             {Cwd: home},
		"cwd: ~/src":           {Cwd: home + "/src"},
		`cwd: 'C:\new\tools'`:  {Cwd: `C:\new\tools`},

		"idle_timeout_seconds: 0":                                 {},
		`max_concurrent_calls: "4"`:                               {MaxConcurrentCalls: 4},
		"args: [0755, 1.10, yes, 1e3, null, '', 2026-07-28]":      {Args: []string{"0755", "1.10", "yes", "1e3", "null", "", "2026-07-28"}},
		"env: {A: 1.10, B: TRUE, C: null, D: ''}":                 {Env: map[string]string{"A": "1.10", "B": "TRUE", "D": ""}},
		"tools: {include: []}":                                    {Tools: config.Tools{Include: []string{}}},
		"tools: {include: null, exclude: ' rm '}":                 {Tools: config.Tools{Exclude: []string{"rm"}}},
		"args: []\nenv: []\ntools: {}\nretry: []\nauth: {}\ncwd:": {},
	} {
		t.Run(body, func(t *testing.T) {
			want.Command = "x"
			same(t, clean(t, parse(t, "c.yaml", native(local+body)))["s"], want)
		})
	}
}

func TestRemoteValueSyntax(t *testing.T) {
	for body, want := range map[string]config.Server{
		"transport: streamable-http":  {Transport: config.HTTP},
		"ssl_verify: false":           {TLS: config.TLS{Insecure: true}},
		`ssl_verify: "true"`:          {},
		"client_cert: both.pem":       {TLS: config.TLS{CertFile: "both.pem"}},
		"client_cert: [a.pem, a.key]": {TLS: config.TLS{CertFile: "a.pem", KeyFile: "a.key"}},
		"headers: {X-Version: 1.10}":  {Headers: map[string]string{"X-Version": "1.10"}},
		"auth: OAuth":                 {OAuth: &config.OAuth{}},

		"identity_header: {name: X-User, value_from: profile}": {IdentityHeader: config.IdentityHeader{Name: "X-User", FromProfile: true}},
	} {
		t.Run(body, func(t *testing.T) {
			want.URL = endpoint
			same(t, clean(t, parse(t, "c.yaml", native(remote+body)))["s"], want)
		})
	}
}

func TestWithDefaultsSharesNothing(t *testing.T) {
	fresh := func() map[string]config.Server { return parse(t, everyKeyFile, read(t, everyKeyFile)).Servers }
	servers := fresh()
	process, web := servers["process"].WithDefaults(), servers["remote"].WithDefaults()
	process.Args[0], process.Env["MODE"], process.Tools.Include[0], *process.Retry.Retries = "?", "?", "?", 1
	web.Headers["X-Team"], web.OAuth.ClientID = "?", "?"
	for _, server := range servers {
		server.Settings() // masks in place, on its own copy
	}
	sameServers(t, servers, fresh())
}
