package catalog

import (
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
)

// Shorten cuts a name that is longer than longest, and ends it with a hash of the whole, which is the same in every run.
func Shorten(name string, longest int) string {
	if len(name) <= longest {
		return name
	}
	return name[:longest-hashLength-1] + "_" + statefile.Digest(name)[:hashLength]
}

// LooksShortened reports whether a name ends as those of Shorten do.
func LooksShortened(name string) bool { return hashSuffix.MatchString(name) }

// CouldSupplyShortened reports whether name could be one of server's, cut within the server's own name.
func CouldSupplyShortened(server, name string) bool {
	return LooksShortened(name) && strings.HasPrefix(prefixOf(server), name[:len(name)-hashLength-1])
}
