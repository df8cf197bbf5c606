package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/windows"

	"github.com/mcpkeep/mcpkeep/config"
)

func running(pid int) bool {
	process, err := windows.OpenProcess(windows.SYNCHRONIZE, false, uint32(pid))
	if err != nil {
		return false
	}
	defer func() { _ = windows.CloseHandle(process) }()
	event, _ := windows.WaitForSingleObject(process, 0)
	return event == uint32(windows.WAIT_TIMEOUT)
}

// killerOf returns a function that kills host, once it has started.
func killerOf(host *exec.Cmd) (kill func() error) {
	return func() error { return host.Process.Kill() }
}

// The scripted server's argument is JSON, and so is full of quotes.
func TestAServerBehindABatchFile(t *testing.T) {
	dir := t.TempDir()
	entry, server := child(t, script{Stderr: "a & b", Stubborn: true})
	writeFile(t, filepath.Join(dir, "server.cmd"), fmt.Sprintf("@\"%s\" %%*\r\n", entry.Command))
	entry.Command, entry.Env["Path"] = "server", dir
	f := start(t, entry).proven()
	eventually(t, "its stderr", func() bool { return f.status().Stderr == "a & b" })
	f.close()
	equal(t, "the server is gone with cmd.exe", allGone(server.Journal("spawn ")), true)
}

func TestCommandsThatWindowsCannotRunParkAtOnce(t *testing.T) {
	dir := t.TempDir()
	batchFile := writeFile(t, filepath.Join(dir, "server.cmd"), "@exit 1\r\n")
	for message, entry := range map[string]config.Server{
		`"npx" was not found on PATH`: {Command: "npx", Env: map[string]string{"PATH": dir}},
		"argument 1 holds a %":        {Command: batchFile, Args: []string{"%PATH%"}},
		"give its interpreter":        {Command: writeFile(t, filepath.Join(dir, "server.py"), "print()")},
	} {
		equal(t, "dials", start(t, entry).parksFor("command_missing", message).Dials, 1)
	}
}
