//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/child/stderrlog"
	"github.com/mcpkeep/mcpkeep/internal/control/calllog"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// connect starts a gateway as the editor of that name would.
func (u user) connect(client string, args ...string) dialogue {
	d := u.begin(args...)
	u.t.Cleanup(func() { _ = d.Wait() }) // the end of the test has killed it
	fmt.Fprint(d.stdin, strings.Replace(greeting, `"capabilities"`, `"clientInfo":{"name":"`+client+`","version":"1"},"capabilities"`, 1))
	d.await(`"id":1`)
	return d
}

func (d dialogue) call(tool, arguments string) string {
	d.t.Helper()
	fmt.Fprint(d.stdin, toolCall(tool, arguments))
	return d.await(`"id":2`)
}

func (d dialogue) pid() string { return strconv.Itoa(d.Process.Pid) }

func (d dialogue) leave() {
	must(d.t, d.stdin.(io.Closer).Close())
	d.ends(0)
}

func TestStatusShowsEveryGatewayWithTroubleFirst(t *testing.T) {
	u := newUser(t, child("files", mcptest.Script{}), "zoo: {command: /no/such, args: [--token, abcdef0123456789], enabeld: false}")
	_, stderr := u.run(exitNotFound, "status")
	contains(t, stderr, "no gateway is running")
	stdout, _ := u.run(exitNotFound, "status", "--json")
	contains(t, stdout, `"servers": []`)

	one := u.connect("editor", "run", "--server", "files")
	one.call("echo", "{}")
	stdout, _ = u.run(0, "status")
	contains(t, stdout, "files", "proven", "editor", one.pid(), "~")

	all := u.connect("terminal", "serve")
	all.call("zoo__echo", "{}")
	stdout, _ = u.run(exitFailed, "status")
	contains(t, strings.Split(stdout, "\n")[1], "zoo", "parked", "down ", "terminal")
	contains(t, stdout, "command_missing; next attempt in", "fix: Install the program", "runs: /no/such --token",
		"retry: mcpkeep restart zoo --gateway "+all.pid()+"\n", "enabeld: unknown key")
	lacks(t, stdout, "abcdef")
	stdout, _ = u.run(0, "status", "files", "--json")
	if view := decode[overview](t, stdout); len(view.Servers) != 2 || len(view.Gateways) != 2 || !view.Servers[0].OK {
		t.Errorf("got %s", stdout)
	}
	_, stderr = u.run(exitNotFound, "status", "file")
	contains(t, stderr, "the names are: files, zoo")
	for _, command := range []string{"status", "restart", "logs", "calls"} {
		stdout, _ = u.run(0, "__complete", command, "")
		contains(t, stdout, "files\nzoo\n")
	}

	page := u.begin("status", "--debug-addr", ":0")
	_, _, rows := get(t, strings.TrimPrefix(page.await("status page: "), "status page: ")+"status.json", "")
	contains(t, rows, `"client":"editor"`, `"client":"terminal"`)
	must(t, page.Process.Signal(os.Interrupt))
	page.ends(0)

	must(t, all.Process.Kill())
	all.ends(-1)
	u.run(0, "status")
	one.leave()
	if left, _ := filepath.Glob(u.dir + "/*/*/mcpkeep/running/*"); len(left) > 0 {
		t.Errorf("these files are left: %q", left)
	}
}

func TestStatusNamesAGatewayThatWaitsOrIsSuspended(t *testing.T) {
	u := newUser(t, child("files", mcptest.Script{}))
	waiting := u.begin("run", "--server", "files", "--debug-addr", ":0")
	_, _, program := get(t, strings.TrimPrefix(waiting.await("status page: "), "status page: ")+"program.json", "")
	contains(t, program, `"waiting":true`)
	stdout, _ := u.run(0, "status")
	contains(t, stdout, "run files", "no client has connected yet")

	must(t, waiting.Process.Signal(syscall.SIGSTOP))
	stdout, _ = u.run(exitFailed, "status")
	contains(t, stdout, "gateway "+waiting.pid()+": it does not answer")
	must(t, waiting.Process.Signal(syscall.SIGCONT))
	waiting.leave()
}

func TestRestartKeepsTheClientAndSaysIfTheNameFitsSeveralOrNone(t *testing.T) {
	script := mcptest.Script{Journal: t.TempDir() + "/journal"}
	u := newUser(t, child("files", script), "broken: {command: /no/such}", "off: {command: x, enabled: false}")
	u.run(exitNotFound, "restart", "files")
	editor := u.connect("editor", "run", "--server", "files")
	editor.call("echo", "{}")
	stdout, _ := u.run(0, "restart", "files")
	spawns := mcptest.New(script).Journal("spawn ")
	contains(t, stdout, "files: restarted for editor", "pid "+spawns[len(spawns)-1])
	contains(t, editor.call("echo", `{"text":"still here"}`), "still here")

	watch := u.begin("watch")
	watch.await("dial_ok")
	_, stderr := u.run(exitUsage, "restart", "files")
	contains(t, stderr, "2 gateways", "--gateway "+editor.pid()+"  for editor", "--gateway "+watch.pid())
	u.run(0, "restart", "files", "--gateway", watch.pid())
	stdout, _ = u.run(0, "restart", "files", "--all", "--json")
	restarts := decode[[]serverView](t, stdout)
	if len(restarts) != 2 || restarts[0].Restarts != 2 || restarts[1].Restarts != 2 {
		t.Errorf("got %s", stdout)
	}

	stdout, _ = u.run(exitFailed, "restart", "broken")
	contains(t, stdout, "FAIL", "command_missing", "fix: Install")
	stdout, _ = u.run(exitFailed, "restart", "off")
	contains(t, stdout, "disabled")
	_, stderr = u.run(exitNotFound, "restart", "file")
	contains(t, stderr, "broken, files, off")
	u.run(exitNotFound, "restart", "files", "--gateway", "1")
	must(t, watch.Process.Signal(os.Interrupt))
	watch.ends(0)
}

func TestLogsAndCallsFollowAndOutlastTheGateway(t *testing.T) {
	u := newUser(t, child("files", mcptest.Script{Stderr: "starting with Bearer abcdef0123456789\n"}))
	editor := u.connect("editor", "run", "--server", "files")
	editor.call("echo", `{"text":"my diary"}`)
	logs, failures := u.begin("logs", "-f", "files"), u.begin("calls", "-f", "--failed", "files")
	logs.await("starting with")
	editor.call("echo", `{"then":"stderr","text":"second line\n"}`)
	logs.await("second line")
	editor.call("write", `{"then":"die"}`)
	contains(t, failures.await("editor"), "write", "unknown: child_exited (it may have run)")
	for _, follower := range []dialogue{logs, failures} {
		must(t, follower.Process.Signal(os.Interrupt))
		follower.ends(0)
	}
	editor.call("read", `{"then":"is_error"}`)
	editor.leave()

	stdout, _ := u.run(0, "logs", "files", "--json")
	contains(t, stdout, `{"server":"files","line":"second line"}`)
	lacks(t, stdout, "abcdef")
	stdout, _ = u.run(0, "calls", "--json")
	lacks(t, stdout, "diary")
	if first := decode[calllog.Call](t, strings.Split(stdout, "\n")[0]); first.Tool != "echo" || first.ResultBytes == 0 {
		t.Errorf("got %s", stdout)
	}
	stdout, _ = u.run(exitFailed, "calls", "--failed", "-n", "1")
	contains(t, stdout, "read", "tool_error")
	lacks(t, stdout, "write")
	for _, command := range []string{"logs", "calls"} {
		_, stderr := u.run(exitNotFound, command, "file")
		contains(t, stderr, "the names are: files")
		u.run(exitUsage, command, "files", "-n", "-1")
	}

	asked := u.connect("editor", "run", "--server", "files", "--log-contents")
	asked.call("echo", `{"text":"my diary"}`)
	asked.leave()
	stdout, _ = u.run(0, "calls", "-n", "1")
	contains(t, stdout, "params: ", "result: ", "my diary")
}

func TestEachProjectHasItsOwnLog(t *testing.T) {
	shop := newUser(t, child("db", mcptest.Script{Stderr: "of the shop\n"}))
	blog, elsewhere, state := user{t, t.TempDir()}, user{t, t.TempDir()}, "--state-dir="+t.TempDir()
	blog.configure(child("db", mcptest.Script{Stderr: "of the blog\n"}))
	one, other := shop.connect("editor", "run", "--server", "db", state), blog.connect("editor", "run", "--server", "db", state)
	one.call("echo", "{}")
	other.call("echo", "{}")
	prints := func(u user, want string, flags ...string) {
		t.Helper()
		if stdout, _ := u.run(0, append([]string{"logs", "db", state}, flags...)...); stdout != want+"\n" {
			t.Errorf("got %q, want %q", stdout, want)
		}
	}
	prints(shop, "of the shop")
	prints(shop, "of the blog", "--gateway", other.pid())
	_, stderr := elsewhere.run(exitUsage, "logs", "db", state)
	contains(t, stderr, "--gateway "+one.pid(), "--gateway "+other.pid())
	one.leave()
	prints(elsewhere, "of the blog")
	other.leave()
	prints(shop, "of the shop")
}

func TestALogIsFollowedAsItsFileIsMovedAside(t *testing.T) {
	r := &logReader{path: filepath.Join(t.TempDir(), "s.log")}
	write := func(text string) { must(t, os.WriteFile(r.path, []byte(text), 0o600)) }
	reads := func(want ...string) {
		t.Helper()
		if got, err := r.newLines(); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
	reads()
	write("a\nb")
	reads("a")
	write("a\nb\nc\n")
	must(t, os.Rename(r.path, r.path+stderrlog.PreviousSuffix))
	write("d\n")
	reads("b", "c", "d")
	reads()
	r = &logReader{path: r.path}
	reads("a", "b", "c", "d")
}

func TestANameIsFoundAsAPersonWouldTypeIt(t *testing.T) {
	npx, otherNpx, node := nameOfCommand([]string{"npx", "a"}), nameOfCommand([]string{"npx", "b"}), nameOfCommand([]string{"node"})
	names := []string{npx, otherNpx, node, node, "git", "git-0a1b2c", "a\u202eb"}
	for typed, want := range map[string]string{"node": node, npx: npx, "git": "git", `a\u202eb`: "a\u202eb", "gi": "gi"} {
		if got, err := resolve(typed, names); got != want || err != nil {
			t.Errorf("%q gave %q and %v", typed, got, err)
		}
	}
	_, err := resolve("npx", names)
	contains(t, fmt.Sprint(err), "several", npx, otherNpx)
}
