//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// Two children may start at once for each core that the program uses.
func TestServeOnStdioStartsChildrenOnEveryCore(t *testing.T) {
	if runtime.GOMAXPROCS(0) < 2 {
		t.Skip("needs two cores")
	}
	const children = 4
	u := newUser(t, child("first", mcptest.Script{}))
	d := u.begin("serve", "--debug-addr", ":0")
	page := strings.TrimPrefix(d.await("status page: "), "status page: ")
	_, err := io.WriteString(d.stdin, greeting)
	must(t, err)
	d.await(`"protocolVersion"`)
	defer func() {
		u.write("gate", "")
		must(t, d.stdin.(io.Closer).Close())
		d.ends(0)
	}()

	// A child keeps its turn while it is busy.
	const spin = `touch "$0/started-$$"; while [ ! -e "$0/gate" ] && [ -d "$0" ]; do :; done; exec "$@"`
	args, err := json.Marshal(append([]string{"-c", spin, u.dir}, childCommand(mcptest.Script{})...))
	must(t, err)
	var entries []string
	for i := range children {
		entries = append(entries, fmt.Sprintf("busy%d: {command: sh, args: %s}", i, args))
	}
	u.configure(entries...)
	for started := []string{}; len(started) < children; time.Sleep(20 * time.Millisecond) {
		_, _, body := get(t, page+"status.json", "")
		for _, status := range decode[[]mcpkeep.Status](t, body) {
			if status.Cause == "queued" {
				t.Fatalf("%s waits for a turn, with %d of %d children started", status.Server, len(started), children)
			}
		}
		started, err = filepath.Glob(filepath.Join(u.dir, "started-*"))
		must(t, err)
	}
}
