package proc

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/homedir"
)

// Command is a program that was found, and all that it will be started with.
type Command struct {
	Path, Dir string
	Env       []string

	identifying []string // Env without the machine's settings
}

// Resolve finds command as the child would, on the child's own PATH. The child inherits only the
// variables that describe the user and the machine, and gets extra on top.
func Resolve(command, dir string, extra map[string]string) (Command, error) {
	dir, err := filepath.Abs(homedir.Expand(dir))
	if err != nil || !isFolder(dir) {
		return Command{}, fault.New(fault.Fatal, fault.CwdMissing,
			"the working directory %s does not exist, or is not a folder", dir)
	}
	env := identifying(extra)
	path, err := find(homedir.Expand(command), dir, env["PATH"])
	if err != nil {
		return Command{}, err
	}
	// A launcher such as npx looks on the PATH for its runtime, which usually sits beside it.
	env.addToPath(filepath.Dir(path))
	return Command{Path: path, Dir: dir, Env: env.withMachineSettings().pairs(), identifying: env.pairs()}, nil
}

// IdentityEnv returns the part of Env that tells one server from another. Stored tool lists are keyed
// by it, so it must stay the same from one release to the next.
func (c Command) IdentityEnv() []string {
	differsByTerminal := func(pair string) bool {
		return strings.HasPrefix(pair, "TERM=") || strings.HasPrefix(pair, "XDG_SESSION_")
	}
	return slices.DeleteFunc(slices.Clone(c.identifying), differsByTerminal)
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// find returns the path of an executable file. A relative path, in command or on the PATH, starts at dir.
func find(command, dir, searchPath string) (string, error) {
	hint := ""
	if strings.Contains(command, " ") {
		hint = "; arguments belong in args, not in command"
	}
	isBareName := filepath.Base(command) == command
	if !isBareName {
		return findAt(within(dir, command), hint)
	}
	for _, folder := range filepath.SplitList(searchPath) {
		if folder == "" {
			continue
		}
		if path, err := exec.LookPath(within(dir, filepath.Join(folder, command))); err == nil {
			return path, nil
		}
	}
	return "", missing("command %q was not found on PATH (%s)%s", command, describePath(searchPath), hint)
}

// describePath spells out a short PATH, such as a desktop app's, which is often the cause. A shell's would bury the
// error, and tell a model where all the user's programs are.
func describePath(searchPath string) string {
	const longestShown = 80
	if folders := len(filepath.SplitList(searchPath)); folders > 1 && len(searchPath) > longestShown {
		return fmt.Sprintf("%d folders", folders)
	}
	return cmp.Or(searchPath, "empty")
}

func findAt(file, hint string) (string, error) {
	if path, err := exec.LookPath(file); err == nil {
		return path, nil
	}
	if _, err := os.Stat(file); err != nil {
		return "", missing("command %q does not exist%s", file, hint)
	}
	return "", missing("command %q is not an executable file", file)
}

func within(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func missing(format string, args ...any) error {
	return fault.New(fault.Fatal, fault.CommandMissing, format, args...)
}
