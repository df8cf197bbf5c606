package debugpage_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/conformance"
	"github.com/mcpkeep/mcpkeep/debugpage"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestMain(m *testing.M) {
	mcptest.RunIfChild()
	os.Exit(m.Run())
}

var must = assert.NoError

// mount returns once each server is ready or parked.
func mount(t *testing.T, servers map[string]config.Server) (*mcpkeep.Supervisor, http.Handler) {
	sup, err := mcpkeep.New(&config.Config{Servers: servers}, nil)
	must(t, err)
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

const (
	base = "/debug/mcpkeep/"
	// awkward is a server's name, and forAwkward the query for it.
	awkward    = "a\"\r\n/b"
	forAwkward = "?server=a%22%0D%0A%2Fb"
)

func TestRoutes(t *testing.T) {
	_, page := mount(t, map[string]config.Server{awkward: mcptest.Child(mcptest.Script{})})
	types := map[string]string{
		"": "text/html", "page.css": "text/css", "lifecycle.svg": "image/svg+xml", "trace" + forAwkward: "text/plain",
		"status.json": "application/json", "history.json": "application/json", "program.json": "application/json",
	}
	scripts, err := filepath.Glob("assets/*.js")
	must(t, err)
	for _, script := range scripts {
		types[filepath.Base(script)] = "text/javascript"
	}
	for path, want := range types {
		w := request(t, page, http.MethodGet, base+path)
		isTyped := strings.HasPrefix(w.Header().Get("Content-Type"), want)
		isConfined := strings.Contains(w.Header().Get("Content-Security-Policy"), "default-src 'none'")
		if w.Code != http.StatusOK || !isTyped || !isConfined {
			t.Errorf("%q: %d %v", path, w.Code, w.Header())
		}
	}
	if code := request(t, page, http.MethodPost, base).Code; code != http.StatusMethodNotAllowed {
		t.Errorf("a POST got %d", code)
	}
}

func TestHistoryAndTrace(t *testing.T) {
	_, page := mount(t, map[string]config.Server{awkward: mcptest.Child(mcptest.Script{})})
	var history []mcpkeep.Transition
	must(t, json.NewDecoder(request(t, page, http.MethodGet, base+"history.json"+forAwkward).Body).Decode(&history))
	if len(history) != 2 {
		t.Errorf("history: %v", history)
	}
	w := request(t, page, http.MethodGet, base+"trace"+forAwkward)
	disposition := w.Header().Get("Content-Disposition")
	if strings.ContainsAny(disposition, "\r\n/") || strings.Count(disposition, `"`) != 2 {
		t.Errorf("Content-Disposition: %q", disposition)
	}
	trace, err := conformance.Parse(w.Body)
	must(t, err)
	must(t, conformance.Replay(trace, conformance.Reference()))
	if code := request(t, page, http.MethodGet, base+"trace?server=x").Code; code != http.StatusNotFound {
		t.Errorf("an unknown server's trace got %d", code)
	}
}

func TestNothingIsAnEmptyArray(t *testing.T) {
	_, page := mount(t, nil)
	for _, path := range []string{"status.json", "history.json?server=x"} {
		if body := request(t, page, http.MethodGet, base+path).Body.String(); body != "[]\n" {
			t.Errorf("%s is %q", path, body)
		}
	}
}

func TestARefusedEditShowsNoToken(t *testing.T) {
	sup, _ := mount(t, nil)
	refusal := errors.New(`mcpkeep.yaml:3: cannot read "Bearer abcdef0123456789"`)
	page := debugpage.Page{Supervisor: sup, ConfigError: func() error { return refusal }}
	body := request(t, page, http.MethodGet, "/program.json").Body.String()
	if !strings.Contains(body, "mcpkeep.yaml:3") || strings.Contains(body, "abcdef") {
		t.Errorf("got %s", body)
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
