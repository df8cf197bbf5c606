//go:build unix

package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// get follows no redirect.
func get(t *testing.T, url, host string) (status int, location, body string) {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	req.Host, req.Close = host, true
	resp, err := http.DefaultTransport.RoundTrip(req)
	must(t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	must(t, err)
	return resp.StatusCode, resp.Header.Get("Location"), string(data)
}

func noChildIsLeft(t *testing.T, script mcptest.Script) {
	t.Helper()
	pids := mcptest.New(script).Journal("spawn ")
	for _, text := range pids {
		if pid, err := strconv.Atoi(text); err != nil || !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
			t.Errorf("child %s is still there", text)
		}
	}
	if len(pids) == 0 {
		t.Error("no child was started")
	}
}

func TestWatchFollowsTheFileAndServesThePage(t *testing.T) {
	stubborn := mcptest.Script{Stubborn: true, Journal: t.TempDir() + "/journal"}
	u := newUser(t, child("first", stubborn))
	watch := u.begin("watch", "--debug-addr", ":0")
	var page string
	for connected := false; page == "" || !connected; {
		line := watch.await("")
		if address, found := strings.CutPrefix(line, "status page: "); found {
			page = address
		}
		connected = connected || strings.Contains(line, "dial_ok")
	}
	contains(t, page, "http://127.0.0.1:")
	if status, _, _ := get(t, page, "rebound.example"); status != http.StatusForbidden {
		t.Errorf("a foreign Host got %d", status)
	}
	_, _, trace := get(t, page+"trace?server=first", "")
	stdout, _ := u.feed(trace, 0, "replay", "-")
	contains(t, stdout, "2 steps")

	u.write("mcpkeep.yaml", "mcp_servers: {")
	watch.await("the last good config stays")
	_, _, program := get(t, page+"program.json", "")
	contains(t, program, `"config_error":"mcpkeep.yaml:`)
	u.configure(child("first", stubborn), child("second", stubborn))
	contains(t, watch.await("dial_ok"), "second")
	_, _, program = get(t, page+"program.json", "")
	lacks(t, program, "config_error")
	must(t, watch.Process.Signal(os.Interrupt))
	watch.ends(0)
	noChildIsLeft(t, stubborn)
}

func TestWatchStartsNothingIfItCannotHaveItsAddress(t *testing.T) {
	taken := httptest.NewServer(nil)
	t.Cleanup(taken.Close)
	script := mcptest.Script{Journal: t.TempDir() + "/journal"}
	u := newUser(t, child("s", script))
	stdout, stderr := u.run(exitUsage, "watch", "--debug-addr", taken.Listener.Addr().String())
	contains(t, stderr, "--debug-addr", "in use")
	if spawns := mcptest.New(script).Count("spawn"); spawns != 0 || stdout != "" {
		t.Errorf("%d spawns, and these transitions:\n%s", spawns, stdout)
	}
}

func TestWatchLeavesRoutineOutUnlessAsked(t *testing.T) {
	u := newUser(t, "s: {keepalive_interval: 5, "+launch(mcptest.Script{})+"}")
	quiet, all := u.begin("watch"), u.begin("watch", "--all")
	quiet.await("dial_ok")
	contains(t, quiet.await(""), "keepalive_ok", "proven")
	all.await("dial_ok")
	contains(t, all.await(""), "tick")
	for _, watch := range []dialogue{quiet, all} {
		must(t, watch.Process.Signal(os.Interrupt))
		watch.ends(0)
	}
}

func TestInterruptingACallLeavesNoChild(t *testing.T) {
	stubborn := mcptest.Script{Stubborn: true, Journal: t.TempDir() + "/journal"}
	call := newUser(t, child("s", stubborn)).begin("call", "-v", "mcp__s__echo", `{"then": "hang"}`)
	call.await("dial_ok")
	must(t, call.Process.Signal(os.Interrupt))
	call.ends(exitInterrupted)
	noChildIsLeft(t, stubborn)
}

func TestLoginRevivesAnotherProcessAndLogoutUndoesIt(t *testing.T) {
	remote := httptest.NewServer(mcptest.NewAuthority(mcptest.Script{}))
	t.Cleanup(remote.Close)
	u := newUser(t, "s: {auth: oauth, url: '"+remote.URL+"/mcp'}")
	watch := u.begin("watch")
	beforeCommand, command, _ := strings.Cut(watch.await("parked"), "run: ")
	contains(t, beforeCommand, "next dial in")
	contains(t, command, "mcpkeep login s")
	lacks(t, command, ";")

	login := u.begin("login", "s", "--no-browser")
	_, redirect, _ := get(t, strings.TrimSpace(login.await(remote.URL)), "")
	fmt.Fprintln(login.stdin, " "+redirect+"\r")
	login.await("logged in to s")
	login.ends(0)

	watch.await("dial_ok")
	must(t, watch.Process.Signal(syscall.SIGTERM))
	watch.ends(0)
	u.run(0, "call", "mcp__s__echo")
	u.run(0, "logout", "s")
	_, stderr := u.run(exitFailed, "call", "mcp__s__echo")
	contains(t, stderr, "mcpkeep login s")
}
