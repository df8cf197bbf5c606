package config

import (
	"maps"
	"slices"
	"strings"
)

// suggestion returns the end of the warning about an unknown key.
func suggestion(name string, keys []key, c *client) string {
	known := slices.Sorted(maps.Keys(c.keys))
	for _, k := range keys {
		section, _, _ := strings.Cut(k.name, ".")
		known = append(known, k.name, section)
	}
	// A slip in one of these leaves a restriction or a setting of another client unread.
	known = append(known, "disabled", "includeTools", "excludeTools", "disabledTools", "envFile",
		"serverUrl", "httpUrl", "type", "enabled_tools", "disabled_tools")
	near := nearest(name, known)
	if near == "" {
		near = misplaced(name, keys)
	}
	if near == "" {
		return ""
	}
	return `; did you mean "` + near + `"?`
}

// misplaced finds a key that was given in the wrong section, or without its unit.
func misplaced(name string, keys []key) string {
	last := name[strings.LastIndexByte(name, '.')+1:]
	for _, k := range keys {
		if k.name == last || k.name == last+"_seconds" || strings.HasSuffix(k.name, "."+last) {
			return k.name
		}
	}
	return ""
}

// nearest returns the known name that is a small slip away from name, if there is one.
func nearest(name string, known []string) (best string) {
	const longest = 64
	if len(name) > longest {
		return ""
	}
	limit := min(len(name[strings.LastIndexByte(name, '.')+1:])/4+1, 3)
	for _, candidate := range known {
		if d := editDistance(strings.ToLower(name), strings.ToLower(candidate)); d <= limit {
			best, limit = candidate, d-1
		}
	}
	return best
}

// editDistance counts insertions, deletions, changes and swaps of neighbours.
func editDistance(a, b string) int {
	older, above, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, above, row = above, row, older
		row[0] = i + 1
		for j := range len(b) {
			change := above[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, row[j]+1, above[j+1]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
