package debugpage_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/conformance"
	"github.com/mcpkeep/mcpkeep/debugpage"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestMain(m *testing.M) {
	mcptest.RunIfChild()
	os.Exit(m.Run())
}

// mount returns once each server is ready or parked.
func mount(t *testing.T, servers map[string]config.Server) (*mcpkeep.Supervisor, http.Handler) {
	sup, err := mcpkeep.New(&config.Config{Servers: servers}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := sup.Close(context.Background()); err != nil {
			t.Error(err)
		}
	})
	_ = sup.WaitReady(t.Context()) // some are meant to fail
	mux := http.NewServeMux()
	mux.Handle("/debug/mcpkeep/", debugpage.Handler(sup))
	return sup, mux
}

func request(t *testing.T, handler http.Handler, method, url string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), method, url, nil))
	return w
}

func TestRoutes(t *testing.T) {
	_, page := mount(t, map[string]config.Server{"a\"\r\n/b": mcptest.Child(mcptest.Script{})})
	const base, query = "/debug/mcpkeep/", "?server=a%22%0D%0A%2Fb"
	for path, want := range map[string]string{
		"": "text/html", "page.js": "text/javascript", "page.css": "text/css", "lifecycle.svg": "image/svg+xml",
		"status.json": "application/json", "history.json": "application/json", "trace" + query: "text/plain",
	} {
		w := request(t, page, http.MethodGet, base+path)
		if w.Code != http.StatusOK || !strings.HasPrefix(w.Header().Get("Content-Type"), want) || !strings.Contains(w.Header().Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%q: %d %v", path, w.Code, w.Header())
		}
	}
	var history []mcpkeep.Transition
	if err := json.Unmarshal(request(t, page, http.MethodGet, base+"history.json"+query).Body.Bytes(), &history); err != nil || len(history) != 2 {
		t.Errorf("history: %v, %v", history, err)
	}
	w := request(t, page, http.MethodGet, base+"trace"+query)
	if disposition := w.Header().Get("Content-Disposition"); strings.ContainsAny(disposition, "\r\n/") || strings.Count(disposition, `"`) != 2 {
		t.Errorf("Content-Disposition: %q", disposition)
	}
	if trace, err := conformance.Parse(w.Body); err != nil || conformance.Replay(trace, conformance.Reference()) != nil {
		t.Errorf("the trace does not replay: %v", err)
	}
	if request(t, page, http.MethodPost, base).Code != http.StatusMethodNotAllowed || request(t, page, http.MethodGet, base+"trace?server=x").Code != http.StatusNotFound {
		t.Error("a POST, or an unknown server's trace, was served")
	}
}

func TestOnlyHosts(t *testing.T) {
	guarded := debugpage.OnlyHosts(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), "status.internal")
	for host, allowed := range map[string]bool{
		"localhost:7070": true, "127.0.0.1": true, "[::1]:80": true, "STATUS.internal:1": true,
		"localhost.example.com": false, "127.0.0.1.example.com:7070": false, "192.0.2.1": false,
	} {
		if code := request(t, guarded, http.MethodGet, "http://"+host+"/").Code; (code == http.StatusOK) != allowed {
			t.Errorf("%s: %d", host, code)
		}
	}
}
