//go:build unix

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func (u user) has(name string) bool {
	_, err := os.Stat(filepath.Join(u.dir, name))
	return err == nil
}

func TestWithNoConfigTheClientsFilesAreListedAndNotStarted(t *testing.T) {
	u := newUser(t)
	must(t, os.Remove(filepath.Join(u.dir, "mcpkeep.yaml")))
	_, stderr := u.run(exitUsage, "tools")
	lacks(t, stderr, "Other clients")

	u.write(".codex/config.toml", "[mcp_servers.notes]\ncommand = 'touch'\nargs = ['started']\n")
	u.write(".claude.json", `{"mcpServers": {"a\nb": {"url": "http://127.0.0.1:1", "headersHelper": "touch started"}}}`)
	u.write(".config/zed/settings.json", `{"theme": "dark"}`)
	u.write(".config/amp/settings.json", `{"amp.mcpServers": `)
	u.write(".continue/mcpServers/it's mine.yaml",
		"mcpServers: [{name: Issue search, command: touch, args: [started]}]")
	_, stderr = u.run(exitUsage, "doctor")
	contains(t, stderr, "# codex: notes\n  mcpkeep tools -c .codex/config.toml", "# claude: a b\n", "cannot be read")
	lacks(t, stderr, "zed")
	if u.has("started") || strings.Count(stderr, "config.toml") != 1 {
		t.Errorf("something was started, or listed twice:\n%s", stderr)
	}

	_, hint, _ := strings.Cut(stderr, "# continue: Issue search\n  mcpkeep tools -c ")
	hint, _, _ = strings.Cut(hint, "\n")
	path, err := exec.CommandContext(t.Context(), "sh", "-c", "printf %s "+hint).Output()
	must(t, err)
	stdout, _ := u.run(0, "config", "-c", string(path))
	contains(t, stdout, "continue dialect")
}

func TestShowingAConfigRunsNoHelper(t *testing.T) {
	u := newUser(t, `web: {url: "http://127.0.0.1:1", headers_helper: touch started}`)
	stdout, _ := u.run(0, "config")
	contains(t, stdout, `headers_helper: "[redacted]"`)
	if u.has("started") {
		t.Error("the helper ran")
	}
}

func TestEachClientsFileRunsItsServer(t *testing.T) {
	entry := mcptest.Child(mcptest.Script{})
	asJSON := func(value any) string {
		text, _ := json.Marshal(value)
		return string(text)
	}
	command, args, env := asJSON(entry.Command), asJSON(append([]string{}, entry.Args...)), asJSON(entry.Env)
	tomlEnv := ""
	for name, value := range entry.Env {
		tomlEnv += name + " = " + asJSON(value) + "\n"
	}
	usual := launch(mcptest.Script{})
	for file, text := range map[string]string{
		"codex.toml": "[mcp_servers.s]\ncommand = " + command + "\nargs = " + args +
			"\n[mcp_servers.s.env]\n" + tomlEnv,
		"opencode.json": `{"mcp": {"s": {"type": "local", "environment": ` + env + `, "command": ` +
			asJSON(append([]string{entry.Command}, entry.Args...)) + `}}}`,
		"zed.json": `{"context_servers": {"own": {"settings": {}}, "s": {` + usual + `}}}`,
		"goose.yaml": "extensions:\n  own: {type: builtin}\n  s: {type: stdio, cmd: " + command + ", args: " + args +
			", envs: " + env + "}",
		"continue.yaml":    "mcpServers:\n  - uses: a/b\n  - {name: s, " + usual + "}",
		"amp.json":         `{"amp.mcpServers": {"s": {` + usual + `}}}`,
		"plugin/.mcp.json": `{"s": {` + usual + `}}`,
	} {
		t.Run(file, func(t *testing.T) {
			u := newUser(t)
			u.write(file, text)
			stdout, _ := u.run(0, "tools", "-c", file)
			contains(t, stdout, "mcp__s__echo")
		})
	}
}

func TestAToolThatClaudeCodeDeniesStaysOut(t *testing.T) {
	u := newUser(t)
	u.write(".mcp.json", `{"mcpServers": {"s": {`+launch(mcptest.Script{})+`}}}`)
	stdout, _ := u.run(0, "tools", "-c", ".mcp.json")
	contains(t, stdout, "mcp__s__echo")
	u.write(".claude/settings.json", `{"permissions": {"deny": ["mcp__s__echo"]}}`)
	stdout, _ = u.run(0, "tools", "-c", ".mcp.json")
	lacks(t, stdout, "mcp__s__echo")
}
