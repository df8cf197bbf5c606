//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestDemoTellsTheWholeStory(t *testing.T) {
	stdout, _ := newUser(t).run(0, "demo")
	for _, step := range []string{
		`answered "hello"`, "outcome unknown", `answered "back again"`, "journal: 1.",
		"budget_exhausted", "0 tools", "self_probe", `answered "revived"`,
	} {
		_, rest, found := strings.Cut(stdout, step)
		if !found {
			t.Fatalf("no %q in:\n%s", step, stdout)
		}
		stdout = rest
	}
}

func TestToolsListsTheGoodAndNamesTheBad(t *testing.T) {
	hostile := json.RawMessage(`{"name":"x","description":"\u001b[2J\u009b\nerror: forged",` +
		`"inputSchema":{"type":"object"}}`)
	u := newUser(t, child("good", mcptest.Script{Tools: []json.RawMessage{hostile}}),
		"missing: {command: no-such-mcp-server}", "bad: {url: 'localhost:80'}")
	stdout, stderr := u.run(exitFailed, "tools")
	contains(t, stdout, "mcp__good__x")
	lacks(t, stdout+stderr, "\x1b", "\u009b", "\nerror: forged")
	contains(t, stderr, "no-such-mcp-server", "mcpkeep.yaml:4")
	if count := strings.Count(stderr, "error: "); count != 2 {
		t.Errorf("%d errors in:\n%s", count, stderr)
	}
	stdout, _ = u.run(0, "tools", "good", "--json")
	if tools := decode[[]mcpkeep.Tool](t, stdout); len(tools) != 1 || tools[0].Name != "mcp__good__x" {
		t.Errorf("got %+v", tools)
	}
	lacks(t, stdout, "\u009b")
}

func TestEachClientsFileListsTools(t *testing.T) {
	u, server := newUser(t), launch(mcptest.Script{})
	for path, text := range map[string]string{
		"claude_desktop_config.json": `{"mcpServers": {"s": {%s}}, "globalShortcut": ""}`,
		".mcp.json":                  `{"mcpServers": {"s": {"type": "stdio", "timeout": 60000, %s}}}`,
		".cursor/mcp.json":           `{"mcpServers": {"s": {%s}}}`,
		".vscode/mcp.json":           "{\n// ours\n" + `"inputs": [], "servers": {"s": {"type": "stdio", %s},},}`,
		".gemini/settings.json":      `{"mcpServers": {"s": {"timeout": 30000, "excludeTools": ["write"], %s}}}`,
		"windsurf/mcp_config.json":   `{"mcpServers": {"s": {"disabledTools": ["write"], %s}}}`,
		"cline_mcp_settings.json": `{"mcpServers": {"s": {"disabled": false, "timeout": 60, ` +
			`"autoApprove": [], %s}}}`,
	} {
		u.write(path, fmt.Sprintf(text, server))
		stdout, stderr := u.run(0, "tools", "-c", path)
		isFiltered := strings.Contains(stdout, "write") != strings.Contains(text, "write")
		if !strings.Contains(stdout, "mcp__s__echo") || !isFiltered || stderr != "" {
			t.Errorf("%s gave:\n%s%s", path, stdout, stderr)
		}
	}
}

func TestCall(t *testing.T) {
	u := newUser(t, child("s", mcptest.Script{}), "wary: {trust: untrusted, "+launch(mcptest.Script{})+"}")
	if stdout, _ := u.feed("\uFEFF"+`{"text": "héllo"}`+"\r\n", 0, "call", "mcp__s__echo", "-"); stdout != "héllo\n" {
		t.Errorf("got %q", stdout)
	}
	stdout, _ := u.run(exitFailed, "call", "mcp__s__echo", `{"then": "is_error"}`)
	contains(t, stdout, "bad arguments")
	stdout, _ = u.run(exitFailed, "call", "--json", "mcp__s__write", `{"then": "die"}`)
	report := decode[map[string]string](t, stdout)
	if report["outcome"] != "unknown" || report["cause"] != "child_exited" {
		t.Errorf("got %v", report)
	}
	_, stderr := u.run(0, "call", "mcp__s__echo", `{"then": "progress", "size": 2}`)
	contains(t, stderr, "progress: 2")
	_, stderr = u.run(exitFailed, "call", "mcp__s__ehco")
	contains(t, stderr, "mcpkeep tools")
	_, stderr = u.run(exitFailed, "call", "mcp__wary__write")
	contains(t, stderr, "--approve")
	u.run(0, "call", "mcp__wary__write", "--approve")
}

func TestBadUsageSaysWhatIsWrong(t *testing.T) {
	u := newUser(t, child("s", mcptest.Script{}))
	u.write("broken.yaml", "mcp_servers:\n  a:\n\tcommand: x\n")
	u.write("broken.trace", "mcpkeep-trace 1\n+0s begin => dormant:\n")
	for args, want := range map[string]string{
		"tools -c broken.yaml":        "broken.yaml:3",
		"tools -c absent.yaml":        "absent.yaml",
		"tools other":                 "it has: s",
		"tools --jsno":                "--help",
		"call":                        "usage: mcpkeep call",
		"call x {a}":                  "at byte 2",
		"call x [1]":                  "JSON object",
		"tool":                        "tools",
		"login s":                     "it has no url",
		"replay broken.trace":         "line 2",
		"config --dialect emacs":      "emacs",
		"watch --debug-addr nonsense": "--debug-addr",
		"completion":                  "bash|fish|powershell|zsh",
		"completion foo":              "bash|fish|powershell|zsh",
		"completion bash foo":         "foo",
		"help docter":                 "doctor",
	} {
		_, stderr := u.run(exitUsage, strings.Fields(args)...)
		contains(t, stderr, want)
	}
}

func TestConventions(t *testing.T) {
	u := newUser(t, child("s", mcptest.Script{}))
	for args, want := range map[string]string{
		"--version": "mcpkeep version ", "completion bash": "__mcpkeep", "__complete doctor s": "s\n",
		"help doctor": "mcpkeep doctor -c", "help": "Available Commands", "completion --help": "zsh",
	} {
		stdout, _ := u.run(0, strings.Fields(args)...)
		contains(t, stdout, want)
	}
	for _, command := range newRootCommand(newApp()).Commands() {
		contains(t, command.Example, "mcpkeep "+command.Name())
	}
}

func TestColourNeedsATerminalAndNoObjection(t *testing.T) {
	for _, c := range []struct {
		terminal      bool
		noColor, term string
		want          bool
	}{{true, "", "xterm", true}, {false, "", "xterm", false}, {true, "1", "xterm", false}, {true, "", "dumb", false}} {
		t.Setenv("NO_COLOR", c.noColor)
		t.Setenv("TERM", c.term)
		if got := wantsColor(c.terminal); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestConfigHidesSecretsAndStartsNothing(t *testing.T) {
	journal := mcptest.Script{Journal: t.TempDir() + "/journal"}
	u := newUser(t, child("s", journal),
		"web: {url: 'https://u:hunter2hunter2@localhost/mcp', headers: {X-Api-Key: opensesame99}, timeuot: 5}")
	for _, args := range [][]string{{"config"}, {"config", "--json"}} {
		stdout, stderr := u.run(0, args...)
		contains(t, stdout, "native", "X-Api-Key", "300")
		contains(t, stderr, "mcpkeep.yaml:3", "timeout")
		lacks(t, stdout+stderr, "hunter2", "opensesame")
	}
	if spawns := mcptest.New(journal).Count("spawn"); spawns != 0 {
		t.Errorf("%d spawns", spawns)
	}
}

func TestToolsSaysWhyItListsNothing(t *testing.T) {
	_, stderr := newUser(t, "s: {command: x, enabled: false}").run(0, "tools")
	contains(t, stderr, "no tools", "disabled")
}

func TestReplay(t *testing.T) {
	u := newUser(t)
	const trace = "mcpkeep-trace 1\r\n+0s start => connecting: dial_attended\r\n+1s lost => %s: drop charge\r\n"
	stdout, _ := u.feed(fmt.Sprintf(trace, "degraded"), 0, "replay", "-")
	contains(t, stdout, "2 steps")
	stdout, _ = u.feed(fmt.Sprintf(trace, "degraded"), 0, "replay", "--dot", "-")
	contains(t, stdout, "digraph", "degraded")
	_, stderr := u.feed(fmt.Sprintf(trace, "parked"), exitFailed, "replay", "-")
	contains(t, stderr, "line 3", "expected: parked", "actual:   degraded")
}
