package proc

import (
	"slices"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

func TestALongPathIsOnlyCounted(t *testing.T) {
	path := searchPath(slices.Repeat([]string{"/home/ann/tools/bin"}, 30)...)
	_, err := Resolve("no-such-server", "", map[string]string{"PATH": path})
	if err == nil {
		t.Fatal("it was found")
	}
	assert.Contains(t, err.Error(), "not found on PATH (30 folders)")
}
