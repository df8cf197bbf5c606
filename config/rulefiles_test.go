package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
)

// The tests must not meet the rules in the home of whoever runs them.
func TestMain(m *testing.M) {
	home, err := os.MkdirTemp("", "home")
	if err != nil {
		panic(err)
	}
	_, _ = os.Setenv("HOME", home), os.Setenv("USERPROFILE", home)
	defer os.RemoveAll(home)
	m.Run()
}

// lay writes files in a new home, and loads the first as if from the folder "project" there.
func lay(t *testing.T, namesAndTexts ...string) (*config.Config, error) {
	t.Helper()
	home := setHome(t)
	project := filepath.Join(home, "project")
	for pair := range slices.Chunk(namesAndTexts, 2) {
		path := filepath.Join(home, pair[0])
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		write(t, path, strings.ReplaceAll(pair[1], "PROJECT", filepath.ToSlash(project)))
	}
	l := loader()
	l.Workspace = project
	return l.Load(filepath.Join(home, namesAndTexts[0]))
}

const denyWrite = `{"permissions": {"deny": ["mcp__s__write", "mcp__other__read", "Bash(rm *)"]}}`

func TestRulesInAClientsOtherFilesHold(t *testing.T) {
	plain := foreign(`"command": "x"`)
	openCode := `{"mcp": {"s": {"type": "local", "command": ["x"]}}}`
	codex := "[mcp_servers.s]\ncommand = 'x'\n"
	writeRule := func(decision string, priority int) string {
		return fmt.Sprintf("[[rule]]\nmcpName = 's'\ntoolName = 'write'\ndecision = '%s'\npriority = %d\n", decision, priority)
	}
	for _, c := range []struct{ file, text, other, rules, want string }{
		{"project/.mcp.json", plain, "project/.claude/settings.json", denyWrite, "write"},
		{"project/.mcp.json", plain, "project/.claude/settings.local.json", denyWrite, "write"},
		{"project/.mcp.json", plain, ".claude/settings.json", denyWrite, "write"},
		{"project/.mcp.json", plain, ".claude/settings.json", `{"permissions": {"deny": ["mcp__s*"]}}`, "*"},
		{"project/.mcp.json", plain, ".claude/settings.json", `{"permissions": {"ask": ["mcp__s"]}}`, "ask"},
		{"project/.mcp.json", plain, ".claude/settings.json", `{"disabledMcpjsonServers": ["s"]}`, "off"},
		{"project/.mcp.json", plain, ".claude/settings.json", `{"deniedMcpServers": [{"serverCommand": ["y"]}]}`, ""},
		{"project/.mcp.json", plain, ".claude/settings.json", `{"allowedMcpServers": [{"serverCommand": ["x"]}]}`, ""},
		{"project/.mcp.json", plain, ".claude/settings.json", `{"allowedMcpServers": [{"serverCommand": ["y"]}]}`, "off"},
		{"project/.mcp.json", plain, ".claude/settings.json", "", ""},
		{"project/.mcp.json", plain, ".claude/settings.json", `{"permissions": {"deny": ["mcp__s__a_b"]}}`, "a_b a[_./: ]b"},
		{"project/.mcp.json", plain, ".claude.json", `{"projects": {"PROJECT": {"disabledMcpServers": ["s"]}}}`, "off"},
		{"project/.mcp.json", plain, ".claude.json", `{"projects": {"/other": {"disabledMcpServers": ["s"]}}}`, ""},
		{".claude.json", plain, "project/.claude/settings.json", denyWrite, "write"},
		{".claude.json", plain, "project/.claude/settings.json", `{"disabledMcpjsonServers": ["s"]}`, ""},
		{"claude_desktop_config.json", plain, ".claude/settings.json", denyWrite, ""},
		{"kit/.mcp.json", `{"s": {"command": "x"}}`, ".claude/settings.json", `{"permissions": {"deny": ["mcp__plugin_kit_s__write"]}}`, "write"},
		{"project/.cursor/mcp.json", plain, "project/.cursor/cli.json", `{"permissions": {"deny": ["Mcp(s:write)", "Mcp(t:*)"]}}`, "write"},
		{"project/.gemini/settings.json", plain, ".gemini/settings.json", `{"mcp": {"excluded": ["s"]}}`, "off"},
		{"project/.gemini/settings.json", plain, ".gemini/mcp-server-enablement.json", `{"s": {"enabled": false}}`, "off"},
		{".gemini/settings.json", plain, ".gemini/policies/a.toml", "[[rule]]\nmcpName = 's'\ntoolName = 'write'\ndecision = 'deny'\n" +
			"[[rule]]\ntoolName = 'run_shell_command'\ndecision = 'deny'\n", "write"},
		{".gemini/settings.json", plain, ".gemini/policies/a.toml", writeRule("deny", 5) + writeRule("allow", 5), "write"},
		{".gemini/settings.json", plain, ".gemini/policies/a.toml", writeRule("allow", 5) + writeRule("deny", 5), ""},
		{".gemini/settings.json", plain, ".gemini/policies/a.toml", writeRule("deny", 5) + writeRule("allow", 6), ""},
		{".gemini/settings.json", plain, ".gemini/policies/a.toml", writeRule("allow", 5) + writeRule("deny", 6), "write"},
		{"project/opencode.json", openCode, ".config/opencode/opencode.json", `{"tools": {"s_write": false}}`, "write"},
		{"project/opencode.json", openCode, ".config/opencode/opencode.json", `{"mcp": {"s": {"enabled": false}}}`, "off"},
		{".config/opencode/opencode.json", openCode, "project/opencode.json", `{"mcp": {"s": {"enabled": false}}}`, "off"},
		{".codex/config.toml", codex, "project/.codex/config.toml", "[mcp_servers.s]\ndisabled_tools = ['write']", "write"},
		{"project/.zed/settings.json", `{"context_servers": {"s": {"command": "x"}}}`, ".config/zed/settings.json", `{"disable_ai": true}`, "off"},
		{"project/.amp/settings.json", `{"amp.mcpServers": {"s": {"command": "x"}}}`, ".config/amp/settings.json", `{"amp.tools.disable": ["mcp__s__write"]}`, "write"},
		{"project/.crush.json", `{"mcp": {"s": {"command": "x"}}}`, ".config/crush/crush.json", `{"options": {"disabled_tools": ["mcp_s_write"]}}`, "write"},
	} {
		t.Run(c.file+" "+c.rules, func(t *testing.T) {
			cfg, err := lay(t, c.file, c.text, c.other, c.rules)
			if err != nil {
				t.Fatal(err)
			}
			if c.want == "off" {
				wantProblem(t, onlyWarning(t, cfg), 1, "", "another of its client's settings files")
				cfg.Warnings = nil
			}
			if got := restriction(clean(t, cfg)["s"]); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

// `gemini mcp disable GitHub` stores the name in lower case.
func TestGeminiSwitchesAServerOffInAnyCase(t *testing.T) {
	for file, rules := range map[string]string{
		"mcp-server-enablement.json": `{"github": {"enabled": false}}`,
		"settings.json":              `{"mcp": {"excluded": ["GITHUB"]}}`,
	} {
		cfg, err := lay(t, "project/.gemini/settings.json", `{"mcpServers": {"GitHub": {"command": "x"}}}`, ".gemini/"+file, rules)
		if err != nil || !cfg.Servers["GitHub"].Disabled {
			t.Errorf("%s leaves the server on: %v", file, err)
		}
	}
}

func restriction(s config.Server) string {
	switch {
	case s.Disabled:
		return "off"
	case s.AlwaysAsk:
		return "ask"
	}
	return strings.Join(s.Tools.Exclude, " ")
}

func TestRulesThatCannotBeReadStopTheLoad(t *testing.T) {
	_, err := lay(t, "project/.mcp.json", foreign(`"command": "x"`), "project/.claude/settings.json", denyWrite[:30])
	wantProblem(t, err, 0, "", "settings.json:1: not valid JSON")
}

// follow returns a check of what Watch yields in a given time: the restriction on "s", or "error".
func follow(t *testing.T, cfg *config.Config) func(time.Duration, ...string) {
	yielded := make(chan string, 100)
	go func() {
		for next, err := range cfg.Watch(t.Context()) {
			if err != nil {
				yielded <- "error"
			} else {
				yielded <- restriction(next.Servers["s"])
			}
		}
	}()
	pass(110 * time.Millisecond)
	return func(d time.Duration, want ...string) {
		t.Helper()
		pass(d)
		var got []string
		for len(yielded) > 0 {
			got = append(got, <-yielded)
		}
		if !slices.Equal(got, want) {
			t.Errorf("yielded %q, want %q", got, want)
		}
	}
}

func TestWatchFollowsTheRules(t *testing.T) {
	cfg, err := lay(t, "project/.mcp.json", foreign(`"command": "x"`), "project/.claude/other", "")
	if err != nil {
		t.Fatal(err)
	}
	rules := filepath.Join(filepath.Dir(cfg.Path), ".claude", "settings.json")
	synctest.Test(t, func(t *testing.T) {
		expect := follow(t, cfg)
		write(t, rules, denyWrite)
		expect(time.Second, "write")
		write(t, rules, "")
		expect(3 * time.Second)
		write(t, rules, denyWrite[:30])
		expect(time.Minute, "error")
		write(t, rules, "{}")
		expect(time.Second, "")
	})
}

const excluding = "tools: {exclude: [write]}"

func TestAStalledWriterLiftsNothing(t *testing.T) {
	if runtime.GOOS != "linux" && runtime.GOOS != "windows" {
		t.Skip("this system does not show a file's writers")
	}
	text := native(local + excluding)
	for cut := range len(text) - 1 {
		synctest.Test(t, func(t *testing.T) {
			cfg := loadNew(t, text)
			go func() {
				for next, err := range cfg.Watch(t.Context()) {
					if err == nil && restriction(next.Servers["s"]) != "write" {
						t.Errorf("%q was applied", text[:cut])
					}
				}
			}()
			file, err := os.Create(cfg.Path)
			if err != nil {
				t.Fatal(err)
			}
			_, _ = file.WriteString(text[:cut])
			pass(10 * time.Second)
			_ = file.Close() // as when the writer is killed
			pass(10 * time.Second)
		})
	}
}

func TestADeletionAppliesAndACutDoesNot(t *testing.T) {
	text := native(local + excluding)
	synctest.Test(t, func(t *testing.T) {
		cfg := loadNew(t, text)
		expect := follow(t, cfg)
		write(t, cfg.Path, native(local)) // a script that appends the rest later
		expect(4 * time.Second)
		write(t, cfg.Path, text)
		expect(time.Minute)
		write(t, cfg.Path, strings.TrimSuffix(text, " {exclude: [write]}\n"))
		expect(time.Minute, "error")
		write(t, cfg.Path, native(local))
		expect(time.Minute, "")
		write(t, cfg.Path, text)
		expect(time.Second, "write")
	})
}

func TestAnEditOfJSONThatBeginsWithACommentAppliesAtOnce(t *testing.T) {
	const comment = "// Settings\n"
	synctest.Test(t, func(t *testing.T) {
		cfg, err := lay(t, "c.json", comment+foreign(`"command": "x", "disabledTools": ["write"]`))
		if err != nil {
			t.Fatal(err)
		}
		expect := follow(t, cfg)
		write(t, cfg.Path, comment+foreign(`"command": "x"`))
		expect(time.Second, "")
	})
}

func TestARedialKeepsAHeaderThatWasCutOff(t *testing.T) {
	text := native(remote + "headers:\n  X-Readonly: true")
	synctest.Test(t, func(t *testing.T) {
		cfg := loadNew(t, text)
		headers := func() int {
			server, _ := cfg.Refresh("s", cfg.Servers["s"])
			return len(server.Headers)
		}
		write(t, cfg.Path, native(remote))
		if err := os.Chtimes(cfg.Path, time.Now(), time.Now()); err != nil {
			t.Fatal(err)
		}
		soon := headers()
		if pass(time.Minute); soon != 1 || headers() != 0 {
			t.Errorf("%d headers at once, and %d a minute later", soon, headers())
		}
	})
}

func TestLoadWaitsForAWriter(t *testing.T) {
	if runtime.GOOS != "linux" && runtime.GOOS != "windows" {
		t.Skip("this system does not show a file's writers")
	}
	for name, halves := range map[string][2]string{
		"c.yaml": {native(local), "    " + excluding},
		"c.json": {`{"mcpServers": {"s": {"command": "x", "disabledTools": ["write"]}`, "}}"},
	} {
		synctest.Test(t, func(t *testing.T) {
			file, err := os.Create(filepath.Join(t.TempDir(), name))
			if err != nil {
				t.Fatal(err)
			}
			_, _ = file.WriteString(halves[0])
			time.AfterFunc(time.Second, func() { _, _ = file.WriteString(halves[1]); _ = file.Close() })
			if cfg, err := loader().Load(file.Name()); err != nil || restriction(cfg.Servers["s"]) != "write" {
				t.Errorf("%s: got %v, %v", name, cfg, err)
			}
		})
	}
}
