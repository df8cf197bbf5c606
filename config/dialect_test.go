package config_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
)

type sample struct {
	path    string
	dialect config.Dialect
	servers map[string]config.Server
}

func samples(t *testing.T) []sample {
	type servers = map[string]config.Server
	const wikiSSE = "https://wiki.example.com/sse"
	bearer, secrets := map[string]string{"Authorization": "Bearer " + token}, []string{token}
	const wiki = "https://wiki.example.com/mcp"
	wikiClient := &config.OAuth{ClientID: "wiki-client", Scope: "read write"}
	bearerAndTeam := map[string]string{"Authorization": "Bearer " + token, "X-Team": "blue"}
	setHome(t) // where Continue keeps secrets
	memory := []string{"-y", "@modelcontextprotocol/server-memory"}
	return []sample{
		{"testdata/mcpkeep.yaml", config.Native, servers{
			"files": {
				Command: "npx", Args: []string{"-y", "@modelcontextprotocol/server-filesystem", "/srv/données"},
				Env: map[string]string{"LOG_LEVEL": "debug", "UMASK": "0022"}, IdleTimeout: 10 * time.Minute,
				Tools: config.Tools{Exclude: []string{"write_file", "move_*"}},
			},
			"tracker": {
				URL: endpoint, Headers: bearer, Secrets: secrets, Protocol: config.Modern, Lazy: true,
				Timeout: 10 * time.Minute, ConnectTimeout: 90 * time.Second, Retry: config.Retry{Jitter: new(0.5)},
			},
			"wiki": {URL: wikiSSE, Transport: config.SSE, OAuth: &config.OAuth{}, Disabled: true},
		}},
		{"testdata/claude_desktop_config.json", config.Claude, servers{"filesystem": {
			Command: "npx", Args: []string{"-y", "@modelcontextprotocol/server-filesystem", `C:\Users\Zoë\Desktop`},
			Env: map[string]string{"APPDATA": `C:\Users\Zoë\AppData\Roaming`, "PRICE": "$5"},
		}}},
		{"testdata/claude-code/.mcp.json", config.Claude, servers{
			"db":      {Command: "uvx", Args: []string{"db-server", "--port", "5432"}, Cwd: absolute(t, "testdata/claude-code")},
			"tracker": {URL: endpoint, Transport: config.HTTP, Headers: bearer, Secrets: secrets, Timeout: 10 * time.Minute},
			"wiki": {URL: wikiSSE, Transport: config.SSE, OAuth: &config.OAuth{
				ClientID: "wiki-client", Scope: "read write", RedirectPort: 8080, RedirectURI: "http://localhost:8080/callback",
			}},
		}},
		{"testdata/cursor/.cursor/mcp.json", config.Cursor, servers{
			"local": {
				Command: "python", Args: []string{absolute(t, "testdata/cursor") + "/server.py"},
				Env: map[string]string{"REGION": "eu", "GREETING": "hello there"},
			},
			"tracker": {URL: endpoint, Headers: bearer, Secrets: secrets},
			"wiki":    {URL: "https://wiki.example.com/mcp", OAuth: &config.OAuth{ClientID: "wiki-client", Scope: "read write"}},
		}},
		{"testdata/vscode/.vscode/mcp.json", config.VSCode, servers{
			"memory":  {Command: "npx", Args: memory, Env: map[string]string{"PORT": "3000"}, Cwd: absolute(t, "testdata/vscode")},
			"tracker": {URL: endpoint, Headers: bearer, Secrets: secrets},
		}},
		{"testdata/vscode/.vscode/settings.json", config.VSCode, servers{
			"fetch": {Command: "uvx", Args: []string{"mcp-server-fetch"}, Cwd: absolute(t, "testdata/vscode/tools")},
		}},
		{"testdata/gemini/.gemini/settings.json", config.Gemini, servers{
			"python": {
				Command: "python", Args: []string{"-m", "my_server"}, Env: map[string]string{"API_KEY": token}, Secrets: secrets,
				Timeout: 15 * time.Second, Tools: config.Tools{Include: []string{"read", "search"}, Exclude: []string{"search"}},
			},
			"tracker":    {URL: endpoint, Transport: config.HTTP},
			"wiki":       {URL: wikiSSE},
			"experiment": {Command: "experiment", Disabled: true},
		}},
		{"testdata/windsurf/mcp_config.json", config.Windsurf, servers{
			"tracker": {URL: endpoint, Tools: config.Tools{Exclude: []string{"delete_issue"}}},
			"memory":  {Command: "npx", Args: memory, Disabled: true},
		}},
		{"testdata/cline/cline_mcp_settings.json", config.Cline, servers{
			"tracker": {URL: endpoint, Transport: config.HTTP, Timeout: time.Minute},
			"memory":  {Command: "npx", Args: memory, Disabled: true},
		}},
		{"testdata/codex/.codex/config.toml", config.Codex, servers{
			"files": {
				Command: "npx", Args: []string{"-y", "@modelcontextprotocol/server-filesystem", `C:\Users\Zoë`},
				Env:            map[string]string{"PRICE": "$5", "WORD": "mine", "NUMBER": "45000"},
				ConnectTimeout: 12500 * time.Millisecond, Timeout: 90 * time.Second,
				Tools: config.Tools{Include: []string{"read_file", "write_file"}, Exclude: []string{"write_file"}},
			},
			"issue tracker": {
				URL: endpoint, Transport: config.HTTP, Secrets: secrets, ParallelCalls: true,
				Headers: map[string]string{"Authorization": "Bearer " + token, "X-Word": "hello", "X-Team": "blue"},
			},
			"wiki": {URL: wiki, Transport: config.HTTP, OAuth: wikiClient, ConnectTimeout: 20 * time.Second, Disabled: true},
		}},
		{"testdata/opencode/opencode.jsonc", config.OpenCode, servers{
			"memory": {
				Command: "npx", Args: memory, Transport: config.Stdio, Env: map[string]string{"GREETING": "hello there"},
				Cwd: absolute(t, "testdata/opencode/tools"), ConnectTimeout: 30 * time.Second,
			},
			"tracker": {URL: endpoint, Headers: bearer, Secrets: secrets, Tools: config.Tools{Exclude: []string{"delete*"}}},
			"wiki":    {URL: wiki, OAuth: wikiClient, Disabled: true},
		}},
		{"testdata/zed/.zed/settings.json", config.Zed, servers{
			"memory": {Command: "npx", Args: memory, Cwd: absolute(t, "testdata/zed"), Timeout: 2 * time.Minute},
			"old": {
				Command: "server", Args: []string{"-v"}, Env: map[string]string{"MODE": "fast"},
				Cwd: absolute(t, "testdata/zed"), Timeout: 2 * time.Minute,
			},
			"tracker":  {URL: endpoint, Headers: map[string]string{"X-Team": "blue"}, Timeout: 30 * time.Minute},
			"postgres": {Disabled: true},
		}},
		{"testdata/goose/config.yaml", config.Goose, servers{
			"developer": {Disabled: true},
			"memory": {
				Command: "npx", Args: memory, Env: map[string]string{"MODE": "fast", "WORD": "hello"}, Timeout: 30 * time.Minute,
			},
			"tracker": {
				URL: endpoint, Transport: config.HTTP, Headers: bearerAndTeam, Secrets: secrets,
				Tools: config.Tools{Include: []string{"search"}},
			},
		}},
		{"testdata/continue/.continue/mcpServers/team.yaml", config.Continue, servers{
			"Long memory": {
				Command: "npx", Args: memory, Env: map[string]string{"API_KEY": token}, Secrets: secrets,
				Cwd: absolute(t, "testdata/continue"), ConnectTimeout: 30 * time.Second,
			},
			"Issue search": {
				URL: endpoint, Transport: config.HTTP, Headers: bearerAndTeam, Secrets: secrets, TLS: config.TLS{Insecure: true},
			},
		}},
		{"testdata/amp/.amp/settings.json", config.Amp, servers{
			"memory":  {Command: "npx", Args: memory, Tools: config.Tools{Include: []string{"read_*"}}},
			"tracker": {URL: endpoint, Headers: bearer, Secrets: secrets, Tools: config.Tools{Exclude: []string{"delete*"}}},
		}},
		{"testdata/plugin/.mcp.json", config.Claude, servers{
			"tracker": {URL: endpoint, Transport: config.HTTP, Headers: bearer, Secrets: secrets},
		}},
	}
}

func TestATypicalFileOfEachClient(t *testing.T) {
	for _, s := range samples(t) {
		t.Run(s.path, func(t *testing.T) {
			cfg, err := loader().Load(s.path)
			if err != nil {
				t.Fatal(err)
			}
			if cfg.Dialect != s.dialect || cfg.Path != s.path {
				t.Errorf("read %s as %s, want %s", cfg.Path, cfg.Dialect, s.dialect)
			}
			sameServers(t, clean(t, cfg), s.servers)
		})
	}
}

func TestDialectFromContent(t *testing.T) {
	for text, want := range map[string]config.Dialect{
		`{"mcp_servers": {}, "servers": ["other"]}`:                 config.Native,
		`{"mcp": {"servers": {"type": "local", "command": ["x"]}}}`: config.OpenCode,
		`{"mcp": {"url": "http://a", "headers": {"A": "b"}}}`:       config.Generic,
		`{"mcpServers": {}, "extensions": {"disabled": []}}`:        config.Generic,
		`{"mcpServers": [{"name": "a"}]}`:                           config.Continue,
		`{"projects": {"/a": {"mcpServers": {}}}}`:                  config.Claude,
		"a = 1\n[mcp_servers.s]\ncommand = 'x'":                     config.Codex,
		`{"mcp.servers": {}}`:                                       config.VSCode,
		foreign(`"command": "x"`):                                   config.Generic,
		foreign(`"httpUrl": "http://a"`):                            config.Gemini,
		foreign(`"serverUrl": "http://a"`):                          config.Windsurf,
		foreign(`"type": "streamableHttp"`):                         config.Cline,
		foreign(`"envFile": "absent"`):                              config.Cursor,
		foreign(`"oauth": {"callbackPort": 1}`):                     config.Claude,
	} {
		if got := parse(t, "copy.json", text).Dialect; got != want {
			t.Errorf("%s: %s, want %s", text, got, want)
		}
	}
	_, err := config.Loader{Dialect: "vim"}.Parse("c.json", []byte(foreign(`"command": "x"`)))
	wantProblem(t, err, 0, "", `unknown dialect "vim"`)
}

func TestTimeoutUnits(t *testing.T) {
	for _, c := range []struct {
		file    string
		named   config.Dialect
		members string
		want    time.Duration
		reading string // that a warning must name
	}{
		{".mcp.json", "", `"timeout": 45000`, 45 * time.Second, ""},
		{".mcp.json", "", `"timeout": "45000"`, 45 * time.Second, ""},
		{".mcp.json", "", `"timeout": "${NUMBER}"`, 45 * time.Second, ""},
		{".mcp.json", "", `"timeout": 60`, 60 * time.Millisecond, "as milliseconds"},
		{"cline_mcp_settings.json", "", `"timeout": 3600`, time.Hour, ""},
		{"c.json", "", `"timeout": 60`, time.Minute, "as seconds"},
		{"c.json", "", `"timeout": 60000`, time.Minute, "as milliseconds"},
		{"c.json", "", `"timeout": "60s"`, time.Minute, ""},
		{"c.json", "", `"timeout": 3600, "autoApprove": []`, time.Hour, "as seconds"},
		{"c.json", "", `"timeout": 60000, "excludeTools": []`, time.Minute, "as milliseconds"},
		{"c.json", config.Cline, `"timeout": 60`, time.Minute, ""},
		{"cline_mcp_settings.json", config.Gemini, `"timeout": 60000`, time.Minute, ""},
	} {
		t.Run(c.file+" "+c.members, func(t *testing.T) {
			l := loader()
			l.Dialect = c.named
			cfg, err := l.Parse(c.file, []byte(foreign(`"command": "x", `+c.members)))
			if err != nil {
				t.Fatal(err)
			}
			if got := cfg.Servers["s"].Timeout; got != c.want {
				t.Errorf("timeout %s, want %s", got, c.want)
			}
			if c.reading == "" {
				clean(t, cfg)
			} else {
				wantProblem(t, onlyWarning(t, cfg), 1, "timeout", c.reading)
			}
		})
	}
}

func TestOtherClientsOAuth(t *testing.T) {
	for members, want := range map[string]*config.OAuth{
		`"oauth": {"enabled": false, "clientId": "a"}`:              nil,
		`"oauth": {"enabled": "${OFF}"}`:                            nil,
		`"oauth": {"enabled": true, "scopes": ["a", "b"]}`:          {Scope: "a b"},
		`"authProviderType": "dynamic_discovery"`:                   {},
		`"auth": {"CLIENT_ID": "a", "CLIENT_SECRET": "b"}`:          {ClientID: "a", ClientSecret: "b"},
		`"oauth": {"redirectUri": "http://a/b", "callbackPort": 1}`: {RedirectURI: "http://a/b", RedirectPort: 1},
	} {
		t.Run(members, func(t *testing.T) {
			same(t, clean(t, parse(t, "c.json", foreign(`"url": "`+endpoint+`", `+members)))["s"], config.Server{URL: endpoint, OAuth: want, NoOAuth: want == nil})
		})
	}
}

func TestEnvFile(t *testing.T) {
	dir := t.TempDir()
	load := func() config.Server {
		return parse(t, filepath.Join(dir, "c.json"), foreign(`"command": "x", "env": {"GONE": null}, "envFile": ".env"`)).Servers["s"]
	}
	wantProblem(t, load().Err, 1, "envFile", ".env")

	write(t, filepath.Join(dir, ".env"), "\uFEFFA=pa$WORD\r\nB= # fill in\r\nC='two words' # why\r\nGONE=1\r\nD=C:\\new\r\nE=voilà\r\nF=")
	same(t, load(), config.Server{Command: "x", Env: map[string]string{"A": "pa$WORD", "B": "", "C": "two words", "D": `C:\new`, "E": "voilà", "F": ""}})

	for _, broken := range []string{token, token + "\nA=1\n", `A="` + token} {
		write(t, filepath.Join(dir, ".env"), broken)
		err := load().Err
		if wantProblem(t, err, 1, "envFile", "NAME=value"); strings.Contains(err.Error(), token) {
			t.Errorf("shows the file: %v", err)
		}
	}
}

func TestAFileWithNoServersSaysWhatItIs(t *testing.T) {
	for _, c := range []struct{ file, text, phrase string }{
		{"config.toml", "model = \"m\"\n", "no servers found"},
		{"server.json", `{"name": "io.example/a", "remotes": [{"type": "sse", "url": "https://a"}]}`, "is not a config"},
		{"mcp.json", `{"name": "a", "repository": {"url": "https://a"}, "packages": [{"identifier": "a"}]}`, "is not a config"},
		{"a.json", `{"server": {"$schema": "https://a/server.schema.json"}}`, "is not a config"},
		{"package.json", `{"name": "a", "repository": {"url": "https://a"}}`, "no servers found"},
		{"c.json", `{"mcpServers": ["a"]}`, "must be a mapping"},
		{"c.json", `{"context_servers": 1}`, "must be a mapping"},
		{"settings.json", `{"mcp": {"allowed": ["a"]}}`, "no servers found"},
		{"c.json", `{}`, "no servers found"},
		{"c.json", `[1]`, "no servers found"},
		{"c.json", `{"mcpservers": {}}`, `meant to be "mcpServers"`},
		{"c.yaml", "# nothing yet\n", "no servers found"},
		{"c.yaml", " \n", "empty"},
	} {
		if _, err := loader().Parse(c.file, []byte(c.text)); err == nil || !strings.Contains(err.Error(), c.phrase) {
			t.Errorf("%q: got %v, want %q", c.text, err, c.phrase)
		}
	}
}

func TestServersThatAreNotReadWarn(t *testing.T) {
	for text, phrase := range map[string]string{
		`{"mcpServers": {}, "projects": {"/a": {"mcpServers": {"s": {"command": "x"}}}}}`: "are not read",
		`{"mcp.servers": {}, "amp.mcpServers": {"s": {"command": "x"}}}`:                  "name the dialect amp",
		"mcp_servers:\ns:\n  command: x\n":                                                "not indented",
		"mcp_servers:\ns:\n  url: http://a\n":                                             "not indented",
	} {
		if p := onlyWarning(t, parse(t, "c", text)); !strings.Contains(p.Message, phrase) {
			t.Errorf("%q: %v", text, p)
		}
	}
}
