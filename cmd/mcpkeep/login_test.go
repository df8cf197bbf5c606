//go:build unix

package main

import (
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func guardedServer(t *testing.T) (*mcptest.Authority, string) {
	authority := mcptest.NewAuthority(mcptest.Script{})
	authority.Set(mcptest.AuthoritySettings{Points: true})
	remote := httptest.NewServer(authority)
	t.Cleanup(remote.Close)
	return authority, remote.URL
}

// asPasted returns the arguments that a shell would give mcpkeep for a command.
func asPasted(t *testing.T, command string) []string {
	script := `mcpkeep() { printf '%s\0' "$@"; }; ` + command
	words, err := exec.CommandContext(t.Context(), "sh", "-c", script).Output()
	must(t, err)
	return strings.Split(strings.TrimSuffix(string(words), "\x00"), "\x00")
}

func TestLoginHintWorksWhenPastedInAnotherFolder(t *testing.T) {
	_, address := guardedServer(t)
	u := newUser(t)
	for _, name := range []string{"s", "-it's $HOME"} {
		u.write("my files/servers.json", `{"mcpServers": {"`+name+`": {"type": "http", "url": "`+address+`/mcp"}}}`)
		watch := u.begin("watch", "-c", "my files/servers.json", "--dialect", "cursor",
			"--state-dir", "my state", "--profile", "a;b")
		_, hint, _ := strings.Cut(watch.await("to log in"), "to log in, run: ")
		hint, _, _ = strings.Cut(hint, "; next dial")
		contains(t, hint, "--dialect cursor")

		elsewhere := user{t, t.TempDir()}
		words := asPasted(t, hint)
		login := elsewhere.begin(append([]string{words[0], "--no-browser"}, words[1:]...)...)
		_, redirect, _ := get(t, strings.TrimSpace(login.await(address)), "")
		get(t, redirect, "")
		login.await("logged in")
		login.ends(0)

		watch.await("dial_ok")
		must(t, watch.Process.Signal(syscall.SIGTERM))
		watch.ends(0)
	}
}

func TestLoginHintGoesToTheProjectOfAnEntry(t *testing.T) {
	_, address := guardedServer(t)
	u := newUser(t)
	project, err := filepath.EvalSymlinks(u.dir)
	must(t, err)
	entry := `{"type": "http", "url": "` + address + `/mcp"}`
	u.write(".claude.json", `{"projects": {"`+project+`": {"mcpServers": {"s": `+entry+`}}}}`)
	_, stderr := u.run(exitFailed, "call", "-c", ".claude.json", "mcp__s__echo")
	contains(t, stderr, "run: cd "+project+"; mcpkeep login s -c ")
}

func TestDeviceLoginAndALogoutThatCannotRevoke(t *testing.T) {
	authority, address := guardedServer(t)
	u := newUser(t, "s: {url: '"+address+"/mcp'}")
	login := u.begin("login", "s", "--device", "--state-dir", "state")
	page := strings.TrimSpace(login.await(address))
	_, code, _ := strings.Cut(login.await("the code "), "the code ")
	code, _, _ = strings.Cut(code, ".")
	get(t, page+"?user_code="+code, "")
	login.await("logged in to s")
	login.ends(0)
	u.run(0, "call", "mcp__s__echo", "--state-dir", "state")

	authority.Set(mcptest.AuthoritySettings{Issuer: map[string]any{"revocation_endpoint": address + "/oauth/gone"}})
	stdout, stderr := u.run(0, "logout", "s", "--state-dir", "state")
	contains(t, stdout, "logged out of s")
	contains(t, stderr, "warning: s: the tokens were deleted but not revoked", "HTTP 404")
	files, err := os.ReadDir(filepath.Join(u.dir, "state", "tokens"))
	must(t, err)
	for _, file := range files {
		lacks(t, file.Name(), ".json")
	}
}
