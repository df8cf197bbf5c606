package check

import "testing"

// LimitConfigurations lowers the limit for one test.
func LimitConfigurations(t *testing.T, limit int) {
	before := maxConfigurations
	maxConfigurations = limit
	t.Cleanup(func() { maxConfigurations = before })
}

// LimitBytes does the same for memory.
func LimitBytes(t *testing.T, limit int) {
	before := maxGraphBytes
	maxGraphBytes = limit
	t.Cleanup(func() { maxGraphBytes = before })
}
