// Package version says which release of mcpkeep a program was built with.
package version

import "runtime/debug"

const module = "github.com/mcpkeep/mcpkeep"

// Get returns the module's version, or "devel" in a build that does not record one.
func Get() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" && m.Version != "(devel)" {
				return m.Version
			}
		}
	}
	return "devel"
}
