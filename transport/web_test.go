package transport

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"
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
