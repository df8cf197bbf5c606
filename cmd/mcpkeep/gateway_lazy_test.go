//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

const listTools = `{"jsonrpc":"2.0","method":"notifications/initialized"}` + "\n" + `{"jsonrpc":"2.0","id":3,"method":"tools/list"}` + "\n"

func TestALazyRunFindsItsRecordFromANewTerminalButNotWithOtherCredentials(t *testing.T) {
	u := newUser(t)
	script := mcptest.Script{Journal: filepath.Join(u.dir, "journal")}
	window := func(env ...string) {
		cmd := u.command(append([]string{"run", "--lazy", "--name", "s", "--"}, childCommand(script)...)...)
		cmd.Env, cmd.Stdin = append(cmd.Env, env...), strings.NewReader(greeting+listTools)
		if output, err := cmd.Output(); err != nil || !strings.Contains(string(output), `"name":"echo"`) {
			t.Errorf("%v: %s", err, output)
		}
	}
	hasSpawned := func(want int) {
		t.Helper()
		if got := mcptest.New(script).Count("spawn"); got != want {
			t.Errorf("%d spawns, want %d", got, want)
		}
	}
	var opening sync.WaitGroup
	for i := range 4 { // all at once, with no record yet
		link := filepath.Join(u.dir, fmt.Sprint("shell", i)) // as a version manager makes for each shell
		must(t, os.Symlink(u.dir, link))
		opening.Go(func() {
			window("API_KEY=alice", fmt.Sprint("WINDOWID=", i), fmt.Sprint("VSCODE_PID=", i), fmt.Sprint("SHLVL=", i),
				"PATH="+link+":"+os.Getenv("PATH"))
		})
	}
	opening.Wait()
	hasSpawned(1)
	window("API_KEY=bob", "PATH="+u.dir+":"+os.Getenv("PATH"))
	hasSpawned(2)
}

func TestALazyRunAnnouncesWhatAnEditedFileHasChanged(t *testing.T) {
	u := newUser(t)
	script := mcptest.Script{ToolsFile: filepath.Join(u.dir, "tools.json")}
	u.write("server.sh", `exec "$@"`)
	args := append([]string{"run", "--lazy", "--", "sh", "server.sh"}, childCommand(script)...)
	u.feed(greeting+listTools, 0, args...)

	u.write("tools.json", "["+string(mcptest.Tool("newer"))+"]")
	u.write("server.sh", `exec "$@" # edited`)
	d := u.begin(args...)
	say := func(lines string) {
		_, err := io.WriteString(d.stdin, lines)
		must(t, err)
	}
	say(greeting)
	d.await(`"id":1`)
	say(listTools)
	if list := d.await(`"id":3`); !strings.Contains(list, "newer") { // unless this machine is so slow that the check came first
		d.await("notifications/tools/list_changed")
	}
	say(`{"jsonrpc":"2.0","id":4,"method":"tools/list"}` + "\n")
	contains(t, d.await(`"id":4`), "newer")
	must(t, d.stdin.(io.Closer).Close())
	d.ends(0)
}
