package config_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
)

const (
	token    = "Tk9-s3cr3t-VaLuE"
	endpoint = "https://mcp.example.com/mcp"
	// The starts of a stdio and of a remote entry.
	local  = "command: x\n"
	remote = "url: " + endpoint + "\n"
)

// loader never reads the process's environment.
func loader() config.Loader {
	variables := map[string]string{
		"TRACKER_TOKEN": token, "WORD": "hello", "EMPTY": "", "NUMBER": "45000", "OFF": "off",
		"NESTED": "${WORD}", "PADDED": token + "\n",
	}
	return config.Loader{
		Lookup: func(name string) (string, bool) { value, ok := variables[name]; return value, ok },
		Input:  func(string) (string, error) { return token, nil },
	}
}

func parse(t *testing.T, name, text string) *config.Config {
	t.Helper()
	cfg, err := loader().Parse(name, []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// native wraps the body of the entry "s", whose first line becomes line 3.
func native(body string) string {
	return "mcp_servers:\n  s:\n    " + strings.ReplaceAll(strings.TrimSuffix(body, "\n"), "\n", "\n    ") + "\n"
}

// foreign wraps the members of the entry "s".
func foreign(members string) string { return `{"mcpServers": {"s": {` + members + `}}}` }

// clean returns the servers of a config that must have no error and no warning.
func clean(t *testing.T, cfg *config.Config) map[string]config.Server {
	t.Helper()
	if found := problems(cfg); len(found) > 0 {
		t.Fatalf("problems: %q", found)
	}
	return cfg.Servers
}

func problems(cfg *config.Config) (texts []string) {
	for _, warning := range cfg.Warnings {
		texts = append(texts, warning.Error())
	}
	for _, server := range cfg.Servers {
		if err := server.Validate(); err != nil && !server.Disabled {
			texts = append(texts, err.Error())
		}
	}
	return texts
}

func same(t *testing.T, got, want config.Server) {
	t.Helper()
	if got, want = got.WithDefaults(), want.WithDefaults(); !reflect.DeepEqual(got, want) {
		gotJSON, _ := json.Marshal(got)
		wantJSON, _ := json.Marshal(want)
		t.Errorf("\n got %s\nwant %s", gotJSON, wantJSON)
	}
}

func sameServers(t *testing.T, got, want map[string]config.Server) {
	t.Helper()
	if len(got) != len(want) {
		t.Errorf("%d servers, want %d", len(got), len(want))
	}
	for name := range want {
		same(t, got[name], want[name])
	}
}

func wantProblem(t *testing.T, err error, line int, key, phrase string) {
	t.Helper()
	p, ok := errors.AsType[config.Problem](err)
	if !ok || p.Line != line || p.Key != key || !strings.Contains(p.Message, phrase) {
		t.Fatalf("got %v\nwant line %d, key %q and %q", err, line, key, phrase)
	}
}

func onlyWarning(t *testing.T, cfg *config.Config) config.Problem {
	t.Helper()
	if len(problems(cfg)) != 1 || len(cfg.Warnings) != 1 {
		t.Fatalf("want one warning and no error, got %q", problems(cfg))
	}
	return cfg.Warnings[0]
}

func setHome(t *testing.T) string {
	t.Helper()
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	return home
}

func absolute(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.Abs(path)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// read undoes the line ends that a checkout on Windows may have.
func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func settings(server config.Server) map[string]string {
	values := map[string]string{}
	for _, setting := range server.Settings() {
		values[setting.Key] = string(setting.Value)
	}
	return values
}
