package pump_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/mcpkeep/mcpkeep/internal/base/pump"
)

func TestASizedPumpDropsTheOldestPastItsBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got string
		release := make(chan struct{})
		p := pump.NewSized(100, 10, func(size int) int { return size }, func(size, missed int) {
			<-release
			got += fmt.Sprint(size, "-", missed, " ")
		})
		for _, size := range []int{1, 6, 3, 5, 2} {
			p.Push(size)
			synctest.Wait()
		}
		close(release)
		p.Flush(nil)
		if want := "1-0 3-1 5-0 2-0 "; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
