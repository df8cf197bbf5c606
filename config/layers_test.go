package config_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
)

// outcome says what is left of a server that has the tools read, write and a/b.
func outcome(s config.Server) string {
	if s.Disabled || s.Err != nil {
		return "off"
	}
	left := slices.DeleteFunc([]string{"read", "write", "a/b"}, func(tool string) bool { return !offers(s, tool) })
	if s.AlwaysAsk {
		left = append(left, "ask")
	}
	return strings.Join(left, " ")
}

const everything, notWrite = "read write a/b", "read a/b"

func TestClaudeCodesListsOfServers(t *testing.T) {
	allow := func(items string) string { return `{"allowedMcpServers": [` + items + `]}` }
	deny := func(items string) string { return `{"deniedMcpServers": [` + items + `]}` }
	at := func(address string) string { return `"type": "http", "url": "` + address + `"` }
	pattern := func(text string) string { return `{"serverUrl": "` + text + `"}` }
	const named = `{"serverName": "s"}, `
	for _, c := range []struct{ entry, rules, want string }{
		{`"command": "x"`, allow(named + `{"serverCommand": ["y"]}`), "off"},
		{`"command": "x"`, allow(named + pattern("https://a.example")), everything},
		{at("https://b.example"), allow(named + pattern("https://a.example")), "off"},
		{at("https://b.example"), allow(named + `{"serverCommand": ["y"]}`), everything},

		{`"command": "hello"`, deny(`{"serverCommand": ["${WORD}"]}`), "off"},
		{`"command": "${WORD}"`, deny(`{"serverCommand": ["${UNSET:-hello}"]}`), "off"},
		{`"command": "${WORD}"`, allow(`{"serverCommand": ["hello"]}`), everything},
		{at("https://${WORD}.example/mcp"), allow(pattern("https://hello.example/*")), everything},
		{at("https://hello.example/mcp"), deny(pattern("https://${WORD}.example/*")), "off"},

		{at("https://b.example/x.a.example/mcp"), allow(pattern("https://*.a.example/*")), "off"},
		{at("http://localhost:1@b.example/mcp"), allow(pattern("http://localhost:*/*")), "off"},
		{at("https://a.example/team/../other"), allow(pattern("https://a.example/team/*")), "off"},
		{at("https://a.example/TEAM/mcp"), allow(pattern("https://a.example/team/*")), "off"},
		{at("https://X.a.example/team/mcp"), allow(pattern("*://*.A.example/team/*")), everything},
		{at("https://a.example/mcp?x=1"), allow(pattern("https://a.example")), everything},
		{at("https://a.example/mcp"), allow(pattern("*")), everything},
		{at("https://a.example./mcp"), deny(pattern("https://a.example/*")), "off"},
		{at("https://a.example:443/mcp"), deny(pattern("https://a.example/*")), "off"},
		{at("https://me@a.example/mcp"), deny(pattern("https://a.example/*")), "off"},
		{at("https://a.example"), deny(pattern("https://a.example/*")), "off"},
		{at("https://a.example/mcp?x=1"), deny(pattern("https://a.example/mcp")), "off"},
		{at("https://b.example/mcp"), deny(pattern("https://a.example/*")), everything},
	} {
		cfg, err := lay(t, "project/.mcp.json", foreign(c.entry), ".claude/settings.json", c.rules)
		if err != nil {
			t.Fatal(err)
		}
		if got := outcome(cfg.Servers["s"]); got != c.want {
			t.Errorf("%s under %s: got %q, want %q", c.entry, c.rules, got, c.want)
		}
	}
}

func TestRulesHoldAsTheirClientJoinsItsFiles(t *testing.T) {
	const (
		userOpenCode, userCodex, userGemini = ".config/opencode/opencode.json", ".codex/config.toml", ".gemini/settings.json"
		userZed, userAmp, projectAmp        = ".config/zed/settings.json", ".config/amp/settings.json", "project/.amp/settings.json"
		codex, plain                        = "[mcp_servers.s]\ncommand = 'x'\n", `{"mcpServers": {"s": {"command": "x"}}}`
		noWrite, policy                     = `{"tools": {"s_write": false}}`, ".gemini/policies/a.toml"
	)
	openCode := func(entry, root string) string {
		return `{"mcp": {"s": {"type": "local", "command": ["x"], ` + entry + `}}, ` + root + `}`
	}
	gemini := func(server, root string) string {
		return `{"mcpServers": {"` + server + `": {"command": "x"}}, ` + root + `}`
	}
	rule := func(tool, decision, more string) string {
		return "[[rule]]\ntoolName = '" + tool + "'\ndecision = '" + decision + "'\n" + more + "\n"
	}
	zed := func(agent string) string {
		return `{"context_servers": {"s": {"command": "x"}}, "agent": {` + agent + `}}`
	}
	amp := func(root string) string {
		return `{"amp.mcpServers": {"s": {"command": "x", "args": ["bad-one"]}}, ` + root + `}`
	}
	ampServer := func(command, action string) string {
		return `"amp.mcpPermissions": [{"matches": {"command": "` + command + `"}, "action": "` + action + `"}]`
	}
	ampTool := func(tool, action string) string {
		return `"amp.permissions": [{"tool": "` + tool + `", "action": "` + action + `"}]`
	}
	denyAll := rule("mcp_*", "deny", "priority = 1")
	for _, c := range []struct {
		want  string
		files []string // the first is loaded
	}{
		// An entry keeps what it does not set itself from its namesake in a lower file.
		{"off", []string{"project/.codex/config.toml", codex, userCodex, codex + "enabled = false"}},
		{everything, []string{"project/.codex/config.toml", codex + "enabled = true", userCodex, codex + "enabled = false"}},
		{notWrite, []string{"project/.codex/config.toml", codex, userCodex, codex + "disabled_tools = ['write']"}},
		{"read", []string{"project/.codex/config.toml", codex, userCodex, codex + "enabled_tools = ['read']"}},
		{"off", []string{"project/opencode.json", openCode("", ""), userOpenCode, `{"mcp": {"s": {"enabled": false}}}`}},
		{everything, []string{"project/opencode.json", openCode(`"enabled": true`, ""), userOpenCode, `{"mcp": {"s": {"enabled": false}}}`}},

		// A key that is given again keeps its first place, so it does not come to outrank the keys after it.
		{notWrite, []string{"project/opencode.json", openCode("", `"permission": {"*": "allow"}`), userOpenCode, `{"permission": {"*": "ask", "s_write": "deny"}}`}},
		{notWrite, []string{"project/opencode.json", openCode("", `"permission": "allow"`), userOpenCode, `{"permission": {"*": "ask", "s_write": "deny"}}`}},
		{notWrite, []string{"project/opencode.json", openCode("", `"tools": {"s_*": true, "s_write": false}, "permission": {"s_*": "allow"}`)}},
		{everything, []string{"project/opencode.json", openCode("", `"tools": {"s_write": true}`), userOpenCode, noWrite}},
		{notWrite, []string{"project/opencode.json", openCode("", ""), ".config/opencode/config.json", noWrite}},
		{notWrite, []string{"project/opencode.json", openCode("", ""), ".opencode/opencode.json", noWrite}},

		// The project is a folder inside a repository, which here is the home.
		{notWrite, []string{userOpenCode, openCode("", ""), ".git/HEAD", "", "opencode.json", noWrite}},
		{everything, []string{userOpenCode, openCode("", ""), "project/.git", "", "opencode.json", noWrite}},
		{notWrite, []string{".claude.json", plain, ".git/HEAD", "", ".claude/settings.local.json", denyWrite}},

		{"", []string{userGemini, gemini("s", `"tools": {"exclude": ["mcp_*"]}`)}},
		{"off", []string{userGemini, gemini("s", `"mcp": {"excluded": ["*"]}`)}},
		{"read write", []string{userGemini, gemini("s", `"tools": {"exclude": ["mcp_s_a_b"]}`)}},
		{notWrite, []string{userGemini, gemini("mcp_s", `"tools": {"exclude": ["mcp_s_write"]}`)}},
		{everything + " ask", []string{userGemini, gemini("s", `"tools": {"confirmationRequired": ["mcp_s_write"]}`)}},
		{everything, []string{userGemini, gemini("s", `"tools": {"confirmationRequired": ["run_shell_command"]}`)}},
		{notWrite, []string{userGemini, gemini("my s", ""), policy, rule("mcp_my_s_write", "deny", "")}},
		{"read write", []string{userGemini, plain, policy, rule("a_b", "deny", "mcpName = 's'")}},
		{"read", []string{userGemini, plain, policy, denyAll + rule("mcp_s_read", "allow", "priority = 2")}},
		{everything, []string{userGemini, plain, policy, denyAll + rule("mcp_s_*", "allow", "priority = 2")}},
		{"", []string{userGemini, plain, policy, denyAll + rule("mcp_s_r*", "allow", "priority = 2")}},
		{"", []string{userGemini, plain, policy, denyAll + rule("r*", "allow", "priority = 2\nmcpName = 's'")}},
		{"", []string{userGemini, gemini("s", `"policyPaths": ["~/rules"]`), "rules/a.toml", denyAll}},
		{"", []string{"project/" + userGemini, plain, userGemini, `{"adminPolicyPaths": ["a.toml"]}`, "project/a.toml", denyAll}},
		{notWrite, []string{"kit/gemini-extension.json", plain, userGemini, foreign(`"excludeTools": ["write"]`)}},
		{"read", []string{"kit/gemini-extension.json", plain, userGemini, foreign(`"includeTools": ["read"]`)}},

		// Of Zed's profiles, only write has the servers' tools unless it says so.
		{"", []string{userZed, zed(`"default_profile": "ask"`)}},
		{"read", []string{userZed, zed(`"default_profile": "p", "profiles": {"p": {"context_servers": {"s": {"tools": {"read": true}}}}}`)}},
		{everything, []string{userZed, zed(`"default_profile": "ask", "profiles": {"ask": {"enable_all_context_servers": true}}`)}},
		{everything, []string{userZed, zed(`"default_profile": "write", "profiles": {"write": {}}`)}},
		{everything, []string{userZed, zed(`"default_profile": "deleted"`)}},

		// What one of Amp's files allows, the other can still rule out.
		{"off", []string{userAmp, amp(ampServer("*", "allow")), projectAmp, "{" + ampServer("x", "reject") + "}"}},
		{"off", []string{userAmp, amp(ampServer("x bad-*", "reject"))}},
		{notWrite, []string{userAmp, amp(ampTool("*", "allow")), projectAmp, "{" + ampTool("mcp__s__write", "reject") + "}"}},
		{"read", []string{userAmp, amp(`"amp.tools.enable": ["read", "write"]`), projectAmp, `{"amp.tools.enable": ["read"]}`}},

		{notWrite, []string{"project/.crush.json", `{"mcp": {"café": {"command": "x"}}, "options": {"disabled_tools": ["mcp_café_write"]}}`}},
	} {
		cfg, err := lay(t, c.files...)
		if err != nil || len(cfg.Servers) != 1 {
			t.Fatalf("%q: %v", c.files, err)
		}
		for _, server := range cfg.Servers {
			if got := outcome(server); got != c.want || server.Err != nil {
				t.Errorf("%q: got %q, %v; want %q", c.files, got, server.Err, c.want)
			}
		}
	}
}

func TestRulesHoldInAFolderInsideTheRepository(t *testing.T) {
	const plain = `{"mcpServers": {"s": {"command": "x"}}}`
	for _, files := range [][]string{
		{".codex/config.toml", "[mcp_servers.s]\ncommand = 'x'", "project/.codex/config.toml", "[mcp_servers.s]\nenabled = false"},
		{".claude.json", `{"mcpServers": {"s": {"command": "x"}}, "projects": {"PROJECT": {"disabledMcpServers": ["s"]}}}`},
		{"project/sub/.mcp.json", plain, ".claude.json", `{"projects": {"PROJECT": {"disabledMcpServers": ["s"]}}}`},
	} {
		cfg, err := lay(t, append(files, "project/.git", "")...)
		if err != nil {
			t.Fatal(err)
		}
		home, _ := os.UserHomeDir()
		l := loader()
		l.Workspace = filepath.Join(home, "project", "sub")
		if cfg, err = l.Load(cfg.Path); err != nil || !cfg.Servers["s"].Disabled {
			t.Errorf("%q: the server is on: %v", files, err)
		}
	}
}

func TestRulesHoldWhereAVariablePutsThem(t *testing.T) {
	const gemini, noGemini = `{"mcpServers": {"s": {"command": "x"}}}`, `{"mcp": {"excluded": ["s"]}}`
	const openCode, noOpenCode = `{"mcp": {"s": {"type": "local", "command": ["x"]}}}`, `{"mcp": {"s": {"enabled": false}}}`
	for _, c := range []struct{ file, text, variable, value, other, rules string }{
		{".gemini/settings.json", gemini, "GEMINI_CLI_SYSTEM_SETTINGS_PATH", "a.json", "a.json", noGemini},
		{".gemini/settings.json", gemini, "GEMINI_CLI_SYSTEM_SETTINGS_PATH", "a.json", "system-defaults.json", noGemini},
		{".gemini/settings.json", gemini, "GEMINI_CLI_SYSTEM_DEFAULTS_PATH", "a.json", "a.json", noGemini},
		{"opencode.json", openCode, "OPENCODE_CONFIG", "a.json", "a.json", noOpenCode},
		{"opencode.json", openCode, "OPENCODE_CONFIG_DIR", "", "opencode.jsonc", noOpenCode},
	} {
		folder := t.TempDir()
		write(t, filepath.Join(folder, c.other), c.rules)
		l := config.Loader{Lookup: func(name string) (string, bool) {
			return map[string]string{c.variable: filepath.Join(folder, c.value)}[name], name == c.variable
		}}
		if cfg, err := l.Parse(filepath.Join(setHome(t), c.file), []byte(c.text)); err != nil || !cfg.Servers["s"].Disabled {
			t.Errorf("%s, %s: the server is on: %v", c.variable, c.other, err)
		}
	}
}
