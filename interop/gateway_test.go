//go:build interop && unix

package interop_test

import (
	"context"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

func TestTheTypeScriptClientThroughTheGateway(t *testing.T) {
	for _, mode := range []string{"run", "serve"} {
		for _, transport := range []string{"stdio", "http"} {
			t.Run(mode+" "+transport, func(t *testing.T) {
				t.Parallel()
				ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
				defer cancel()
				var stderr strings.Builder
				client := exec.CommandContext(ctx, "node", "gateway-client.mjs", binary(t), mode, transport, t.TempDir())
				client.Stderr = &stderr
				children, err := client.Output() // the client ends by giving the gateway SIGKILL
				if err != nil {
					t.Fatalf("%v\n%s", err, &stderr)
				}
				for pid := range strings.FieldsSeq(string(children)) {
					for isRunning(pid) {
						if !timing.Sleep(ctx, 50*time.Millisecond) {
							t.Fatalf("the server %s has outlived the gateway", pid)
						}
					}
				}
			})
		}
	}
}

// isRunning is false for a zombie, which a container may have nobody to reap.
func isRunning(pid string) bool {
	// ps fails if there is no such process.
	state, _ := exec.CommandContext(context.Background(), "ps", "-o", "stat=", "-p", pid).Output()
	return len(state) > 0 && !strings.Contains(string(state), "Z")
}
