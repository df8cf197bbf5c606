package fit

import (
	"strings"
	"testing"
)

func TestAnOverlongPatternIsRefusedUnread(t *testing.T) {
	pattern := strings.Repeat("(?=)", 10_000)
	allocations := testing.AllocsPerRun(1, func() {
		if isPortable(pattern) {
			t.Error("the pattern was accepted")
		}
	})
	if allocations > 0 {
		t.Errorf("it cost %v allocations", allocations)
	}
}
