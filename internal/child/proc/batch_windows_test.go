package proc

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// Under the name node.exe, the test binary prints its arguments.
func TestMain(m *testing.M) {
	if self, _ := os.Executable(); filepath.Base(self) == "node.exe" {
		_ = json.NewEncoder(os.Stdout).Encode(os.Args[1:])
		return
	}
	m.Run()
}

// install returns a command for a batch file with these lines, in a folder that also has node.exe.
func install(t *testing.T, lines ...string) Command {
	dir := filepath.Join(t.TempDir(), "Program Files (x86)")
	must(t, os.Mkdir(dir, 0o700))
	self, err := os.Executable()
	must(t, err)
	binary, err := os.ReadFile(self)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "node.exe"), binary, 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "tool.cmd"), []byte(strings.Join(lines, "\r\n")+"\r\n"), 0o700))
	command, err := Resolve("tool", dir, map[string]string{"PATH": dir, "SECRET": "expanded"})
	must(t, err)
	return command
}

// expect fails unless node gets first, and then each list of arguments as it was given.
func expect(t *testing.T, command Command, first string, lists [][]string) {
	t.Helper()
	for _, args := range lists {
		p, err := Start(command.Path, args, command.Env, command.Dir, func(*Process) {})
		must(t, err)
		out, err := io.ReadAll(p.Stdout)
		must(t, err)
		must(t, p.Stop(timing.Default()))
		p.CloseOutput()
		var got []string
		if err := json.Unmarshal(out, &got); err != nil || !slices.Equal(got, append([]string{first}, args...)) {
			t.Errorf("sent %q, got %.300s", args, out)
		}
	}
	if files, _ := os.ReadDir(command.Dir); len(files) != 2 {
		t.Errorf("an argument was run: %v", files)
	}
}

var (
	plainArguments = [][]string{
		{"-y", "@scope/package@1.0.0", "", "two words", `C:\a b\`, "Gerät"},
		{"a&b|c>d<e^f!g!(h)", "a,b;c=d", "!SECRET!"},
	}
	withQuotes = [][]string{
		{`{"name": "a b", "list": ["c&d", ""]}`},
		{`"&echo x>injected&"`, `\"&echo x>injected`, "next one"},
		{`say "hi`, `a\\"b`, `"`, "&echo x>injected"},
		{`odd"`, ""},
		{`odd"`, "a b", "c|d"},
	}
	withPercentsAndBreaks = [][]string{
		{"%SECRET%"},
		{"100%", "postgres://me:p%40ss%21@h/db", "%%", "%1", "%*", "%~dp0", "%SECRET:e=x%"},
		{"one\necho x>injected"},
		{"one\rtwo"},
	}
)

func TestABatchFileHandsOnItsArgumentsAsText(t *testing.T) {
	command := install(t, `@"%~dp0node.exe" script %*`)
	expect(t, command, "script", slices.Concat(plainArguments, withQuotes))
	for _, args := range withPercentsAndBreaks {
		_, err := Start(command.Path, args, command.Env, command.Dir, func(*Process) {})
		f := fault.From(err, "", "")
		// The argument may be a secret, so only its place is named.
		if f.Class != fault.Fatal || !strings.Contains(f.Error(), "argument 1") || strings.Contains(f.Error(), args[0]) {
			t.Errorf("%q: %v", args, err)
		}
	}
}

// These have the lines by which npm's batch files are known. cmd.exe is never given them.
func TestNpmsBatchFilesTakeAnyText(t *testing.T) {
	for script, lines := range map[string][]string{
		`node_modules\npm\bin\npx-cli.js`: {
			`SET "NPX_CLI_JS=%~dp0\node_modules\npm\bin\npx-cli.js"`, `FOR /F …`, `"%NODE_EXE%" "%NPX_CLI_JS%" %*`,
		},
		`node_modules\@scope\server\index.js`: {
			`CALL :find_dp0`, ``, `IF EXIST "%dp0%\node.exe" (`, `…`, `)`,
			`endLocal & "%_prog%"  "%dp0%\node_modules\@scope\server\index.js" %*`,
		},
	} {
		command := install(t, lines...)
		expect(t, command, filepath.Join(command.Dir, script), slices.Concat(withQuotes, withPercentsAndBreaks))
	}
}
