//go:build unix

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

// replicaVariable has the test's binary run as the service.
const replicaVariable = "SERVICE_TEST_REPLICA"

var must = assert.NoError

func TestMain(m *testing.M) {
	if os.Getenv(replicaVariable) != "" {
		main()
		return
	}
	m.Run()
}

// installed returns the first of the places that has the program. With none, the test fails and says how to get it.
func installed(t *testing.T, howToGet string, places ...string) string {
	t.Helper()
	for _, place := range places {
		if path, err := exec.LookPath(place); err == nil {
			path, err = filepath.Abs(path)
			must(t, err)
			return path
		}
	}
	t.Fatalf("this test needs %s: %s", filepath.Base(places[0]), howToGet)
	return ""
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw %s", what)
		}
	}
}

// shortTempDir is for sockets, whose paths cannot be as long as those of t.TempDir.
func shortTempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "service") //nolint:usetesting // see above
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// start runs a program until the test ends, and shows its stderr if the test has failed.
func start(t *testing.T, cmd *exec.Cmd) {
	var log bytes.Buffer
	cmd.Stderr, cmd.WaitDelay = &log, time.Minute
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // the test may have waited already
		if t.Failed() {
			t.Logf("%s:\n%.4000s", filepath.Base(cmd.Path), &log)
		}
	})
}

// startPostgres returns the address of a new database, which listens only on a socket in its own folder.
func startPostgres(t *testing.T) string {
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	initdb, err := filepath.EvalSymlinks(
		installed(t, "install postgresql, from Debian or conda-forge", append([]string{"initdb"}, debian...)...))
	must(t, err)
	dir, as := shortTempDir(t), &syscall.SysProcAttr{}
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root
		nobody, err := user.Lookup("nobody")
		must(t, err)
		id, err := strconv.ParseUint(nobody.Uid, 10, 32)
		must(t, err)
		as.Credential = &syscall.Credential{Uid: uint32(id), Gid: uint32(id)}
		must(t, os.Chown(dir, int(id), int(id)))
	}
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), filepath.Join(filepath.Dir(initdb), name), args...)
		cmd.Dir, cmd.SysProcAttr = dir, as
		return cmd
	}
	if output, err := command("initdb", "-D", "data", "-U", "service", "-A", "trust", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	start(t, command("postgres", "-D", "data", "-F", "-h", "", "-k", dir, "-p", "5432"))
	eventually(t, "PostgreSQL", func() bool { return command("pg_isready", "-h", dir, "-p", "5432").Run() == nil })
	return "host=" + dir + " port=5432 user=service dbname=postgres sslmode=disable"
}

type object = map[string]any

func writeJSON(t *testing.T, value object) (path string) {
	text, err := json.Marshal(value)
	must(t, err)
	path = filepath.Join(t.TempDir(), "config.json")
	must(t, os.WriteFile(path, text, 0o600))
	return path
}

type replica struct {
	*exec.Cmd
	t   *testing.T
	url string
}

func startReplica(t *testing.T, database, public string, servers object) *replica {
	self, err := os.Executable()
	must(t, err)
	file := writeJSON(t, object{"mcp_servers": servers})
	r := &replica{t: t, Cmd: exec.CommandContext(t.Context(), self, "-config", file, "-listen", "127.0.0.1:0", "-public", public)}
	r.Env = append(os.Environ(), replicaVariable+"=1", "DATABASE_URL="+database)
	stdout, err := r.StdoutPipe()
	must(t, err)
	start(t, r.Cmd)
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	r.url = strings.TrimSpace(line)
	eventually(t, "readiness", func() bool { return r.ask("", "GET /ready", "") == "200 " })
	return r
}

// ask follows redirects as a browser does, and returns the status and the body, or else the error.
func (r *replica) ask(user, request, body string) string {
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(r.t.Context(), method, r.url+path, strings.NewReader(body))
	if err != nil {
		return err.Error()
	}
	req.Header.Set("X-User", user)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d %s", resp.StatusCode, text)
}
