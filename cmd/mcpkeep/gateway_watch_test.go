//go:build unix

package main

import (
	"io"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestRunWatchWakesABrokenServerWhenItIsFixed(t *testing.T) {
	u := newUser(t)
	u.write("src/start.sh", "exit 1")
	d := u.begin(append([]string{"run", "--watch", "**/*.sh", "--watch", "*.typo", "--", "sh", "src/start.sh"},
		childCommand(mcptest.Script{})...)...)
	d.await(`--watch: "*.typo" matches no file`)
	_, err := io.WriteString(d.stdin, greeting)
	must(t, err)
	d.await("is parked")
	u.write("src/start.sh", `exec "$@"`)
	d.await("restarts, since its files have changed")
	_, err = io.WriteString(d.stdin, toolCall("echo", `{"text":"mended"}`))
	must(t, err)
	d.await(`"text":"mended"`)
	must(t, d.stdin.(io.Closer).Close())
	d.ends(0)
}

func TestRunWatchUsage(t *testing.T) {
	u := newUser(t, "s: {command: x}")
	for want, args := range map[string][]string{
		"put it in quotes":         {"a.py", "b.py", "--", "python3"},
		"goes only with a command": {"*", "http://127.0.0.1:1"},
		"a watch key":              {"*", "--server", "s"},
		"is not a valid pattern":   {"[", "--", "x"},
	} {
		_, stderr := u.run(2, append([]string{"run", "--watch"}, args...)...)
		contains(t, stderr, want)
	}
}
