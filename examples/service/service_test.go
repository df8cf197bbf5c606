//go:build unix

package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
	"github.com/mcpkeep/mcpkeep/keeptest"
	"github.com/mcpkeep/mcpkeep/render"
)

func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// startTwo returns replicas whose public address, and so each login's callback, leads to the second.
func startTwo(t *testing.T, servers object) (first, second *replica) {
	var target atomic.Pointer[url.URL]
	public := serve(t, &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target.Load()) }})
	database := startPostgres(t)
	first, second = startReplica(t, database, public, servers), startReplica(t, database, public, servers)
	address, err := url.Parse(second.url)
	must(t, err)
	target.Store(address)
	return first, second
}

func TestTheExamplesConfigLoads(t *testing.T) {
	cfg, err := config.Load("mcpkeep.yaml")
	must(t, err)
	for _, entry := range cfg.Servers {
		must(t, entry.Validate())
	}
}

func TestTheStoreKeepsItsContract(t *testing.T) {
	database := startPostgres(t)
	open := func() store {
		s, err := openStore(t.Context(), database)
		must(t, err)
		t.Cleanup(func() { _ = s.Close() })
		return s
	}
	must(t, keeptest.CheckTokenStore(t.Context(), open(), open()))
}

func TestUsersLogInOnOneReplicaAndAreServedByBoth(t *testing.T) {
	const users, write = 200, "POST /chats/1/tools/mcp__tracker__write"
	tracker := mcptest.NewAuthority(mcptest.Script{})
	first, second := startTwo(t, object{"tracker": object{
		"url": serve(t, tracker) + "/mcp", "auth": "oauth", "instance": "user",
	}})
	everybody := func(work func(user string)) {
		var group sync.WaitGroup
		for lane := range 20 {
			group.Go(func() {
				for i := lane; i < users; i += 20 {
					work(fmt.Sprint("user", i))
				}
			})
		}
		group.Wait()
	}
	everybody(func(user string) {
		assert.Contains(t, first.ask(user, write, "{}"), "403 Log in at /login/tracker")
		assert.Contains(t, first.ask(user, "GET /login/tracker", ""), "200 You are logged in to tracker.")
		assert.Contains(t, first.ask(user, "GET /chats/1/tools", ""), "mcp__tracker__write")
	})
	callBoth := func(user string) {
		var both sync.WaitGroup
		for _, r := range []*replica{first, second} {
			both.Go(func() { assert.Contains(t, r.ask(user, write, `{"id":"w","text":"done"}`), "200 ", "done") })
		}
		both.Wait()
	}
	everybody(callBoth)
	tracker.Expire(false)
	everybody(callBoth)
	for what, want := range map[string]int{"register": 1, "token refresh_token": users, "write w": 4 * users} {
		if got := tracker.Count(what); got != want {
			t.Errorf("the tracker saw %q %d times, want %d", what, got, want)
		}
	}

	strangers := first.ask("stranger", "GET /chats/1/tools", "")
	assert.Contains(t, strangers, "not logged in")
	assert.Lacks(t, strangers, "mcp__tracker__write")
	assert.Contains(t, first.ask("", write, "{}"), "401 ")

	assert.Contains(t, first.ask("user7", "DELETE /login/tracker", ""), "200 ")
	eventually(t, "the logout", func() bool { return strings.HasPrefix(second.ask("user7", write, "{}"), "403 ") })
	callBoth("user8")
}

// browserEntry is a Playwright server whose browser can reach nothing but the site.
func browserEntry(t *testing.T, site string) object {
	playwright := installed(t, "run `make interop/node_modules`", "../../interop/node_modules/.bin/playwright-mcp")
	settings := writeJSON(t, object{"browser": object{"launchOptions": object{
		"args": []string{"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"},
	}}})
	args := []string{
		"--headless", "--isolated", "--config", settings, "--proxy-server", site, "--output-dir", t.TempDir(),
		"--executable-path", installed(t, "install chromium", "chromium"),
	}
	if syscall.Geteuid() == 0 { // Chromium's sandbox does not start for root
		args = append(args, "--no-sandbox")
	}
	home := shortTempDir(t)
	return object{"command": playwright, "args": args, "instance": "conversation", "env": object{"HOME": home, "TMPDIR": home}}
}

func TestEachChatHasABrowserAndIsToldWhenThatStaysBehind(t *testing.T) {
	arrived, proceed := make(chan struct{}), make(chan struct{})
	pages := http.NewServeMux()
	pages.HandleFunc("/page/{name}", func(w http.ResponseWriter, r *http.Request) {
		if r.PathValue("name") == "slow" {
			close(arrived)
			select {
			case <-proceed:
			case <-r.Context().Done():
			}
		}
		fmt.Fprint(w, "The page of ", r.PathValue("name"))
	})
	site := serve(t, pages)
	first, second := startTwo(t, object{"browser": browserEntry(t, site)})
	visit := func(r *replica, user, page string) string {
		return r.ask(user, "POST /chats/1/tools/mcp__browser__browser_navigate", fmt.Sprintf(`{"url":"%s/page/%s"}`, site, page))
	}
	look := func(r *replica, user string) string {
		return r.ask(user, "POST /chats/1/tools/mcp__browser__browser_snapshot", "{}")
	}
	for _, user := range []string{"ada", "bob"} {
		assert.Contains(t, visit(first, user, user), "/page/"+user)
	}
	for _, user := range []string{"ada", "bob"} {
		seen := look(first, user)
		assert.Contains(t, seen, "The page of "+user)
		assert.Lacks(t, seen, render.StateLostNotice)
	}
	assert.Contains(t, first.ask("bob", "DELETE /chats/1", ""), "200 ")
	if t.Failed() {
		return
	}

	slow := make(chan string, 1)
	go func() { slow <- visit(first, "ada", "slow") }()
	<-arrived
	must(t, first.Process.Signal(syscall.SIGTERM))
	eventually(t, "the drain", func() bool { return first.ask("", "GET /ready", "") != "200 " })
	close(proceed)
	assert.Contains(t, <-slow, "200 ", "/page/slow")
	must(t, first.Wait())

	assert.Contains(t, look(second, "ada"), render.StateLostNotice, "about:blank")
	assert.Lacks(t, look(second, "ada"), render.StateLostNotice)
}
