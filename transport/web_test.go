package transport

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

// A cookie that names no path takes its request's folder, which a server's redirects choose.
func TestCookiesThatNameNoPathAreBoundedToo(t *testing.T) {
	w, failure := borrowedWebDialer("http://server.test/mcp", &http.Client{}).newWeb(Env{}) // it makes no request
	if failure != nil {
		t.Fatal(failure)
	}
	defer w.close()
	for _, path := range []string{"", "relative"} {
		kept := 0
		for i := range 200 {
			from := &url.URL{Scheme: "http", Host: "server.test", Path: fmt.Sprintf("/%s%d/mcp", path, i)}
			w.keepCookies(from, []*http.Cookie{{Name: "c", Value: "v", Path: path}})
			kept += len(w.jar.Cookies(from))
		}
		if kept > 50 {
			t.Errorf("with the path %q, the jar holds %d cookies", path, kept)
		}
	}
}

func TestACookieThatIsStillSentStaysMasked(t *testing.T) {
	secrets := redact.New()
	w, failure := borrowedWebDialer("http://server.test/mcp", &http.Client{}).newWeb(Env{Secrets: secrets})
	if failure != nil {
		t.Fatal(failure)
	}
	defer w.close()
	w.keepCookies(w.endpoint, []*http.Cookie{{Name: "sid", Value: "0f3a9c17d2b84e65"}, {Name: "route", Value: "east"}})
	for i := range 200 { // a load balancer's changes with each reply
		w.keepCookies(w.endpoint, []*http.Cookie{{Name: "lb", Value: fmt.Sprintf("%016d", i)}})
	}
	if got, want := secrets.Text("no 0f3a9c17d2b84e65 in the east"), "no [redacted] in the east"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
