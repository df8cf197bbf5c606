package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/shell"
)

// usualFiles are used without being asked for. Any other client's file is only pointed out.
var usualFiles = []string{"mcpkeep.yaml", ".mcp.json", ".vscode/mcp.json", ".cursor/mcp.json"}

const maxFilesListed = 50

// A place is a folder, and the patterns of the clients' files in it.
type place struct {
	folder   string
	patterns []string
}

// projectFiles are the patterns of the clients' files in a project.
var projectFiles = []string{
	".mcp.json", ".vscode/mcp.json", ".cursor/mcp.json",
	".codex/config.toml", "opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc",
	".gemini/settings.json", ".zed/settings.json", ".amp/settings.json", ".amp/settings.jsonc",
	".continue/mcpServers/*", ".vscode/settings.json", ".crush.json", "crush.json",
}

// userPlaces has the files that serve all of a user's projects.
func userPlaces() (places []place) {
	home, err := os.UserHomeDir()
	if err != nil {
		return places
	}
	claudeHome := os.Getenv("CLAUDE_CONFIG_DIR")
	places = append(places,
		place{cmp.Or(claudeHome, home), []string{".claude.json"}},
		place{cmp.Or(os.Getenv("CODEX_HOME"), filepath.Join(home, ".codex")), []string{"config.toml"}},
		place{home, []string{
			".cursor/mcp.json", ".gemini/settings.json", ".codeium/windsurf/mcp_config.json",
			".continue/config.yaml", ".continue/mcpServers/*",
		}},
		place{cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), []string{
			"opencode/opencode.json", "opencode/opencode.jsonc", "zed/settings.json", "goose/config.yaml",
			"amp/settings.json", "amp/settings.jsonc", "crush/crush.json",
		}},
		place{cmp.Or(os.Getenv("HERMES_HOME"), filepath.Join(home, ".hermes")), []string{"config.yaml"}},
	)
	if settings, err := os.UserConfigDir(); err == nil {
		places = append(places, place{settings, []string{
			"Claude/claude_desktop_config.json", "Code/User/mcp.json", "Code/User/settings.json", "Zed/settings.json",
			"Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
			"Block/goose/config/config.yaml",
		}})
	}
	plugins := filepath.Join(cmp.Or(claudeHome, filepath.Join(home, ".claude")), "plugins", "cache")
	return append(places, place{plugins, []string{"*/*/*/.mcp.json"}})
}

func clientFiles() []string { return filesIn(append([]place{{".", projectFiles}}, userPlaces()...)) }

// filesIn returns each regular file once, however many paths lead to it.
func filesIn(places []place) (paths []string) {
	var seen []os.FileInfo
	for _, p := range places {
		for _, pattern := range p.patterns {
			matches, _ := fs.Glob(os.DirFS(p.folder), pattern) // the patterns are well formed
			for _, match := range matches {
				path := filepath.Join(p.folder, match)
				info, err := os.Stat(path)
				if err != nil || !info.Mode().IsRegular() {
					continue
				}
				if !slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
					seen, paths = append(seen, info), append(paths, path)
				}
			}
		}
	}
	return paths
}

// noConfig is the error for a user who named no file. It reads the clients' files, and starts nothing.
func noConfig() error {
	lines := []string{"no config: give one with -c, or make one of " + strings.Join(usualFiles, ", ")}
	var found []string
	for _, path := range clientFiles() {
		if summary := summarise(path); summary != "" {
			found = append(found, hint(summary, "tools -c", path))
		}
	}
	if len(found) > 0 {
		lines = append(lines, "Other clients' files are here, and -c works with every command:", listOfHints(found))
	}
	return errors.New(strings.Join(lines, "\n\n"))
}

// hint is a command to paste, under a comment on its file.
func hint(summary, command, path string) string {
	const longest = 90
	return fmt.Sprintf("  # %s\n  mcpkeep %s %s", redact.Clip(cell(summary), longest), command, redact.Printable(shell.Word(path)))
}

func listOfHints(hints []string) string {
	if len(hints) > maxFilesListed {
		hints = append(hints[:maxFilesListed], fmt.Sprintf("  # and %d more", len(hints)-maxFilesListed))
	}
	return strings.Join(hints, "\n\n")
}

const unreadable = "cannot be read as it is; the command says why"

// summarise says what is in a file, or nothing if it is one of a client that has no servers.
func summarise(path string) string {
	cfg, err := config.Load(path)
	if holdsNoServers(err) {
		return ""
	}
	if err != nil {
		return unreadable
	}
	if len(cfg.Servers) == 0 {
		return ""
	}
	return fmt.Sprintf("%s: %s", cfg.Dialect, strings.Join(serverNames(cfg), ", "))
}

func holdsNoServers(err error) bool {
	problem, _ := errors.AsType[config.Problem](err)
	return strings.HasPrefix(problem.Message, "no servers found:")
}
