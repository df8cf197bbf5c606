package config

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/lazy"
)

var cursor = &client{
	name:  Cursor,
	files: []string{".cursor/*"},
	ruleFiles: func(d *document) []ruleFile {
		if d.guessed { // others have copied its keys
			return nil
		}
		return ruleFilesAt(filepath.Join(d.userFolder("CURSOR_CONFIG_DIR", ".cursor"), "cli-config.json"),
			filepath.Join(d.projectInUse(".cursor"), ".cursor", "cli.json"))
	},
	finish: applyCursorRules,
}

var cursorRule = lazy.Regexp(`^Mcp\(([^:,]+)(?:[:,](.+))?\)$`)

func applyCursorRules(e *entry) {
	for _, rule := range flatten(e.settings.all("permissions", "deny")) {
		parts := cursorRule().FindStringSubmatch(rule.text)
		if parts != nil && matchesStars(strings.TrimSpace(parts[1]), e.name) {
			e.server.Tools.Exclude = append(e.server.Tools.Exclude, onlyStars(cmp.Or(strings.TrimSpace(parts[2]), "*")))
		}
	}
}
