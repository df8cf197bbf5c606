package proc

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/homedir"
)

// Command is a program that was found, and all that it will be started with.
type Command struct {
	Path, Dir string
	Env       []string
}

// Resolve finds command as the child would, on the child's own PATH. The child inherits only the
// few variables that are not secrets, and gets extra on top.
func Resolve(command, dir string, extra map[string]string) (Command, error) {
	dir, err := filepath.Abs(homedir.Expand(dir))
	if info, statErr := os.Stat(dir); err != nil || statErr != nil || !info.IsDir() {
		return Command{}, fault.New(fault.Fatal, fault.CwdMissing, "the working directory %s does not exist, or is not a folder", dir)
	}
	env := map[string]string{}
	for _, pair := range os.Environ() {
		if name, value, _ := strings.Cut(pair, "="); inherited(canonical(name)) {
			env[canonical(name)] = value
		}
	}
	for name, value := range extra {
		env[canonical(name)] = value
	}
	path, err := find(homedir.Expand(command), dir, env["PATH"])
	if err != nil {
		return Command{}, err
	}
	// A launcher such as npx looks for its runtime, which usually sits beside it, on the PATH.
	if folders := filepath.SplitList(env["PATH"]); !slices.Contains(folders, filepath.Dir(path)) {
		env["PATH"] = strings.Join(slices.Insert(folders, 0, filepath.Dir(path)), string(filepath.ListSeparator))
	}
	resolved := Command{Path: path, Dir: dir}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		resolved.Env = append(resolved.Env, name+"="+env[name])
	}
	return resolved, nil
}

func canonical(name string) string {
	if runtime.GOOS == "windows" {
		return strings.ToUpper(name)
	}
	return name
}

func inherited(name string) bool {
	const everywhere = " PATH HOME USER LANG LC_ALL TERM SHELL TMPDIR "
	const onWindows = " ALLUSERSPROFILE APPDATA COMMONPROGRAMFILES COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA NUMBER_OF_PROCESSORS OS" +
		" PATHEXT PROCESSOR_ARCHITECTURE PROGRAMDATA PROGRAMFILES PROGRAMFILES(X86) PROGRAMW6432 SYSTEMDRIVE SYSTEMROOT TEMP TMP" +
		" USERDOMAIN USERNAME USERPROFILE WINDIR "
	among := func(names string) bool { return !strings.Contains(name, " ") && strings.Contains(names, " "+name+" ") }
	return strings.HasPrefix(name, "XDG_") || among(everywhere) || runtime.GOOS == "windows" && among(onWindows)
}

func find(command, dir, searchPath string) (string, error) {
	within := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(dir, path)
	}
	hint := ""
	if strings.Contains(command, " ") {
		hint = "; arguments belong in args, not in command"
	}
	if filepath.Base(command) != command {
		path, err := exec.LookPath(within(command))
		if _, statErr := os.Stat(within(command)); err != nil && statErr != nil {
			return "", fault.New(fault.Fatal, fault.CommandMissing, "command %q does not exist%s", within(command), hint)
		} else if err != nil {
			return "", fault.New(fault.Fatal, fault.CommandMissing, "command %q is not an executable file", within(command))
		}
		return path, nil
	}
	for _, folder := range filepath.SplitList(searchPath) {
		if folder == "" {
			continue
		}
		if path, err := exec.LookPath(within(filepath.Join(folder, command))); err == nil {
			return path, nil
		}
	}
	return "", fault.New(fault.Fatal, fault.CommandMissing, "command %q was not found on PATH (%s)%s", command, cmp.Or(searchPath, "empty"), hint)
}

// batchCommandLine runs a Windows batch file, such as npx.cmd, with each argument kept as text.
// Quotes hide every special character from cmd.exe except the ones that are refused here.
func batchCommandLine(args []string) (string, error) {
	quoted := make([]string, len(args))
	for i, arg := range args {
		if strings.ContainsAny(arg, "\"%\r\n") {
			return "", fault.New(fault.Fatal, fault.CommandMissing,
				`argument %d holds a quote, a %% or a line break, which cannot be passed to a batch file; run the program that it wraps instead`, i)
		}
		trailing := len(arg) - len(strings.TrimRight(arg, `\`))
		quoted[i] = `"` + arg + strings.Repeat(`\`, trailing) + `"`
	}
	return fmt.Sprintf(`cmd.exe /d /v:off /s /c "%s"`, strings.Join(quoted, " ")), nil
}
