package config_test

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
)

// Give -fuzzminimizetime 1x on a short run, or shrinking the first new input can take all of it.
func FuzzParse(f *testing.F) {
	for _, path := range []string{
		everyKeyFile, "testdata/mcpkeep.yaml", "testdata/claude-code/.mcp.json",
		"testdata/vscode/.vscode/mcp.json", "testdata/gemini/.gemini/settings.json",
		"testdata/codex/.codex/config.toml", "testdata/opencode/opencode.jsonc", "testdata/zed/.zed/settings.json",
		"testdata/goose/config.yaml", "testdata/continue/.continue/mcpServers/team.yaml", "testdata/amp/.amp/settings.json",
	} {
		f.Add([]byte(read(f, path)), strings.Contains(filepath.Ext(path), ".json"))
	}
	f.Add([]byte("\xff\xfe{\x00}\x00"), true)
	f.Add([]byte("a: &a [*a]\n\tb"), false)
	f.Setenv("HOME", f.TempDir())
	f.Fuzz(func(t *testing.T, data []byte, isJSON bool) {
		text := strings.ReplaceAll(string(data), "\x00", "")
		if strings.Contains(text, "envFile") || strings.Contains(text, "{file:") {
			t.Skip("would read a file of the fuzzer's choosing")
		}
		name := "c.yaml"
		if isJSON {
			name = "c.json"
		}
		checkOutcome(t, name, data)
	})
}

func TestAFileCutAnywhereLoadsOrSaysWhy(t *testing.T) {
	for _, path := range []string{
		"testdata/mcpkeep.yaml", "testdata/vscode/.vscode/mcp.json", "testdata/codex/.codex/config.toml",
		"testdata/goose/config.yaml",
	} {
		data := []byte(read(t, path))
		for cut := range data {
			checkOutcome(t, path, data[:cut])
		}
	}
}

func checkOutcome(t *testing.T, name string, data []byte) {
	placed := func(err error, firstLine int) {
		if p, ok := errors.AsType[config.Problem](err); !ok || p.File != name || p.Line < firstLine || p.Message == "" {
			t.Errorf("not a problem with its place: %#v", err)
		}
	}
	cfg, err := loader().Parse(name, data)
	if err != nil {
		placed(err, 0)
		return
	}
	for _, warning := range cfg.Warnings {
		placed(warning, 1)
	}
	for _, server := range cfg.Servers {
		if err := server.WithDefaults().Validate(); err != nil && !server.Disabled {
			placed(err, 1)
		}
		if _, err := json.Marshal(server.Settings()); err != nil {
			t.Error(err)
		}
	}
}
