package stderrlog

import (
	"io"
	"os"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

func TestProjectsKeepTheirLogsApart(t *testing.T) {
	state, first, second := t.TempDir(), t.TempDir(), t.TempDir()
	at := time.Now()
	for _, project := range []struct{ folder, config, text string }{{first, "a", "older"}, {first, "b", "first"}, {second, "b", "second"}} {
		t.Chdir(project.folder)
		path := OwnPath(state, "db", project.config)
		_, _ = io.WriteString(newFileLog(path, nil), project.text+"\n")
		at = at.Add(time.Hour)
		assert.NoError(t, os.Chtimes(path, at, at))
	}
	for folder, want := range map[string]string{first: "first\n", second: "second\n", state: "second\n"} {
		t.Chdir(folder)
		if got, err := os.ReadFile(Path(state, "db")); string(got) != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}
