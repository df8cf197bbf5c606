// Package glob matches tool names against patterns with *, ? and [a-z].
package glob

import (
	"path"
	"slices"
	"strings"
)

// A slash is an ordinary character in a tool's name, so it is hidden from path.Match.
func prepare(text string) string {
	return strings.ReplaceAll(text, "/", "\x00")
}

func match(pattern, name string) (bool, error) {
	return path.Match(strings.ReplaceAll(prepare(pattern), "[!", "[^"), prepare(name))
}

// Valid reports whether pattern is well formed.
func Valid(pattern string) bool {
	_, err := match(pattern, "")
	return err == nil
}

// Any reports whether name equals or matches one of the patterns.
func Any(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := match(pattern, name)
		return matched || pattern == name
	})
}
