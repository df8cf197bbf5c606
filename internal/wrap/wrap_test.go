package wrap_test

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/wrap"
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

type change func(wrap.Request, []byte) (wrap.Result, error)

func run(t *testing.T, do change, path, text string, servers ...string) wrap.Result {
	t.Helper()
	result, err := do(wrap.Request{Path: path, Launcher: "mcpkeep", Servers: servers}, []byte(text))
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return result
}

func yields(t *testing.T, do change, path, text, want string, servers ...string) {
	t.Helper()
	if got := string(run(t, do, path, text, servers...).Content); got != want {
		t.Fatalf("from\n%s\ngot\n%s\nwant\n%s", text, got, want)
	}
}

// expand spells out the words that wrap adds to the server "s".
var expand = strings.NewReplacer("RUN", `"run", "--lazy", "--name", "s", "--"`).Replace

func TestTheTextOfTheEdit(t *testing.T) {
	for _, c := range []struct{ path, before, after string }{
		{
			"c.json", `{"mcpServers": {"s": {"command": "\u0078", "args": ["${HOME}"]}}}`,
			`{"mcpServers": {"s": {"command": "mcpkeep", "args": [RUN, "\u0078", "${HOME}"]}}}`,
		},
		{
			"c.json", "{\"servers\": {\"s\": {\r\n\t\"command\": \"x\"\r\n}}}",
			"{\"servers\": {\"s\": {\r\n\t\"command\": \"mcpkeep\",\r\n\t\"args\": [RUN, \"x\"]\r\n}}}",
		},
		{".mcp.json", `{"s": {"args": [], "command": "x"}}`, `{"s": {"args": [RUN, "x" ], "command": "mcpkeep"}}`},
		{"opencode.json", `{"mcp": {"s": {"command": ["x"]}}}`, `{"mcp": {"s": {"command": ["mcpkeep", RUN, "x"]}}}`},
		{".crush.json", `{"mcp": {"s": {"command": "x"}}}`, `{"mcp": {"s": {"command": "mcpkeep", "args": [RUN, "x"]}}}`},
		{
			".claude.json", `{"projects": {"/a": {"mcpServers": {"s": {"command": "x"}}}}}`,
			`{"projects": {"/a": {"mcpServers": {"s": {"command": "mcpkeep", "args": [RUN, "x"]}}}}}`,
		},
		{
			"c.toml", "[mcp_servers]\ns.command = 'x' # why",
			"[mcp_servers]\ns.command = \"mcpkeep\" # why\ns.args = [RUN, 'x']",
		},
		{
			"c.yaml", "mcpServers:\n- command: ${HOME}/x\n  name: s\n",
			"mcpServers:\n- command: mcpkeep\n  args: [RUN, '${HOME}/x']\n  name: s\n",
		},
		{
			"c.yaml", "a: &a {timeout: 9}\nmcp_servers:\n s:\n  <<: *a\n  command: 'x'\n  args:\n  - -y\n",
			"a: &a {timeout: 9}\nmcp_servers:\n s:\n  <<: *a\n  command: \"mcpkeep\"\n  args:\n" +
				"  - \"run\"\n  - \"--lazy\"\n  - \"--name\"\n  - \"s\"\n  - \"--\"\n  - 'x'\n  - -y\n",
		},
	} {
		yields(t, wrap.Wrap, c.path, c.before, expand(c.after))
		yields(t, wrap.Unwrap, c.path, expand(c.after), c.before)
	}
}

func TestUnwrapKeepsLaterEdits(t *testing.T) {
	for _, c := range []struct{ path, edited, want string }{
		{
			"c.json", `{"servers": {"s": {"command": "/bin/mcpkeep", "args": [RUN, "y", "new"]}, "t": {"command": "z"}}}`,
			`{"servers": {"s": {"command": "y", "args": ["new"]}, "t": {"command": "z"}}}`,
		},
		{
			"c.json", `{"servers": {"s": {"command": "mcpkeep", "env": {}, "args": [RUN, "x"]}}}`,
			`{"servers": {"s": {"command": "x", "env": {}}}}`,
		},
		{
			"c.json", `{"servers": {"s": {"args": [RUN, "x"], "command": "mcpkeep"}}}`,
			`{"servers": {"s": {"args": [], "command": "x"}}}`,
		},
		{
			"c.json", "{\"servers\": {\"s\": {\"command\": \"mcpkeep\", // a,\n\"args\": [RUN, \"x\"]}}}",
			"{\"servers\": {\"s\": {\"command\": \"x\", // a,\n\"args\": []}}}",
		},
		{
			"c.json", `{"servers": {"s": {"command": "mcpkeep", "args": ["run", "-v", "--lazy", /* a */ "--name", "s" /* b */, "--", "x", "y"]}}}`,
			`{"servers": {"s": {"command": "x", "args": [/* a */  /* b */ "y"]}}}`,
		},
		{
			"c.json", "{\"servers\": {\"s\": {\"command\": \"mcpkeep\", \"args\": [\n  RUN,\n  \"x\"\n]}}}",
			"{\"servers\": {\"s\": {\"command\": \"x\", \"args\": []}}}",
		},
		{
			"c.toml", "[mcp_servers.s]\ncommand = 'mcpkeep'\nargs = [RUN, 'x'] # mine\n",
			"[mcp_servers.s]\ncommand = 'x'\nargs = [] # mine\n",
		},
		{ // as Goose saves it
			"c.yaml", "extensions:\n  s:\n    cmd: mcpkeep\n    args:\n    - run\n    - --lazy # mine\n    - --name\n    - s\n    - --\n    - '@x'\n    timeout: 5\n",
			"extensions:\n  s:\n    cmd: '@x'\n    args: []\n    # mine\n    timeout: 5\n",
		},
		{ // written by hand
			"c.json", `{"servers": {"s": {"command": "mcpkeep", "args": ["run", "--", "x"]}}}`,
			`{"servers": {"s": {"command": "mcpkeep", "args": ["run", "--", "x"]}}}`,
		},
	} {
		yields(t, wrap.Unwrap, c.path, expand(c.edited), c.want)
	}
}

func TestWhatCannotBeWrappedSaysWhy(t *testing.T) {
	for text, why := range map[string]string{
		"mcp_servers: {s: &a {command: x}, t: {<<: *a}}":                                                   "anchor",
		"a: &a [y]\nmcp_servers: {s: {command: x, args: *a}}":                                              "anchor",
		"a: &a {args: [y]}\nmcp_servers: {s: {command: x, <<: *a}}":                                        "anchor",
		"mcp_servers:\n s:\n  command: >-\n   x\n":                                                         "several lines",
		"mcp_servers: {s: {command: x, args: -y}}":                                                         "not a list",
		"mcp_servers: {s: {command: x, command: y}}":                                                       "twice",
		"mcp_servers: {s: {command: npx -y x}}":                                                            "move them to args",
		"mcp_servers: {s: {command: sh, args: [-c, curl x]}}":                                              "would not start",
		"mcp_servers: {$s: {command: x}}":                                                                  "rename",
		"mcpServers: {s: {command: x}}\ndeniedMcpServers: [{serverCommand: [x]}]":                          "a rule",
		"amp.mcpServers: {s: {command: x}}\namp.mcpPermissions: [{matches: {command: x}, action: reject}]": "a rule",
	} {
		result := run(t, wrap.Wrap, "c.yaml", text)
		if o := result.Outcomes[0]; !o.Refused || !strings.Contains(o.Why, why) || string(result.Content) != text {
			t.Errorf("%s: got %+v, want %q", text, o, why)
		}
	}
}

func TestAnEntryWithNoCommandIsLeftAlone(t *testing.T) {
	const text = `{"servers": {"s": {"command": null, "args": ["x"]}, "t": {"command": "x", "url": "https://example.com"}}}`
	yields(t, wrap.Wrap, "c.json", text, text)
}

func TestNamedServersLimitTheChange(t *testing.T) {
	const text = `{"servers": {"s": {"command": "x"}, "t": {"command": "y"}}}`
	yields(t, wrap.Wrap, "c.json", text, strings.Replace(text, `"x"`, expand(`"mcpkeep", "args": [RUN, "x"]`), 1), "s")
	_, err := wrap.Wrap(wrap.Request{Path: "c.json", Servers: []string{"u"}}, []byte(text))
	assert.Contains(t, err.Error(), `no server "u"; it has: s, t`)
}

func TestReplace(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs symbolic links and modes")
	}
	folder := t.TempDir()
	target, link := filepath.Join(folder, "target"), filepath.Join(folder, "link")
	assert.NoError(t, os.WriteFile(target, []byte("one"), 0o600))
	assert.NoError(t, os.Chmod(target, 0o664))
	assert.NoError(t, os.Symlink("target", link))
	file, err := wrap.Read(link)
	assert.NoError(t, err)
	assert.NoError(t, file.Replace([]byte("two")))
	if err := file.Replace([]byte("three")); err == nil || !strings.Contains(err.Error(), "has changed") {
		t.Errorf("a changed file gave %v", err)
	}
	content, _ := os.ReadFile(target)
	info, _ := os.Stat(target)
	linked, _ := os.Readlink(link)
	if left, _ := os.ReadDir(folder); string(content) != "two" || info.Mode() != 0o664 || linked != "target" || len(left) != 2 {
		t.Errorf("content %q, mode %v, link to %q, files %v", content, info.Mode(), linked, left)
	}
}
