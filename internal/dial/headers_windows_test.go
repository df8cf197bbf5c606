package dial

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
)

func TestAHelpersQuotesAndVariablesReachCmd(t *testing.T) {
	dir := t.TempDir()
	script := []byte("@echo {\"A\": \"%~1\"}\r\n")
	if err := os.WriteFile(filepath.Join(dir, "my helper.cmd"), script, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, line := range []string{`echo {"A": "two %WORD%"}`, `"%FOLDER%\my helper.cmd" "two words"`} {
		got, failure := withHelperHeaders(t.Context(), "s", config.Server{
			URL: "http://127.0.0.1/mcp", HeadersHelper: line, Env: map[string]string{"WORD": "words", "FOLDER": dir},
		})
		if failure != nil || got.Headers["A"] != "two words" {
			t.Errorf("%s: %q, %v", line, got.Headers, failure)
		}
	}
}
