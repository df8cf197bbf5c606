// Package homedir expands a leading ~ in a path.
package homedir

import (
	"os"
	"strings"
)

// Expand replaces a leading ~ with the user's home. Any other path is returned as it is.
func Expand(path string) string {
	rest, tilde := strings.CutPrefix(path, "~")
	if !tilde || (rest != "" && !os.IsPathSeparator(rest[0])) {
		return path
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return path
	}
	return home + rest
}
