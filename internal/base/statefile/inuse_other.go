//go:build !windows

package statefile

func isInUse(error) bool { return false }
