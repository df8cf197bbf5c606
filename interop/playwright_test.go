//go:build interop && unix

package interop_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

// servePlaywright returns a gateway to @playwright/mcp, and a site. Each page of the site gives the browser a
// cookie that is named after the page, and shows the cookies that the browser had.
func servePlaywright(t *testing.T, flags ...string) (gateway *daemon, site string) {
	pages := http.NewServeMux()
	pages.HandleFunc("/page/{name}", func(w http.ResponseWriter, r *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: r.PathValue("name"), Value: "visited"})
		fmt.Fprintf(w, "This is the page of %s. Cookies: (%s)", r.PathValue("name"), r.Header.Get("Cookie"))
	})
	server := httptest.NewServer(pages)
	t.Cleanup(server.Close)
	// Chromium's own sandbox does not start for root, which the test's user is in its namespace.
	playwright := append([]string{
		installed(t, "node_modules/.bin/playwright-mcp"), "--headless", "--no-sandbox",
		"--executable-path", installed(t, "chromium"), "--output-dir", t.TempDir(),
	}, flags...)
	return startGateway(t, "serve", playwright), server.URL + "/page/"
}

func visit(t *testing.T, session *mcp.ClientSession, url string) string {
	t.Helper()
	return callText(t, session, "s__browser_navigate", object{"url": url})
}

func look(t *testing.T, session *mcp.ClientSession) string {
	t.Helper()
	return callText(t, session, "s__browser_snapshot", object{})
}

// chromiums counts the browsers in the sandbox, and all the processes of Chromium's and Playwright's.
func chromiums(t *testing.T) (browsers, processes int) {
	t.Helper()
	table, err := exec.CommandContext(t.Context(), "ps", "-ww", "-eo", "args=").Output()
	must(t, err)
	for line := range strings.Lines(string(table)) {
		if strings.Contains(line, "chrom") && !strings.Contains(line, "<defunct>") {
			processes++
		}
		if strings.Contains(line, "--remote-debugging-pipe") && !strings.Contains(line, "--type=") {
			browsers++
		}
	}
	return browsers, processes
}

func awaitBrowsers(t *testing.T, want int) {
	t.Helper()
	await(t, fmt.Sprint(want, " browsers"), func() bool {
		browsers, _ := chromiums(t)
		return browsers == want
	})
}

func TestEachHTTPClientHasItsOwnBrowser(t *testing.T) {
	for _, c := range []struct {
		name, version string
		flags         []string
		hasRoots      bool
		end           syscall.Signal
	}{
		{name: "isolated", version: legacy, flags: []string{"--isolated"}, end: syscall.SIGKILL},
		{name: "isolated and modern", version: modern, flags: []string{"--isolated"}, end: syscall.SIGTERM},
		// Playwright names its stored profile after the client's first root.
		{name: "stored profiles of two workspaces", version: legacy, hasRoots: true, end: syscall.SIGKILL},
	} {
		t.Run(c.name, func(t *testing.T) {
			sandbox(t, func(t *testing.T) {
				gateway, site := servePlaywright(t, c.flags...)
				open := func(name string) *mcp.ClientSession {
					switch {
					case c.version == modern:
						return connect(t, gateway.url()+"/conversation/"+name, modern, nil)
					case c.hasRoots:
						return connect(t, gateway.url(), legacy, nil, &mcp.Root{URI: "file://" + t.TempDir()})
					}
					return connect(t, gateway.url(), legacy, nil)
				}
				ann, bob := open("ann"), open("bob")
				assert.Lacks(t, visit(t, ann, site+"ann")+visit(t, bob, site+"bob"), `"isError":true`)
				assert.Contains(t, look(t, ann), "page of ann. Cookies: ()")
				assert.Contains(t, look(t, bob), "page of bob. Cookies: ()")
				awaitBrowsers(t, 2)

				must(t, ann.Close())
				if c.version == legacy { // a modern client has no session to end
					awaitBrowsers(t, 1)
				}
				page := look(t, bob)
				assert.Contains(t, page, "page of bob. Cookies: ()")
				assert.Lacks(t, page, "restarted")
				visit(t, bob, site+"again")
				assert.Contains(t, look(t, bob), "Cookies: (bob=visited)")

				gateway.stop(c.end)
				await(t, "the end of every browser and server", func() bool {
					_, processes := chromiums(t)
					return processes == 0
				})
			})
		})
	}
}

func TestAStoredBrowserProfileServesOneClientAtATime(t *testing.T) {
	sandbox(t, func(t *testing.T) {
		gateway, site := servePlaywright(t)
		ann, bob := connect(t, gateway.url(), legacy, nil), connect(t, gateway.url(), legacy, nil)
		assert.Lacks(t, visit(t, ann, site+"ann"), `"isError":true`)
		assert.Contains(t, visit(t, bob, site+"bob"), `"isError":true`, "already in use", "--isolated")
		assert.Contains(t, look(t, ann), "page of ann")

		must(t, ann.Close())
		awaitBrowsers(t, 0)
		visit(t, bob, site+"bob")
		assert.Contains(t, look(t, bob), "page of bob")
	})
}
