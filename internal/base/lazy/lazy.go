// Package lazy compiles a regular expression when it is first used. A person may run one mcpkeep for each of many
// servers, and each process would otherwise hold every pattern, though most are for one client or one error.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp is [regexp.MustCompile], put off until its result is first called. That is safe for concurrent use.
func Regexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
