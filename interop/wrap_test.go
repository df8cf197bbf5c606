//go:build interop && unix

package interop_test

import (
	"os/exec"
	"strings"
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
				statuses := make(chan string, 1)
				model := startModel(t, func(results []string) string {
					if len(results) == 0 {
						return "count"
					}
					select {
					case statuses <- typed(t, "status"):
					default:
					}
					return ""
				})
				command, env := a.setUp(t, a.configPath(), model.url, endpoint{command: counter(t.TempDir()).command(t)})
				assert.Contains(t, typed(t, "wrap"), a.file)
				assert.Contains(t, typed(t, "wrap", a.configPath()), "wrapped 1 server")

				project := t.TempDir()
				for range 2 { // the second turn finds what the first has stored
					a.takeTurn(t, project, command, env)
					if len(statuses) == 0 {
						t.Fatal("the agent called no tool")
					}
					assert.Contains(t, model.given()[0], "call number 1.")
					assert.Contains(t, <-statuses, agentsServerName, "proven")
				}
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
