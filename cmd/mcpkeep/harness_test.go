//go:build unix

package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

const (
	asCLI = "MCPKEEP_TEST_AS_CLI"
	// patience only ends a test that has already failed.
	patience = 90 * time.Second
)

// The test binary is also the CLI, and the CLI's servers.
func TestMain(m *testing.M) {
	mcptest.RunIfChild()
	if os.Getenv(asCLI) != "" || isDemoServer() {
		main()
	}
	os.Exit(m.Run())
}

// A user has a folder to work in, with a config file and a state directory.
type user struct {
	t   *testing.T
	dir string
}

func newUser(t *testing.T, entries ...string) user {
	t.Parallel()
	u := user{t, t.TempDir()}
	u.configure(entries...)
	return u
}

func (u user) configure(entries ...string) {
	u.write("mcpkeep.yaml", "mcp_servers:\n  "+strings.Join(entries, "\n  ")+"\n")
}

func (u user) write(name, text string) {
	path := filepath.Join(u.dir, name)
	must(u.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(u.t, os.WriteFile(path, []byte(text), 0o600))
}

// launch returns the keys, as JSON members, of an entry that runs a scripted child.
func launch(script mcptest.Script) string {
	entry := mcptest.Child(script)
	keys, _ := json.Marshal(map[string]any{"command": entry.Command, "args": entry.Args, "env": entry.Env})
	return string(keys[1 : len(keys)-1])
}

func child(name string, script mcptest.Script) string { return name + ": {" + launch(script) + "}" }

func (u user) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(u.t.Context(), patience)
	u.t.Cleanup(cancel)
	self, err := os.Executable()
	must(u.t, err)
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Dir = u.dir
	cmd.Env = []string{
		asCLI + "=1", "HOME=" + u.dir, "PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0", "TERM=xterm",
	}
	return cmd
}

func (u user) run(wantExit int, args ...string) (stdout, stderr string) {
	u.t.Helper()
	return u.feed("", wantExit, args...)
}

func (u user) feed(stdin string, wantExit int, args ...string) (stdout, stderr string) {
	u.t.Helper()
	var out, errs bytes.Buffer
	cmd := u.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &out, &errs
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != wantExit {
		u.t.Fatalf("%q: %v, want exit %d\n%s%s", args, err, wantExit, &out, &errs)
	}
	return out.String(), errs.String()
}

// A dialogue is a command that is still running, with its two outputs joined.
type dialogue struct {
	*exec.Cmd
	t     *testing.T
	stdin io.Writer
	lines *bufio.Scanner
}

func (u user) begin(args ...string) dialogue {
	cmd := u.command(args...)
	stdin, err := cmd.StdinPipe()
	must(u.t, err)
	output, err := cmd.StdoutPipe()
	must(u.t, err)
	cmd.Stderr = cmd.Stdout
	must(u.t, cmd.Start())
	return dialogue{cmd, u.t, stdin, bufio.NewScanner(output)}
}

// await returns the next line that holds text.
func (d dialogue) await(text string) string {
	d.t.Helper()
	var skipped []string
	for d.lines.Scan() {
		if strings.Contains(d.lines.Text(), text) {
			return d.lines.Text()
		}
		skipped = append(skipped, d.lines.Text())
	}
	d.t.Fatalf("no %q in:\n%s", text, strings.Join(skipped, "\n"))
	return ""
}

func (d dialogue) ends(wantExit int) {
	d.t.Helper()
	if err := d.Wait(); d.ProcessState.ExitCode() != wantExit {
		d.t.Errorf("%v, want exit %d", err, wantExit)
	}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}

var (
	must     = assert.NoError
	contains = assert.Contains
	lacks    = assert.Lacks
)
