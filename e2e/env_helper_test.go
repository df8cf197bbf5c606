//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestAnEnvHelperRunsAtEachDialAndItsValueIsMasked(t *testing.T) {
	entry, _ := child(t, script{})
	entry.Cwd, entry.EnvHelper = t.TempDir(), map[string]string{"PLAIN_PATH": "cat vault"}
	entry.Env["PLAIN_PATH"] = "overridden"
	state := t.TempDir()
	writeFile(t, filepath.Join(entry.Cwd, "vault"), "sesame\n")
	f := start(t, entry, stateDir(state)).ready()
	assert.Contains(t, f.text("echo", mcptest.Args{Then: "env"}), "PLAIN_PATH=sesame\n")

	writeFile(t, filepath.Join(entry.Cwd, "vault"), "barley")
	must(t, f.Reconnect("s"))
	assert.Contains(t, f.text("echo", mcptest.Args{Then: "env"}), "PLAIN_PATH=barley\n")
	f.text("echo", mcptest.Args{Then: "stderr", Text: "was sesame, is barley"})
	eventually(t, "masked stderr", func() bool { return f.status().Stderr == "was [redacted], is [redacted]" })
	f.close()
	logs, _ := filepath.Glob(filepath.Join(state, "logs", "*"))
	log, err := os.ReadFile(logs[0])
	must(t, err)
	equal(t, "the log", string(log), "was [redacted], is [redacted]\n")
}

func TestAFailingEnvHelperStartsNoChildAndShowsNothing(t *testing.T) {
	for line, want := range map[string]string{
		"echo sesame; echo sesame >&2; exit 3": "failed", "true sesame": "printed nothing",
		`printf 'sesame\0'`: "printed something unusable", "yes sesame": "printed something unusable",
	} {
		entry, server := child(t, script{})
		entry.EnvHelper = map[string]string{"TOKEN": line}
		status := start(t, entry).parksFor("resolve_failed", "the helper of TOKEN "+want)
		assert.Lacks(t, fmt.Sprintf("%+v", status), "sesame")
		equal(t, "children", len(server.Journal("spawn ")), 0)
	}
}

func TestEnvHelpersShareNoChildThroughAPool(t *testing.T) {
	entry, _ := child(t, script{})
	pool := &mcpkeep.Pool{}
	for _, user := range []string{"alice", "bob"} {
		entry.EnvHelper = map[string]string{"TOKEN": "echo " + user}
		f := start(t, entry, func(o *mcpkeep.Options) { o.Pool = pool }).ready()
		assert.Contains(t, f.text("echo", mcptest.Args{Then: "env"}), "TOKEN="+user)
	}
}
