package catalog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/glob"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
)

// Allowed reports whether the filters let a tool through.
func Allowed(filters config.Tools, name string) bool {
	return (filters.Include == nil || glob.Any(filters.Include, name)) && !glob.Any(filters.Exclude, name)
}

func offered(filters config.Tools, list *listing.Listing) (tools []*listing.Tool) {
	for i := range list.Tools {
		tools = append(tools, &list.Tools[i])
	}
	for _, u := range utilities {
		if UtilityFor(filters, list, u.Name) != nil {
			tools = append(tools, &u.Tool)
		}
	}
	return slices.DeleteFunc(tools, func(t *listing.Tool) bool { return t.AppOnly || !Allowed(filters, t.Name) })
}

// misspelt describes the patterns that match no tool. People copy the names that a model sees, where
// a filter needs the server's own. An exclusion that is like no tool may be a precaution, and passes.
func misspelt(server string, filters config.Tools, list *listing.Listing) (warnings []string) {
	const most = 20
	for i, patterns := range [][]string{filters.Include, filters.Exclude, filters.RetrySafe} {
		if len(patterns) == 0 {
			continue
		}
		key, tools := []string{"include", "exclude", "retry_safe"}[i], offered(config.Tools{}, list)
		for _, pattern := range patterns {
			if len(warnings) == most || slices.ContainsFunc(tools, func(t *listing.Tool) bool { return glob.Any([]string{pattern}, t.Name) }) {
				continue
			}
			loose := []string{strings.ToLower(strings.NewReplacer("-", "_", ".", "_").Replace(strings.TrimPrefix(pattern, prefixOf(server))))}
			warning := fmt.Sprintf("tools.%s: %q matches no tool", key, pattern)
			if near := slices.IndexFunc(tools, func(t *listing.Tool) bool { return glob.Any(loose, strings.ToLower(legal(t.Name))) }); near >= 0 {
				warnings = append(warnings, fmt.Sprintf("%s; the server's own name is %q", warning, tools[near].Name))
			} else if key != "exclude" {
				warnings = append(warnings, warning)
			}
		}
	}
	return warnings
}
