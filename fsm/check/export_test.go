package check

import "testing"

// LimitConfigurations lowers the limit for one test.
func LimitConfigurations(t *testing.T, limit int) {
	before := maxConfigurations
	maxConfigurations = limit
	t.Cleanup(func() { maxConfigurations = before })
}
