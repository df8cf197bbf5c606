//go:build unix

package main

import (
	"os"
	"path/filepath"
	"testing"
)

func (u user) contentOf(name string) string {
	text, err := os.ReadFile(filepath.Join(u.dir, name))
	must(u.t, err)
	return string(text)
}

func TestWrapAndUnwrap(t *testing.T) {
	const secret = "Tk9-s3cr3t-VaLuE"
	const original = `{"mcpServers": {
  "files": {"command": "npx", "args": ["--api-key", "` + secret + `"], "env": {"A": "` + secret + `"}}, // ours
  "web": {"url": "https://example.com/mcp"}
}}`
	u := newUser(t)
	u.write(".mcp.json", original)
	stdout, _ := u.run(0, "wrap")
	contains(t, stdout, "# files\n  mcpkeep wrap .mcp.json")

	stdout, _ = u.run(0, "wrap", "--dry-run", ".mcp.json")
	contains(t, stdout, ".mcp.json:2: files\n  - npx --api-key", "  + mcpkeep run --lazy --name files -- npx", "web is left alone")
	lacks(t, stdout, secret)
	if u.contentOf(".mcp.json") != original {
		t.Fatal("a dry run wrote the file")
	}

	_, stderr := u.run(0, "wrap", ".mcp.json", "files")
	contains(t, stderr, "a project's file")
	contains(t, u.contentOf(".mcp.json"), `"command": "mcpkeep", "args": ["run", "--lazy", "--name", "files", "--", "npx", "--api-key"`)
	stdout, _ = u.run(0, "wrap", "-c", ".mcp.json")
	contains(t, stdout, "wrapped already", "nothing to wrap")
	stdout, _ = u.run(0, "unwrap", "--json")
	contains(t, stdout, `"file": ".mcp.json"`)

	u.run(0, "unwrap", ".mcp.json")
	if got := u.contentOf(".mcp.json"); got != original {
		t.Errorf("unwrapped to %s", got)
	}
	_, stderr = u.run(exitUsage, "wrap", ".mcp.json", "nobody")
	contains(t, stderr, "it has: files, web")
}

func TestDoctorExaminesTheServerOfAWrappedEntry(t *testing.T) {
	u := newUser(t)
	u.write(".mcp.json", `{"mcpServers": {"a": {"command": "no-such-program", "args": ["--flag"]}}}`)
	u.run(0, "wrap", ".mcp.json")
	stdout, _ := u.run(exitFailed, "doctor", "-c", ".mcp.json")
	contains(t, stdout, "command_missing", `"no-such-program" was not found`)
}

func TestWrapNamesMcpkeepInFullInAUsersOwnFile(t *testing.T) {
	u := newUser(t)
	self, err := os.Executable()
	must(t, err)
	u.write(".cursor/mcp.json", `{"mcpServers": {"a": {"command": "x"}, "b": {"command": "y"}, "c": {"command": "npx -y z"}}}`)
	u.run(0, "wrap", "--command", "/opt/mk", ".cursor/mcp.json", "b")
	stdout, _ := u.run(exitFailed, "wrap", ".cursor/mcp.json")
	contains(t, stdout, "c cannot be changed", "wrapped 1 server")
	contains(t, u.contentOf(".cursor/mcp.json"), `"a": {"command": "`+self+`"`, `"b": {"command": "/opt/mk"`)
}
