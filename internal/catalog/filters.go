package catalog

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/glob"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

const maxFilterWarnings = 20

// Allowed reports whether the filters let a tool through.
func Allowed(filters config.Tools, name string) bool {
	included := filters.Include == nil || glob.Any(filters.Include, name)
	return included && !glob.Any(filters.Exclude, name)
}

// misspelt describes the patterns that match no tool.
func misspelt(server string, filters config.Tools, list *listing.Listing) (warnings []string) {
	tools := withUtilities(config.Tools{}, list)
	for _, setting := range []struct {
		key      string
		patterns []string
	}{
		{"include", filters.Include},
		{"exclude", filters.Exclude},
		{"retry_safe", filters.RetrySafe},
		{"timeouts", slices.Sorted(maps.Keys(filters.Timeouts))},
	} {
		for _, pattern := range setting.patterns {
			if len(warnings) == maxFilterWarnings {
				return warnings
			}
			if matchesAny(pattern, tools) {
				continue
			}
			warning := fmt.Sprintf("tools.%s: %q matches no tool", setting.key, pattern)
			if meant := probablyMeant(server, pattern, tools); meant != "" {
				warnings = append(warnings, fmt.Sprintf("%s; the server's own name is %q", warning, meant))
			} else if setting.key != "exclude" { // an exclusion that is like no tool may be a precaution
				warnings = append(warnings, warning)
			}
		}
	}
	return warnings
}

func matchesAny(pattern string, tools []*listing.Tool) bool {
	patterns := []string{pattern}
	return slices.ContainsFunc(tools, func(tool *listing.Tool) bool { return glob.Any(patterns, tool.Name) })
}

var punctuationToUnderscores = strings.NewReplacer("-", "_", ".", "_")

// probablyMeant returns the tool that a pattern would match but for case, punctuation and our
// prefix. People copy the names that a model sees, where a filter needs the server's own.
func probablyMeant(server, pattern string, tools []*listing.Tool) string {
	pattern = strings.TrimPrefix(pattern, prefixOf(server))
	loose := []string{strings.ToLower(punctuationToUnderscores.Replace(pattern))}
	for _, tool := range tools {
		if glob.Any(loose, strings.ToLower(legal(tool.Name))) {
			return tool.Name
		}
	}
	return ""
}
