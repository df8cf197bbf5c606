//go:build interop && unix

package interop_test

import (
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

// typed runs the command as a person would in another terminal, and returns all that it prints.
func typed(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), binary(t), args...).CombinedOutput()
	if err != nil {
		t.Errorf("mcpkeep %s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return string(output)
}

// This follows docs/guides/editors.md, with the file that the guide names for each agent.
func TestAgentsUseAWrappedFile(t *testing.T) {
	for _, a := range agents {
		t.Run(a.name, func(t *testing.T) {
			sandbox(t, func(t *testing.T) {
				var mu sync.Mutex
				var beforeCall, afterCall string // what status has printed
				model := startModel(t, func(results []string) string {
					mu.Lock()
					defer mu.Unlock()
					if len(results) == 0 {
						beforeCall = typed(t, "status")
						return "count"
					}
					afterCall = typed(t, "status")
					return ""
				})
				command, env := a.setUp(t, a.configPath(), model.url, endpoint{command: counter(t.TempDir()).command(t)})
				assert.Contains(t, typed(t, "wrap"), a.file)
				assert.Contains(t, typed(t, "wrap", a.configPath()), "wrapped 1 server")

				project := t.TempDir()
				for range 2 {
					a.takeTurn(t, project, command, env)
					assert.Contains(t, strings.Join(model.given(), "\n"), "call number 1.")
				}
				mu.Lock()
				defer mu.Unlock()
				// The second turn has its tools from the first one's record, whatever the agent says of its session in variables.
				assert.Contains(t, beforeCall, agentsServerName, "dormant")
				assert.Contains(t, afterCall, agentsServerName, "proven")
				if calls := typed(t, "calls", agentsServerName); strings.Count(calls, " count ") != 2 {
					t.Errorf("the log does not have both calls:\n%s", calls)
				}

				// Claude Code has saved its own copy of the file by now.
				assert.Contains(t, typed(t, "unwrap", a.configPath()), "unwrapped 1 server")
				assert.Lacks(t, readFile(t, a.configPath()), binary(t))
			})
		})
	}
}
