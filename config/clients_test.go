package config_test

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/glob"
)

// Each wraps the stdio server "db", with more at the top of the file or, for Codex, in the entry.
func inOpenCode(root string) string {
	return `{"mcp": {"db": {"type": "local", "command": ["x"]}}, ` + root + `}`
}

func inAmp(root string) string {
	return `{"amp.mcpServers": {"db": {"command": "npx", "args": ["-y", "@a/db"]}}, ` + root + `}`
}
func inZed(root string) string    { return `{"context_servers": {"db": {"command": "x"}}, ` + root + `}` }
func inCodex(entry string) string { return "[mcp_servers.db]\ncommand = 'x'\n" + entry }

func offers(s config.Server, tool string) bool {
	return (s.Tools.Include == nil || glob.Any(s.Tools.Include, tool)) && !glob.Any(s.Tools.Exclude, tool)
}

// says checks that the problems are one that holds phrase or, if that is empty, none.
func says(t *testing.T, cfg *config.Config, phrase string) {
	t.Helper()
	found := problems(cfg)
	if phrase == "" && len(found) == 0 || phrase != "" && len(found) == 1 && strings.Contains(found[0], phrase) {
		return
	}
	t.Errorf("problems %q, want %q", found, phrase)
}

func TestEachClientsRulesForTools(t *testing.T) {
	const all = "read drop drop.all"
	policies := func(list string) string { return `{"mcpServers": {"db": {"command": "x", "tools": [` + list + `]}}}` }
	for _, c := range []struct {
		text, offered string
		asks          bool
		warning       string
	}{
		{text: inOpenCode(`"tools": {"db_dro?": false, "dbx_read": false, "read": false}`), offered: "read drop.all"},
		{text: inOpenCode(`"tools": {"db_drop_all": false}`), offered: "read drop"},
		{text: inOpenCode(`"tools": {"*_drop*": false}`), offered: "read"},
		{text: inOpenCode(`"tools": {"d*": false}`)},
		{text: inOpenCode(`"tools": {"db": false}`)},
		{text: inOpenCode(`"tools": {"db_*": false, "db_read": true}`), offered: "read"},
		{text: inOpenCode(`"tools": {"db_read": false, "*": true}`), offered: all},
		{text: inOpenCode(`"tools": {"db_dr*": false, "db_drop": true}`), offered: "read", warning: "the denial wins"},
		{text: inOpenCode(`"permission": {"bash": {"*": "deny"}, "db_drop*": {"*": "deny"}}`), offered: "read"},
		{text: inOpenCode(`"permission": "ask"`), offered: all, asks: true},
		{text: inOpenCode(`"permission": {"*": "ask", "db_*": "allow"}`), offered: all},
		{text: inOpenCode(`"permission": {"db_read": "nope"}`), offered: "drop drop.all", warning: `"nope" is not a permission`},

		{text: inAmp(`"amp.tools.disable": ["drop*", "builtin:read"]`), offered: "read"},
		{text: inAmp(`"amp.tools.disable": ["mcp__db__drop", "mcp__other__*"]`), offered: "read drop.all"},
		{text: inAmp(`"amp.tools.disable": ["mcp__*"]`)},
		{text: inAmp(`"amp.tools.enable": ["Bash", "mcp__db__read"]`), offered: "read"},
		{text: inAmp(`"amp.permissions": [{"tool": "mcp__db__read", "action": "allow"}, {"tool": "*", "action": "reject"}]`), offered: "read"},
		{
			text:    `{"amp.mcpServers": {"db": {"command": "x", "includeTools": ["drop*"]}}, "amp.tools.enable": ["read", "drop"]}`,
			offered: "drop",
		},

		{text: inZed(`"agent": {"tool_permissions": {"tools": {"mcp:db:drop": {"default": "deny"}}}}`), offered: "read drop.all"},
		{text: inZed(`"agent": {"profiles": {"unused": {"enable_all_context_servers": false}}}`), offered: all},
		{
			text: inZed(`"agent": {"default_profile": "p", "profiles": {"p": {"enable_all_context_servers": false,
				"context_servers": {"db": {"tools": {"read": true, "drop": false}}}}}}`),
			offered: "read",
		},

		{text: inCodex("enabled_tools = []")},
		{text: inCodex("default_tools_approval_mode = 'prompt'"), offered: all, asks: true},
		{text: inCodex("tools.drop.approval_mode = 'prompt'"), offered: all, asks: true, warning: "every call"},
		{text: inCodex("tools.exclude.approval_mode = 'approve'"), offered: all},

		{text: policies(`{"name": "read", "description": "Reads"}`), offered: all},
		{text: policies(`{"name": "drop", "permission_policy": "always_deny"}, {"name": "read", "permission_policy": "always_allow"}`), offered: "read drop.all"},
		{text: policies(`{"name": "read", "permission_policy": "always_allow", "org_max_permission": "blocked"}`), offered: "drop drop.all"},
		{text: policies(`{"name": "drop", "permission_policy": "always_ask"}`), offered: all, asks: true, warning: "every call"},
	} {
		t.Run(c.text, func(t *testing.T) {
			cfg := parse(t, "c", c.text)
			says(t, cfg, c.warning)
			db := cfg.Servers["db"]
			offered := slices.DeleteFunc(strings.Fields(all), func(tool string) bool { return !offers(db, tool) })
			if strings.Join(offered, " ") != c.offered || db.AlwaysAsk != c.asks {
				t.Errorf("offers %q, asks %t; want %q, %t", offered, db.AlwaysAsk, c.offered, c.asks)
			}
		})
	}
}

func TestAPatternForFullNamesDeniesJustWhatItMatches(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(letters string, longest int) string {
		text := make([]byte, 1+random.IntN(longest))
		for i := range text {
			text[i] = letters[random.IntN(len(letters))]
		}
		return string(text)
	}
	for range 300 {
		pattern := word("db_**?", 6)
		db := clean(t, parse(t, "c", inOpenCode(`"tools": {"`+pattern+`": false}`)))["db"]
		for range 20 {
			tool := word("db_", 4)
			denied, _ := path.Match(pattern, "db_"+tool)
			if pattern != "db" && offers(db, tool) == denied {
				t.Fatalf("%s, tool %s: denied is %t, but the filter is %+v", pattern, tool, denied, db.Tools)
			}
		}
	}
}

func TestEachClientsRulesForServers(t *testing.T) {
	rules := func(list string) string { return inAmp(`"amp.mcpPermissions": [` + list + `]`) }
	const rejectAll = `{"matches": {"command": "*"}, "action": "reject"}`
	for _, c := range []struct{ text, outcome, phrase string }{
		{rules(rejectAll), "disabled", "rejects this server"},
		{rules(`{"matches": {"command": "npx", "args": "* @a/*"}, "action": "allow"},` + rejectAll), "runs", ""},
		{rules(`{"matches": {"command": "npx", "args": "* @b/*"}, "action": "allow"},` + rejectAll), "disabled", "rejects"},
		{rules(`{"matches": {"url": "*"}, "action": "reject"}`), "runs", ""},
		{rules(`{"matches": {"name": "db"}, "action": "reject"}`), "fails", "does not understand"},
		{rules(`{"pattern": "db", "action": "block"}`), "fails", "does not understand"},
		{inZed(`"disable_ai": true`), "disabled", ""},
		{inCodex("experimental_environment = 'remote'"), "fails", "somewhere else"},
		{inCodex("oauth_resource = 'https://a'"), "fails", "oauth needs a url"},
		{inCodex("tools = ['read']"), "fails", "enabled_tools"},
		{inCodex("tools.exclude = ['read']"), "fails", "enabled_tools"},
		{inCodex("disabled_tool = ['read']"), "runs", `did you mean "disabled_tools"`},
		{inCodex("tool_timeout_secs = 1"), "runs", `did you mean "tool_timeout_sec"`},
		{`{"context_servers": {"db": {"settings": {}}}}`, "disabled", "Zed extension"},
		{"extensions: {db: {type: platform, enabled: true}}", "disabled", "platform"},
		{"extensions: {db: {type: stdio, cmd: x, env_keys: [ABSENT]}}", "fails", "ABSENT is not set"},
		{"mcpServers: [{uses: db}]", "disabled", "hub"},
		{"mcpServers: [{name: db, command: a}, {name: db, command: b}]", "fails", "twice"},
	} {
		t.Run(c.text, func(t *testing.T) {
			cfg := parse(t, "c", c.text)
			says(t, cfg, c.phrase)
			db, listed := cfg.Servers["db"]
			outcome := "runs"
			if db.Disabled {
				outcome = "disabled"
			} else if db.Err != nil {
				outcome = "fails"
			}
			if !listed || outcome != c.outcome {
				t.Errorf("the server %s, want %s", outcome, c.outcome)
			}
		})
	}
}

func TestANamedDialectPicksItsOwnServers(t *testing.T) {
	const both = `{"mcp.servers": {"editor": {"command": "x"}}, "amp.mcpServers": {"agent": {"command": "x"}}}`
	cfg, err := config.Loader{Dialect: config.Amp}.Parse("settings.json", []byte(both))
	if err != nil {
		t.Fatal(err)
	}
	sameServers(t, cfg.Servers, map[string]config.Server{"agent": {Command: "x"}})
	_, err = config.Loader{Dialect: config.Claude}.Parse("c", []byte(inOpenCode("")))
	wantProblem(t, err, 1, "mcp", "in the opencode dialect")
}

func TestClaudeCodesProjectBlock(t *testing.T) {
	project, home := t.TempDir(), t.TempDir()
	key, _ := json.Marshal(project)
	file := filepath.Join(home, ".claude.json")
	text := `{"mcpServers": {"a": {"command": "root"}, "b": {"command": "root"}, "c": {"command": "root"}}, "projects": {
		"/other": {"mcpServers": {"other": {"command": "x"}}, "disabledMcpServers": ["a"]},
		` + string(key) + `: {"mcpServers": {"a": {"command": "own"}, "d": {"command": "own"}},
			"disabledMcpServers": ["b"], "disabledMcpjsonServers": ["c", "d"]}}}`
	write(t, file, text)
	t.Chdir(project)
	cfg, err := loader().Load(file)
	if err != nil {
		t.Fatal(err)
	}
	sameServers(t, clean(t, cfg), map[string]config.Server{
		"a": {Command: "own"}, "b": {Command: "root", Disabled: true}, "c": {Command: "root"}, "d": {Command: "own"},
	})

	t.Chdir(home)
	write(t, file, text+"\n")
	if _, enabled := cfg.Refresh("d", cfg.Servers["d"]); !enabled {
		t.Error("the project changed with the working directory")
	}
	elsewhere := parse(t, file, text)
	says(t, elsewhere, "other projects")
	if names := slices.Sorted(maps.Keys(elsewhere.Servers)); !slices.Equal(names, []string{"a", "b", "c"}) {
		t.Errorf("outside the project: %q", names)
	}
	named, err := config.Loader{Workspace: project}.Load(file)
	if err != nil {
		t.Fatal(err)
	}
	same(t, named.Servers["d"], config.Server{Command: "own", Cwd: project})
}

func TestAClaudeCodePlugin(t *testing.T) {
	home := setHome(t)
	folder := filepath.Join(home, ".claude", "plugins", "cache", "market", "db", "1.0.0")
	data := filepath.Join(home, ".claude", "plugins", "data", "db-market")
	const servers = `{"tools": {"command": "${CLAUDE_PLUGIN_ROOT}/run",
		"args": ["${CLAUDE_PLUGIN_DATA}", "${CLAUDE_PROJECT_DIR}", "${user_config.api_key}"]}}`
	for _, text := range []string{servers, `{"mcpServers": ` + servers + `}`} {
		same(t, clean(t, parse(t, filepath.Join(folder, ".mcp.json"), text))["tools"], config.Server{
			Command: folder + "/run", Args: []string{data, absolute(t, "."), token}, Secrets: []string{token},
			Env: map[string]string{"CLAUDE_PLUGIN_ROOT": folder, "CLAUDE_PLUGIN_DATA": data, "CLAUDE_PROJECT_DIR": absolute(t, ".")},
		})
	}
}

func TestAUsersOwnFileServesTheProjectInUse(t *testing.T) {
	home := setHome(t)
	for file, text := range map[string]string{
		".config/opencode/opencode.json": inOpenCode(""),
		".config/zed/settings.json":      inZed(""),
		".continue/config.yaml":          "mcpServers: [{name: db, command: x}]",
	} {
		if cwd := clean(t, parse(t, filepath.Join(home, file), text))["db"].Cwd; cwd != absolute(t, ".") {
			t.Errorf("%s: starts in %s", file, cwd)
		}
	}
}

func TestSecretsInOtherFiles(t *testing.T) {
	home, project := setHome(t), t.TempDir()
	if err := os.Mkdir(filepath.Join(home, ".continue"), 0o700); err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(home, ".continue", ".env"), "A=home\nB=home\n")
	write(t, filepath.Join(project, ".env"), "A=project\n")
	write(t, filepath.Join(home, "hello"), "home\r\n")
	write(t, filepath.Join(project, "key"), " project\n")
	for _, text := range []string{
		`mcpServers: [{name: db, command: x, args: ["${{ secrets.A }}", "${{secrets.B}}"]}]`,
		`{"mcp": {"db": {"command": ["x", "{file:key}", "{file:~/{env:WORD}}"]}}}`,
	} {
		want := []string{"project", "home"}
		same(t, clean(t, parse(t, filepath.Join(project, "c"), text))["db"], config.Server{Command: "x", Args: want, Secrets: want, Cwd: project})
	}
	says(t, parse(t, "c", `{"mcp": {"db": {"command": ["x", "{file:absent}"]}}}`), "absent")
	says(t, parse(t, "c", `mcpServers: [{name: db, command: "${{ secrets.ABSENT }}"}]`), "ABSENT is not set")
}

func TestWhatBecomesOfAVariableThatIsNotFilledIn(t *testing.T) {
	const claude, gemini, fails = ".mcp.json", ".gemini/settings.json", "(fails)"
	const web = `"url": "` + endpoint + `", `
	header := func(value string) string { return foreign(web + `"headers": {"A": "` + value + `"}`) }
	env := func(value string) string { return foreign(`"command": "x", "env": {"A": "` + value + `"}`) }
	recipe := foreign(`"command": "x", "args": ["X-Key:${PAT}"], "env": {"PAT": "` + token + `"}`)
	for _, c := range []struct{ file, text, want, phrase string }{
		{claude, recipe, "X-Key:${PAT}", ""},
		{"c.json", recipe, "X-Key:${PAT}", ""},
		{"c", "[mcp_servers.s]\ncommand = 'x'\nargs = ['K:${WORD}']\nenv_vars = ['WORD']", "K:${WORD}", ""},

		{claude, withArgument("${ABSENT}"), "${ABSENT}", "ABSENT is not set, so it is passed on"},
		{claude, env("${ABSENT}"), "${ABSENT}", "ABSENT is not set"},
		{claude, header("${ABSENT}"), fails, "ABSENT is not set"},
		{claude, foreign(`"url": "${ABSENT}/mcp"`), fails, "ABSENT is not set"},
		{claude, foreign(`"command": "x", "excludeTools": "${ABSENT}"`), fails, "ABSENT is not set"},
		{gemini, withArgument("$ABSENT"), "$ABSENT", "ABSENT is not set"},
		{gemini, env("a$ABSENT"), "a", "counts as empty"},
		{gemini, header("$ABSENT"), fails, "ABSENT is not set"},
		{"c", `{"mcp": {"s": {"command": ["x", "a{env:ABSENT}"]}}}`, "a", "ABSENT is not set, so it counts as empty"},
		{"c", `{"mcp": {"s": {` + web + `"headers": {"A": "{env:ABSENT}"}}}}`, fails, "ABSENT is not set"},
		{"c.json", withArgument("${ABSENT}"), fails, "ABSENT is not set"},

		{claude, header("Bearer {env:JIRA_PAT}"), "Bearer {env:JIRA_PAT}", "JIRA_PAT is written in a way"},
		{claude, env("{file:~/key}"), "{file:~/key}", "file:~/key is written"},
		{claude, header("Bearer $JIRA_PAT"), "Bearer $JIRA_PAT", "JIRA_PAT is written"},
		{claude, env("%APPDATA%/a"), "%APPDATA%/a", "APPDATA is written"},
		{claude, env("${{ secrets.JIRA_PAT }}"), fails, "JIRA_PAT"},
		{"c", `{"mcp": {"s": {"command": ["x", "${WORD}"]}}}`, "${WORD}", "WORD is written"},
		{"c", "[mcp_servers.s]\ncommand = 'x'\nargs = ['${WORD}']", "${WORD}", "the codex dialect"},
		{"c", `{"context_servers": {"s": {"command": "x", "env": {"A": "${WORD}"}}}}`, "${WORD}", "the zed dialect"},
		{"c", `extensions: {s: {uri: "http://a", headers: {A: "${WORD}"}}}`, "${WORD}", "the goose dialect"},
		{"c", `mcpServers: [{name: s, command: x, args: ["${WORD}"]}]`, "${WORD}", "the continue dialect"},
	} {
		t.Run(c.file+" "+c.text, func(t *testing.T) {
			cfg := parse(t, c.file, c.text)
			says(t, cfg, c.phrase)
			s := cfg.Servers["s"]
			got := strings.Join(s.Args, "") + s.Env["A"] + s.Headers["A"]
			if s.Err != nil {
				got = fails
			}
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestNoSecretIsShownFromOtherClientsFiles(t *testing.T) {
	const web = "[mcp_servers.s]\nurl = 'http://a'\n"
	for _, text := range []string{
		web + "bearer_token_env_var = '@'", web + "bearer_token = '@'", web + "bearer_token = @", web + "a = 1@", web + "a = \"@",
		web + "a = 99999999999999999999@", web + "a = 1.5e@", web + "a = 2026-01-01@", web + "a = t@", web + "a = 'a' @",
		web + "bearer_token_env_var = 'TRACKER_TOKEN'", web + "env_http_headers = {A = '@'}",
		"extensions: {s: {cmd: x, env_keys: ['@']}}", "extensions: {s: {uri: 'http://a/$K', envs: {K: '@'}}}",
		"mcpServers: [{name: s, url: 'http://a', apiKey: '@'}]", native(remote + "headers_helper: echo @"),
	} {
		var shown []string
		cfg, err := loader().Parse("c", []byte(strings.Replace(text, "@", token, 1)))
		if err != nil {
			shown = []string{err.Error()}
		} else {
			shown = slices.AppendSeq(problems(cfg), maps.Values(settings(cfg.Servers["s"])))
		}
		if all := strings.Join(shown, "\n"); strings.Contains(all, "s3cr3t") {
			t.Errorf("%s\nshows %s", text, all)
		}
	}
}

func TestRootsStartFromTheFilesFolder(t *testing.T) {
	home := setHome(t)
	roots := clean(t, parse(t, "project/c.yaml", native(local+`roots: [notes, "~/src", {uri: "file:///srv"}]`)))["s"].Roots
	if want := []string{absolute(t, "project/notes"), home + "/src", "file:///srv"}; !slices.Equal(roots, want) {
		t.Errorf("got %q, want %q", roots, want)
	}
}

func TestOnlyTheSessionKeysRecycleARemoteServer(t *testing.T) {
	cfg := parse(t, "c.yaml", native(remote+"idle_timeout_seconds: 5\nsession: {max_lifetime: 1h}"))
	says(t, cfg, "write session.idle_timeout")
	same(t, cfg.Servers["s"], config.Server{URL: endpoint, MaxLifetime: time.Hour})
}
