package filewatch

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/glob"
)

const (
	maxPatterns     = 64 // and as many spellings of each, once its braces are multiplied out
	maxPatternBytes = 4096
)

// Validate says what is wrong with the patterns as text. It reads no file.
func Validate(patterns []string) error {
	if len(patterns) > maxPatterns {
		return fmt.Errorf("has %d patterns, and the limit is %d", len(patterns), maxPatterns)
	}
	for _, pattern := range patterns {
		if len(pattern) > maxPatternBytes {
			return fmt.Errorf("a pattern is longer than %d bytes", maxPatternBytes)
		}
		if _, err := spellings(pattern); err != nil {
			return fmt.Errorf("%q %w", pattern, err)
		}
	}
	return nil
}

// spellings returns the patterns without braces that one pattern stands for.
func spellings(pattern string) ([]string, error) {
	switch {
	case pattern == "" || strings.ContainsRune(pattern, 0):
		return nil, errors.New("is not a path")
	case strings.HasPrefix(pattern, "!"):
		return nil, errors.New("begins with !, but a pattern cannot exclude files; name only those to watch")
	}
	all := []string{pattern}
	for i := 0; i < len(all); {
		before, after, hasEnd := strings.Cut(all[i], "}")
		start := strings.LastIndexByte(before, '{')
		if !hasEnd && start < 0 {
			i++
			continue
		}
		if !hasEnd || start < 0 {
			return nil, errors.New("has a brace with no partner")
		}
		var choices []string
		for choice := range strings.SplitSeq(before[start+1:], ",") {
			choices = append(choices, before[:start]+choice+after)
		}
		if all = slices.Replace(all, i, i+1, choices...); len(all) > maxPatterns {
			return nil, fmt.Errorf("stands for more than %d patterns", maxPatterns)
		}
	}
	for _, spelling := range all {
		if _, parts := split("", spelling); slices.ContainsFunc(parts, func(part string) bool { return !glob.Valid(part) }) {
			return nil, errors.New("is not a valid pattern")
		}
	}
	return all, nil
}

// split returns the folder that a pattern starts from, and its parts from there.
func split(dir, pattern string) (start string, parts []string) {
	pattern = filepath.Clean(pattern)
	start = filepath.Clean(dir)
	if volume := filepath.VolumeName(pattern); filepath.IsAbs(pattern) {
		start, pattern = volume+string(filepath.Separator), pattern[len(volume)+1:]
	}
	return start, strings.Split(pattern, string(filepath.Separator))
}

func hasWildcard(part string) bool { return strings.ContainsAny(part, "*?[") }

// matches passes over hidden names, as a shell does, and over what editors and package managers keep beside the code.
func matches(part, name string) bool {
	isHidden := strings.HasPrefix(name, ".") && !strings.HasPrefix(part, ".")
	isByproduct := name == "node_modules" || name == "__pycache__" || strings.HasSuffix(name, "~") ||
		strings.HasPrefix(name, "#") && strings.HasSuffix(name, "#")
	return !isHidden && !isByproduct && glob.Any([]string{part}, name)
}
