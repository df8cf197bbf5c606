//go:build !linux && !windows

package writers

// Of has no way to ask this system.
func Of(string) State { return Unknown }
