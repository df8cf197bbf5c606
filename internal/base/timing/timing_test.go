package timing_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/guard"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// Each of these waits is over before it begins, and reports whether it ended as it should.
// One that set a timer all the same would crash the race detector here.
func TestWaitsThatAreOverRunSideBySideUnderSynctest(t *testing.T) {
	const goroutines, rounds = 4, 5000
	for name, wait := range map[string]func(ended context.Context) bool{
		"Await what is done":     func(ended context.Context) bool { return timing.Await(ended.Done(), 0) },
		"Await what is not done": func(context.Context) bool { return !timing.Await(nil, -time.Second) },
		"Sleep":                  func(context.Context) bool { return timing.Sleep(context.Background(), 0) },
		"Sleep when cancelled":   func(ended context.Context) bool { return !timing.Sleep(ended, 0) },
		"AfterFunc": func(context.Context) bool {
			start, ran := time.Now(), make(chan struct{})
			stop := timing.AfterFunc(0, func() { close(ran) })
			<-ran
			return !stop() && time.Since(start) == 0
		},
		"WithTimeout": func(context.Context) bool {
			ctx, cancel := timing.WithTimeout(context.Background(), 0)
			defer cancel()
			return timing.Await(ctx.Done(), time.Microsecond)
		},
		"a host's function with no grace": func(ended context.Context) bool {
			release := make(chan struct{})
			defer close(release)
			_, err := guard.Await(ended, 0, func() (struct{}, error) { return <-release, nil })
			return err != nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ended, end := context.WithCancel(t.Context())
				end()
				var wrong atomic.Int64
				var all sync.WaitGroup
				for range goroutines {
					all.Go(func() {
						for range rounds {
							if !wait(ended) {
								wrong.Add(1)
							}
						}
					})
				}
				all.Wait()
				if wrong.Load() > 0 {
					t.Errorf("%d of %d waits ended wrongly", wrong.Load(), goroutines*rounds)
				}
			})
		})
	}
}

func TestAfterFuncWaitsAndCanBeStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, ran := time.Now(), make(chan struct{})
		stop := timing.AfterFunc(time.Second, func() { t.Error("a stopped function ran") })
		timing.AfterFunc(time.Minute, func() { close(ran) })
		if !stop() {
			t.Error("stop came too late")
		}
		<-ran
		if waited := time.Since(start); waited != time.Minute {
			t.Errorf("ran after %s", waited)
		}
	})
}
