//go:build unix

package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

const greeting = `{"jsonrpc":"2.0","id":1,"method":"initialize",` +
	`"params":{"protocolVersion":"2025-06-18","capabilities":{}}}` + "\n"

func toolCall(tool, arguments string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":%q,"arguments":%s}}`+"\n",
		tool, arguments)
}

// childCommand returns the words of a command that runs a scripted child.
func childCommand(script mcptest.Script) []string {
	entry := mcptest.Child(script)
	words := []string{"env"}
	for name, value := range entry.Env {
		words = append(words, name+"="+value)
	}
	return append(append(words, entry.Command), entry.Args...)
}

func TestRunGivesACommandItsClientsEnvironmentAndKeepsStdoutClean(t *testing.T) {
	u := newUser(t)
	noisy := mcptest.Script{Stdout: "Starting up\n", Stderr: "a warning\n"}
	cmd := u.command(append([]string{"run", "-v", "--"}, childCommand(noisy)...)...)
	cmd.Env = append(cmd.Env, "FROM_THE_CLIENT=yes", tokenVariable+"=sesame")
	cmd.Stdin = strings.NewReader(greeting + toolCall("echo", `{"then":"env"}`))
	output, err := cmd.Output()
	must(t, err)
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	for _, line := range lines {
		decode[struct{ ID int }](t, line)
	}
	if len(lines) != 2 {
		t.Errorf("2 requests got:\n%s", output)
	}
	contains(t, string(output), `"protocolVersion":"2025-06-18"`, "FROM_THE_CLIENT=yes")
	lacks(t, string(output), "sesame")
}

func TestRunAURLAndAnEntry(t *testing.T) {
	u := newUser(t, child("one", mcptest.Script{}), "other: {command: /no/such}")
	handler := mcptest.NewHandler(mcptest.Script{})
	remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Home") != "at "+u.dir {
			http.Error(w, "no header", http.StatusForbidden)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	defer remote.Close()
	for _, args := range [][]string{{"run", "--header", "X-Home: at ${HOME}", remote.URL}, {"run", "--server", "one"}} {
		stdout, _ := u.feed(greeting+toolCall("echo", `{"text":"hi"}`), 0, args...)
		contains(t, stdout, `"text":"hi"`)
	}
}

func TestGatewayUsage(t *testing.T) {
	u := newUser(t, "off: {command: x, enabled: false}")
	for want, args := range map[string][]string{
		"--server NAME":        {"run"},
		`no server "nobody"`:   {"run", "--server", "nobody"},
		"is disabled":          {"run", "--server", "off"},
		"goes only with a URL": {"run", "--header", "A: b", "--", "x"},
		"UNSET is not set":     {"run", "--header", "A: ${UNSET}", "http://127.0.0.1:1/"},
		"only on loopback":     {"serve", "--http", "gateway.invalid:8080", "--no-auth"},
		"only with --http":     {"serve", "--no-auth"},
	} {
		stdout, stderr := u.run(exitUsage, args...)
		contains(t, stderr, want)
		if stdout != "" {
			t.Errorf("%q wrote %q to stdout", args, stdout)
		}
	}
}

func TestServeAppliesEditsAndKeepsTheLastGoodConfig(t *testing.T) {
	u := newUser(t, child("first", mcptest.Script{}))
	d := u.begin("serve")
	send := func(line string) {
		_, err := io.WriteString(d.stdin, line)
		must(t, err)
	}
	const list = `{"jsonrpc":"2.0","id":3,"method":"tools/list"}` + "\n"
	send(greeting + list)
	d.await("first__echo")
	u.write("mcpkeep.yaml", "mcp_servers: [")
	d.await("the last good config stays")
	send(toolCall("first__echo", `{"text":"still here"}`))
	d.await("still here")
	u.configure(child("second", mcptest.Script{}))
	for tools := ""; !strings.Contains(tools, "second__echo"); tools = d.await(`"tools":[`) {
		send(list)
	}
	must(t, d.stdin.(io.Closer).Close())
	d.ends(0)
}

// greetWithToken returns the status that the gateway gives a handshake, at the address that it announced.
func greetWithToken(t *testing.T, announcement, token string) int {
	t.Helper()
	url := strings.Fields(announcement)[1]
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(greeting))
	must(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	must(t, response.Body.Close())
	return response.StatusCode
}

func TestServeOnHTTPReadsATokenAsPeopleSaveIt(t *testing.T) {
	u := newUser(t, child("s", mcptest.Script{}))
	for encoding, saved := range map[string]string{
		"UTF-8 with a mark": "\uFEFFkey\r\n", "UTF-16": "\xff\xfek\x00e\x00y\x00\r\x00\n\x00",
	} {
		u.write(tokenFile, saved)
		d := u.begin("serve", "--http", "0", "--state-dir", ".")
		if got := greetWithToken(t, d.await("serving http://"), "key"); got != http.StatusOK {
			t.Errorf("%s: got %d", encoding, got)
		}
		must(t, d.Process.Signal(os.Interrupt))
		d.ends(0)
	}
	u.write(tokenFile, strings.Repeat("k", maxTokenBytes+1))
	_, stderr := u.run(exitUsage, "serve", "--http", "0", "--state-dir", ".")
	contains(t, stderr, tokenFile+": larger than the limit of 16 KiB")
}

func TestServeOnHTTPNeedsTheTokenThatItKeeps(t *testing.T) {
	u := newUser(t, child("s", mcptest.Script{}))
	var tokens []string
	for range 2 {
		d := u.begin("serve", "--http", "0", "--state-dir", "state")
		announcement := d.await("serving http://127.0.0.1:")
		path := filepath.Join(u.dir, "state", tokenFile)
		saved, err := os.ReadFile(path)
		must(t, err)
		token := strings.TrimSpace(string(saved))
		tokens = append(tokens, token)
		lacks(t, announcement, token)
		if info, _ := os.Stat(path); info.Mode().Perm() != 0o600 {
			t.Errorf("the token's mode is %s", info.Mode())
		}
		for given, want := range map[string]int{"": http.StatusUnauthorized, token: http.StatusOK} {
			if got := greetWithToken(t, announcement, given); got != want {
				t.Errorf("got %d, want %d", got, want)
			}
		}
		must(t, d.Process.Signal(os.Interrupt))
		d.ends(0)
	}
	if tokens[0] != tokens[1] {
		t.Error("the token changed with a restart")
	}
}

func TestServeSkipsAnEntryThatWouldServeTheSameFile(t *testing.T) {
	u := newUser(t, child("s", mcptest.Script{}), "plain: {command: /no/such/mcpkeep, args: [serve]}",
		"shell: {command: /no/such/sh, args: [-c, 'mcpkeep serve --config=./mcpkeep.yaml']}",
		"another: {command: /no/such/mcpkeep, args: [serve, -c, other.yaml]}")
	u.write("other.yaml", "mcp_servers: {}")
	stdout, stderr := u.feed(greeting+toolCall("s__echo", `{"text":"hi"}`), 0, "serve")
	contains(t, stdout, `"text":"hi"`)
	contains(t, stderr, `"plain" is skipped`, `"shell" is skipped`)
	lacks(t, stderr, `"another" is skipped`, "plain is", "shell is")
}

func TestRunCallsACommandByTheNameThatItIsGiven(t *testing.T) {
	stdout, _ := newUser(t).feed(greeting+toolCall("echo", "{}"), 0, "run", "--name", "notes", "--", "/no/such")
	contains(t, stdout, `server \"notes\"`)
}

func TestASignalEndsAListenWithItsResult(t *testing.T) {
	const listen = `{"jsonrpc":"2.0","id":7,"method":"subscriptions/listen","params":{"notifications":{},"_meta":{` +
		`"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}` + "\n"
	u := newUser(t, child("s", mcptest.Script{}))
	d := u.begin("serve")
	_, err := io.WriteString(d.stdin, listen)
	must(t, err)
	d.await("acknowledged")
	must(t, d.Process.Signal(syscall.SIGTERM))
	d.await(`"id":7,"result"`)
	d.ends(0)

	d = u.begin("serve", "--http", "0", "--no-auth")
	url := strings.Fields(d.await("serving http://"))[1]
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(listen))
	must(t, err)
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "Mcp-Protocol-Version": {"2026-07-28"}, "Mcp-Method": {"subscriptions/listen"},
	}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	must(t, d.Process.Signal(syscall.SIGTERM))
	stream, err := io.ReadAll(response.Body)
	must(t, err)
	contains(t, string(stream), `"id":7,"result"`)
	d.ends(0)
}

func TestServeTellsTheModelOfAServerThatNeedsALogin(t *testing.T) {
	remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer remote.Close()
	stdout, _ := newUser(t, "locked: {url: '"+remote.URL+"', auth: oauth}").feed(greeting, 0, "serve")
	contains(t, stdout, "missing until the user logs in", "mcpkeep login")
}
