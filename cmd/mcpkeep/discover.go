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

func clientPlaces() []place {
	places := []place{{".", []string{
		".codex/config.toml", "opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc",
		".gemini/settings.json", ".zed/settings.json", ".amp/settings.json", ".amp/settings.jsonc",
		".continue/mcpServers/*", ".vscode/settings.json",
	}}}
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
			"amp/settings.json", "amp/settings.jsonc",
		}},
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

// clientFiles returns each regular file once, however many paths lead to it.
func clientFiles() (paths []string) {
	var seen []os.FileInfo
	for _, p := range clientPlaces() {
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
			found = append(found, fmt.Sprintf("  # %s\n  mcpkeep tools -c %s", summary, shell.Word(path)))
		}
	}
	if len(found) > maxFilesListed {
		found = append(found[:maxFilesListed], fmt.Sprintf("  # and %d more", len(found)-maxFilesListed))
	}
	if len(found) > 0 {
		lines = append(lines, "Other clients' files are here, and -c works with every command:")
	}
	return errors.New(strings.Join(append(lines, found...), "\n\n"))
}

// summarise says what is in a file, or nothing if it is one of a client that has no servers.
func summarise(path string) string {
	cfg, err := config.Load(path)
	problem, _ := errors.AsType[config.Problem](err)
	if strings.HasPrefix(problem.Message, "no servers found:") {
		return ""
	}
	if err != nil {
		return "cannot be read as it is; the command says why"
	}
	if len(cfg.Servers) == 0 {
		return ""
	}
	const longest = 80
	return fmt.Sprintf("%s: %s", cfg.Dialect, redact.Clip(cell(strings.Join(serverNames(cfg), ", ")), longest))
}
