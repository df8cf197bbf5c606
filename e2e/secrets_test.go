//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/config"
)

// shownOfRefusal runs a server that prints secret alone and exits, and returns all that a host can see of it.
func shownOfRefusal(t *testing.T, entry config.Server, secret string) string {
	t.Helper()
	dir := t.TempDir()
	message := writeFile(t, filepath.Join(dir, "message"), "login refused for "+secret+"\n")
	entry.Command = "sh"
	entry.Args = append([]string{"-c", `cat "$0" >&2; exit 1`, message}, entry.Args...)
	entry.Retry = quickRetry()
	entry.Retry.FirstRetries = new(0)
	f := start(t, entry, stateDir(dir))
	status := f.parksFor("child_exited", "login refused for [redacted]")
	err := f.WaitReady(t.Context())
	f.close()
	logs, _ := filepath.Glob(filepath.Join(dir, "logs", "*"))
	file, readErr := os.ReadFile(logs[0])
	must(t, readErr)
	return fmt.Sprintf("%+v %+v %+v %s %s %v", status, err, f.History("s"), f.log, file, settingsText(entry))
}

func settingsText(entry config.Server) (text string) {
	for _, setting := range entry.Settings() {
		text += string(setting.Value)
	}
	return text
}

func TestASecretWithinAValueNeverShows(t *testing.T) {
	const secret = "swordfish"
	for _, form := range []string{
		`{"apiKey":"%s"}`, `{"password":"%s"}`, `{"Authorization":"Bearer %s"}`,
		"app:%s@tcp(h:3306)/db", "mongodb://app:%s@a:1,b/db", "host=h password=%s",
		"Uid=app;Pwd=%s;", "Server=h;Pwd=%s;",
	} {
		value := fmt.Sprintf(form, secret)
		for place, entry := range map[string]config.Server{
			"env":  {Env: map[string]string{"SETTINGS": value}},
			"args": {Args: []string{value}},
			"flag": {Args: []string{"--settings=" + value}},
		} {
			if shown := shownOfRefusal(t, entry, secret); strings.Contains(shown, secret) {
				t.Errorf("%s in %s: %s", value, place, shown)
			}
		}
	}
}

func TestTheHostsProxyPasswordNeverShows(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://me:swordfish@127.0.0.1:1")
	if shown := shownOfRefusal(t, config.Server{}, "swordfish"); strings.Contains(shown, "swordfish") {
		t.Error(shown)
	}
}
