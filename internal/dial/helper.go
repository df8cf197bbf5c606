package dial

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/child/proc"
)

// Limits on a helper, which is a line of shell that prints credentials.
const (
	helperTime     = 10 * time.Second
	helperGrace    = 200 * time.Millisecond // from SIGTERM to SIGKILL
	maxHelperBytes = 64 << 10
)

// withHelpers returns the entry with what its helpers have printed.
func withHelpers(ctx context.Context, name string, server config.Server) (config.Server, *fault.Error) {
	if server.Transport == config.Stdio {
		return withHelperEnv(ctx, name, server)
	}
	return withHelperHeaders(ctx, name, server)
}

// runHelper returns what the helper printed. When it returns, the helper's whole tree is gone.
func runHelper(ctx context.Context, name, line string, server config.Server) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, helperTime, fmt.Errorf("the limit is %s", helperTime))
	defer cancel()
	helper, err := startHelper(name, line, server)
	if err != nil {
		return nil, fmt.Errorf("could not be started: %w", err)
	}
	_ = helper.Stdin.Close() // nobody is there to answer a prompt

	var (
		output  []byte
		readErr error
	)
	outputRead, unusable, stderrRead := make(chan struct{}), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(outputRead)
		output, readErr = textfile.Read(untilClosed{helper.Stdout}, maxHelperBytes)
		if readErr != nil {
			close(unusable)
		}
	}()
	go func() {
		defer close(stderrRead)
		_, _ = io.Copy(io.Discard, helper.Stderr)
	}()

	var interrupted error
	select {
	case <-helper.Exited():
	case <-unusable:
	case <-ctx.Done():
		interrupted = context.Cause(ctx)
	}
	waits := timing.Default()
	waits.StdinGrace, waits.TermGrace = 0, helperGrace
	stopErr := helper.Stop(waits)
	timing.Await(outputRead, waits.PipeDrain) // a daemon that left the tree may hold the pipe for ever
	helper.CloseOutput()
	<-outputRead
	<-stderrRead

	switch {
	case interrupted != nil:
		return nil, fmt.Errorf("did not finish in time: %w", interrupted)
	case stopErr != nil:
		return nil, fmt.Errorf("could not be stopped: %w", stopErr)
	case readErr != nil:
		return nil, fmt.Errorf("printed something unusable: %w", readErr)
	case !succeeded(helper):
		return nil, fmt.Errorf("failed (%w); run it by hand to see why", helper.ExitError())
	}
	return output, nil
}

func startHelper(name, line string, server config.Server) (*proc.Process, error) {
	env := os.Environ() // a helper finds its credentials there
	for variable, value := range server.Env {
		env = append(env, variable+"="+value)
	}
	env = append(env, "CLAUDE_CODE_MCP_SERVER_NAME="+name, "CLAUDE_CODE_MCP_SERVER_URL="+server.URL)
	shell, args := "/bin/sh", []string{"-c", line}
	if runtime.GOOS == "windows" {
		// cmd.exe does not undo the quoting of an argument, so the line travels in a variable.
		// call expands the variables inside it.
		env = append(env, "MCPKEEP_HELPER="+line)
		shell, args = "cmd.exe", []string{"/d", "/c", "call", "%MCPKEEP_HELPER%"}
	}
	command, err := proc.Resolve(shell, server.Cwd, nil)
	if err != nil {
		return nil, err
	}
	return proc.Start(command.Path, args, env, command.Dir, func(*proc.Process) {})
}

func succeeded(helper *proc.Process) bool {
	var status interface{ Success() bool }
	return errors.As(helper.ExitError(), &status) && status.Success()
}

// untilClosed takes our own closing of a pipe for its end.
type untilClosed struct{ pipe *os.File }

func (r untilClosed) Read(buffer []byte) (int, error) {
	n, err := r.pipe.Read(buffer)
	if errors.Is(err, os.ErrClosed) {
		return n, io.EOF
	}
	return n, err
}
