package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
)

const hostCommand = "mcpkeep-test-host"

type hostJob struct {
	Server   config.Server
	StateDir string
	Calls    int
}

// hostProcess is another program that uses mcpkeep. It prints a line once it is ready, and when its
// stdin ends it makes that many calls at once.
func hostProcess(t *testing.T, server config.Server, stateDir string, calls int) *exec.Cmd {
	job, err := json.Marshal(hostJob{server, stateDir, calls})
	must(t, err)
	cmd := exec.CommandContext(t.Context(), os.Args[0], hostCommand, string(job))
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	return cmd
}

func runHost(arguments []string) (exitCode int) {
	var job hostJob
	if err := json.Unmarshal([]byte(arguments[0]), &job); err != nil {
		panic(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	sup, err := mcpkeep.New(&config.Config{Servers: servers{"s": job.Server}}, &mcpkeep.Options{StateDir: job.StateDir})
	if err != nil {
		panic(err)
	}
	errs := make([]error, job.Calls)
	err = sup.WaitReady(ctx)
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
	concurrently(job.Calls, func(i int) { _, errs[i] = sup.Call(ctx, "mcp__s__echo", nil) })
	if err := errors.Join(append(errs, err, sup.Close(ctx))...); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}
