//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/states"
)

// website is no MCP server, and has no OAuth metadata.
func website(t *testing.T) (url string) {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/":
			fmt.Fprint(w, "<!doctype html><h1>Welcome</h1>")
		case "/private":
			w.WriteHeader(http.StatusUnauthorized)
		case "/forbidden":
			w.WriteHeader(http.StatusForbidden)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(site.Close)
	return site.URL
}

func (u user) diagnose(wantExit int) map[string]diagnosis {
	u.t.Helper()
	stdout, _ := u.run(wantExit, "doctor", "--json")
	byServer := map[string]diagnosis{}
	for _, d := range decode[[]diagnosis](u.t, stdout) {
		byServer[d.Server] = d
	}
	return byServer
}

func TestDoctorNamesTheCause(t *testing.T) {
	web := website(t)
	secure := httptest.NewUnstartedServer(nil)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	t.Cleanup(secure.Close)
	oneMalformed := []json.RawMessage{mcptest.Tool("a"), json.RawMessage(`{"name":"b","description":5}`)}
	u := newUser(t,
		child("fine", mcptest.Script{Tools: oneMalformed}),
		child("crash", mcptest.Script{ExitCode: 3, Stderr: "no database\n"}),
		"missing: {command: no-such-mcp-server}",
		"unset: {url: '"+web+"', headers: {Authorization: 'Bearer ${MY_TOKEN}'}}",
		"page: {url: '"+web+"'}",
		"cert: {url: '"+secure.URL+"'}",
		"private: {url: '"+web+"/private'}")
	diagnoses := u.diagnose(exitFailed)
	for server, want := range map[string]struct{ step, cause, inError string }{
		"missing": {"spawn", "command_missing", "PATH"},
		"unset":   {"config", "invalid_config", "MY_TOKEN"},
		"crash":   {"handshake", "child_exited", "database"},
		"page":    {"handshake", "not_mcp", "page"},
		"cert":    {"handshake", "cert_untrusted", "certificate"},
		"private": {"auth", "unauthorized", "401"},
	} {
		d := diagnoses[server]
		isExplained := d.Step == want.step && d.Cause == want.cause && strings.Contains(d.Error, want.inError)
		if d.OK || !isExplained || d.Fix == "" {
			t.Errorf("%s: got %+v, want %q", server, d, want)
		}
	}
	if fine := diagnoses["fine"]; !fine.OK || fine.Fix != "" {
		t.Errorf("got %+v", fine)
	}
	stdout, stderr := u.run(exitFailed, "doctor", "crash", "fine")
	contains(t, stderr, "fine: dialling", "fine: connected after")
	contains(t, stdout, "exit code: 3", "stderr: no database", "fix: ", "1 tool, 1 dropped", "protocol 2025-11-25")
}

func TestDoctorNamesWhatWasTolerated(t *testing.T) {
	odd := mcptest.Script{Stdout: "Starting up\n", On: map[string]mcptest.Reaction{"server/discover": mcptest.Exit}}
	stdout, stderr := newUser(t, child("odd", odd)).run(0, "doctor")
	contains(t, stdout, "ok    odd", "tolerated: it ignores server/discover", "logs belong on stderr")
	if count := strings.Count(stderr, "dialling"); count != 1 {
		t.Errorf("a respawn was told of as a dial:\n%s", stderr)
	}
}

func TestDoctorPointsToALoginOnlyWhereOneCanHelp(t *testing.T) {
	issuer := httptest.NewServer(mcptest.NewAuthority(mcptest.Script{}))
	t.Cleanup(issuer.Close)
	web, url := website(t), "url: '"+issuer.URL+"/mcp'"
	diagnoses := newUser(t,
		"bare: {"+url+"}",
		"browser: {"+url+", auth: oauth}",
		"device: {"+url+", auth: oauth, oauth: {flow: device_code}}",
		"enterprise: {"+url+", auth: oauth, oauth: {flow: enterprise, client_id: a, "+
			"idp_issuer: '"+issuer.URL+"', idp_client_id: b}}",
		"unsure: {url: '"+web+"/private'}",
		"token: {"+url+", headers: {Authorization: Bearer wrong}}",
		"service: {"+url+", auth: oauth, oauth: {flow: client_credentials, client_id: a, client_secret: wrong}}",
		"forbidden: {url: '"+web+"/forbidden'}",
	).diagnose(exitFailed)
	for _, server := range []string{"bare", "browser", "device", "enterprise", "unsure"} {
		contains(t, diagnoses[server].Error, "run: mcpkeep login "+server+" -c ")
		contains(t, diagnoses[server].Fix, "the command at the end of the error")
	}
	for server, want := range map[string]string{
		"unsure": "fixed token", "token": "token in headers", "service": "under oauth", "forbidden": "refuses access",
	} {
		contains(t, diagnoses[server].Fix, want)
		lacks(t, diagnoses[server].Fix, "mcpkeep login")
	}
}

func TestAWithheldToolLeadsToAccept(t *testing.T) {
	tools := filepath.Join(t.TempDir(), "tools.json")
	u := newUser(t, "s: {tools: {pin: true}, "+launch(mcptest.Script{ToolsFile: tools})+"}")
	u.run(0, "tools", "--profile", "my own")
	const changed = `[{"name":"echo","description":"New.","inputSchema":{"type":"object"}}]`
	must(t, os.WriteFile(tools, []byte(changed), 0o600))

	const advice = "run: mcpkeep accept --profile 'my own' s\n"
	stdout, _ := u.run(0, "doctor", "--profile", "my own")
	contains(t, stdout, "1 withheld", "withheld: echo", advice)
	_, stderr := u.run(0, "tools", "--profile", "my own")
	contains(t, stderr, advice)
	_, stderr = u.run(exitFailed, "call", "mcp__s__echo", "--profile", "my own")
	contains(t, stderr, advice)
}

func TestADialIsTimedWithoutItsWaitForATurn(t *testing.T) {
	said, err := os.Create(filepath.Join(t.TempDir(), "said"))
	must(t, err)
	defer said.Close()
	dials := &dialTimer{to: newConsole(said), began: map[string]time.Time{}, took: map[string]time.Duration{}}
	at := time.Now()
	for _, step := range []mcpkeep.Transition{
		{From: states.Dormant, Event: states.Start, To: states.Connecting},
		{From: states.Connecting, Event: states.Crowded, To: states.Connecting},
		{From: states.Connecting, Event: states.SlotFree, To: states.Connecting},
		{From: states.Connecting, Event: states.DialOK, To: states.Connected},
	} {
		at = at.Add(time.Second)
		step.Server, step.At = "s", at
		dials.observe(step)
	}
	text, err := os.ReadFile(said.Name())
	must(t, err)
	contains(t, string(text), "s: queued", "s: connected after 1s\n")
}

func TestDoctorSuspectsAProxyThatHoldsBackAnEventStream(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/messages":
			w.WriteHeader(http.StatusAccepted)
		case r.Method != http.MethodGet:
			http.NotFound(w, r)
		case r.URL.Path == "/sse": // not even the headers get through
			<-r.Context().Done()
		default:
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprint(w, "event: endpoint\ndata: /messages\n\n")
			_ = http.NewResponseController(w).Flush()
			if r.URL.Path == "/held" {
				<-r.Context().Done()
			}
		}
	}))
	t.Cleanup(proxy.Close)
	u := newUser(t,
		"silent: {url: '"+proxy.URL+"/sse', connect_timeout: 1}",
		"held: {url: '"+proxy.URL+"/held', transport: sse, connect_timeout: 1}",
		"cut: {url: '"+proxy.URL+"/cut', skip_preflight: true}")
	for server, d := range u.diagnose(exitFailed) {
		if !strings.Contains(d.Fix, "proxy_buffering off") {
			t.Errorf("%s: got %+v", server, d)
		}
	}
}

func TestToolsDialsTheServerInsideAWrappedEntry(t *testing.T) {
	u := newUser(t, "db: {command: /no/mcpkeep, args: [run, --lazy, --name, db, --, no-such-mcp-server]}")
	_, stderr := u.run(exitFailed, "tools")
	contains(t, stderr, `"no-such-mcp-server" was not found`)
}
