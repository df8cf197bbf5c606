package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const programName = "mcpkeep"

// launcherFor chooses how a file names mcpkeep. A desktop app has a short PATH, and so needs the full path.
// A project's file is shared with people who have mcpkeep somewhere else, and so needs the bare name.
func launcherFor(path string) (name, note string) {
	onPath, notOnPath := exec.LookPath(programName)
	if isProjectFile(path) {
		note = "this is a project's file, so it names mcpkeep without a path. Whoever uses the file needs mcpkeep on " +
			"their client's PATH; --command names it another way"
		if notOnPath != nil {
			note += ".\nmcpkeep is not on your own PATH, so these servers will not start until it is"
		}
		return programName, note
	}
	self, err := os.Executable()
	switch {
	case err != nil:
		return programName, "mcpkeep cannot find its own path; if the client cannot find it either, use --command"
	case notOnPath == nil && sameFile(onPath, self):
		return onPath, "" // a package manager's link outlasts the version that it points to
	case strings.Contains(self, "go-build"):
		return self, "this mcpkeep is a temporary build; install it, then unwrap and wrap again"
	}
	return self, ""
}

// isProjectFile reports whether a file may be shared through a project: it is not one of the user's own, and
// either has the name of a project's file or lies in a Git checkout.
func isProjectFile(path string) bool {
	if slices.ContainsFunc(filesIn(userPlaces()), func(own string) bool { return sameFile(own, path) }) {
		return false
	}
	absolute, _ := filepath.Abs(path)
	name := filepath.Base(absolute)
	if slices.Contains([]string{"claude_desktop_config.json", "cline_mcp_settings.json", "mcp_config.json", ".claude.json"}, name) {
		return false
	}
	for _, pattern := range projectFiles {
		parts := strings.Split(filepath.ToSlash(absolute), "/")
		tail := strings.Join(parts[max(0, len(parts)-1-strings.Count(pattern, "/")):], "/")
		if matched, _ := filepath.Match(pattern, tail); matched {
			return true
		}
	}
	home, _ := os.UserHomeDir() // a checkout of dotfiles is the user's own
	for folder := filepath.Dir(absolute); folder != filepath.Dir(folder) && folder != home; folder = filepath.Dir(folder) {
		if _, err := os.Stat(filepath.Join(folder, ".git")); err == nil {
			return true
		}
	}
	return false
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	second, otherErr := os.Stat(b)
	return err == nil && otherErr == nil && os.SameFile(first, second)
}
