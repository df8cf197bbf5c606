package proc

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

func TestTreesThatStopTogetherShareACensusButGetNoStaleOne(t *testing.T) {
	const askers, asksEach = 100, 20
	// A census tells its age by the one process that it lists.
	var clock atomic.Int64
	taker := censusTaker{look: func() *census {
		began := int(clock.Add(1))
		for range askers {
			runtime.Gosched() // so that the others ask meanwhile
		}
		return &census{byGroup: map[int][]int{0: {began}}}
	}}
	var all sync.WaitGroup
	for range askers {
		all.Go(func() {
			for range asksEach {
				asked := int(clock.Add(1))
				if began := taker.take().byGroup[0][0]; began < asked {
					t.Errorf("asked at %d, and got a census that began at %d", asked, began)
				}
			}
		})
	}
	all.Wait()
	if looks := taker.begun.Load(); looks >= askers*asksEach {
		t.Errorf("%d looks, so none was shared", looks)
	}
}
