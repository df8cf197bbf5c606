//go:build interop && unix

package interop_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

// binaryVariable names the built command to a test that runs in a sandbox, and so also tells it that it does.
const binaryVariable = "MCPKEEP_INTEROP_BINARY"

var build = sync.OnceValues(func() ([]byte, error) {
	return exec.CommandContext(context.Background(), "go", "build", "-o", "../.tools/mcpkeep", "../cmd/mcpkeep").CombinedOutput()
})

// binary returns the path of the mcpkeep command, built from this tree.
func binary(t *testing.T) string {
	t.Helper()
	if path := os.Getenv(binaryVariable); path != "" {
		return path
	}
	if output, err := build(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return installed(t, "../.tools/mcpkeep")
}

// installed returns the absolute path of a program, which may be a name on PATH. A missing one fails the test.
func installed(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("this test needs %s; CONTRIBUTING.md says which make target installs it: %v", name, err)
	}
	path, err = filepath.Abs(path)
	must(t, err)
	return path
}

// sandbox runs a test in a copy of this process that has a network with only loopback, a scratch home, a clean
// environment, and a process table of its own. So other people's programs can reach nothing but what the test
// has opened, and all of them end with it. The copy runs its caller again, so a caller starts nothing beforehand.
func sandbox(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	if os.Getenv(binaryVariable) != "" {
		test(t)
		return
	}
	t.Parallel()
	self, err := os.Executable()
	must(t, err)
	// Not t.TempDir: Chromium makes a socket in here, and a socket's path has to be short.
	home, err := os.MkdirTemp("", "home")
	must(t, err)
	defer os.RemoveAll(home)
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	// The shell stays as process 1, to reap orphans.
	copied := exec.CommandContext(t.Context(), installed(t, "unshare"),
		"--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child",
		"sh", "-c", `"$0" link set lo up && "$@"; exit $?`, installed(t, "ip"),
		self, "-test.v", "-test.timeout", (6 * time.Minute).String(), "-test.run", only)
	copied.Env = []string{
		"HOME=" + home, "TMPDIR=" + home, "PATH=" + os.Getenv("PATH"), "LANG=C.UTF-8", binaryVariable + "=" + binary(t),
	}
	output, err := copied.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()+" ") {
		t.Fatalf("in its sandbox: %v\n%s", err, output)
	}
}
