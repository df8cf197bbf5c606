//go:build unix

package main

import (
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestACallThatReachesNoServerIsOnRecord(t *testing.T) {
	u := newUser(t, child("files", mcptest.Script{}), "db: {command: /no/such}")
	editor := u.connect("editor", "serve")
	for _, tool := range []string{"db__query", "files__nothing", "nothing"} {
		editor.call(tool, "{}")
	}
	editor.leave()
	for server, want := range map[string]string{"db": "not_sent: command_missing", "files": "not_sent: unknown_tool"} {
		stdout, _ := u.run(exitFailed, "calls", "--failed", server)
		contains(t, stdout, "editor", server+"__", want)
	}
	stdout, _ := u.run(0, "calls", "-n", "1")
	contains(t, stdout, " nothing ", "unknown_tool")
}
