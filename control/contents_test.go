package control_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/control"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestContentsThatAreAskedForAreCutMaskedAndKeptOffThePage(t *testing.T) {
	const secret = "correct-horse-battery"
	entry := mcptest.Child(mcptest.Script{})
	entry.Secrets = []string{secret}
	p := start(t, entry, mcpkeep.Options{}, control.Options{Contents: true})
	for _, text := range []string{"my diary " + secret, strings.Repeat(secret+" ", 1000)} {
		_, err := p.Call(t.Context(), "mcp__s__echo", mcptest.Args{Text: text})
		must(t, err)
	}
	w := httptest.NewRecorder()
	p.Host.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/calls.json?server=s", nil))
	assert.Contains(t, w.Body.String(), "echo")
	assert.Lacks(t, w.Body.String(), "diary")

	calls := p.logged()
	for _, text := range []string{calls[0].Params, calls[0].Result} {
		assert.Contains(t, text, "my diary [redacted]")
	}
	for _, text := range []string{calls[1].Params, calls[1].Result} {
		if strings.Contains(text, "correct") || len(text) > 5000 || !strings.HasSuffix(text, "…") {
			t.Errorf("got %s", text)
		}
	}
}
