package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/oauth"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

// BenchmarkMemoryOfUsers has each known user log in and make a call, and then only the active ones go on calling.
// It reports the heap and the stacks that closing the supervisor then frees. That leaves out the token store, which
// is a service's database, and takes in the mock server's end of the connections. Run it with -benchtime 1x.
func BenchmarkMemoryOfUsers(b *testing.B) {
	for _, users := range []struct{ known, active int }{{1000, 100}, {10_000, 100}, {1000, 400}} {
		b.Run(fmt.Sprintf("known=%d/active=%d", users.known, users.active), func(b *testing.B) {
			server, tokens := httptest.NewServer(mcptest.NewAuthority(script{})), &oauth.MemoryStore{}
			defer server.Close()
			for b.Loop() {
				open := memoryWithUsers(b, server.URL+"/mcp", tokens, users.known, users.active)
				closed := settledMemory()
				b.ReportMetric((open.heap-closed.heap)/1e6, "heap-MB")
				b.ReportMetric((open.stacks-closed.stacks)/1e6, "stack-MB")
				b.ReportMetric(float64(open.goroutines-closed.goroutines), "goroutines")
			}
			runtime.KeepAlive(tokens)
		})
	}
}

type memory struct {
	heap, stacks float64
	goroutines   int
}

func settledMemory() memory {
	var stats runtime.MemStats
	for range 3 { // pools and finalizers take more than one collection
		time.Sleep(100 * time.Millisecond)
		runtime.GC()
	}
	runtime.ReadMemStats(&stats)
	return memory{float64(stats.HeapAlloc), float64(stats.StackInuse), runtime.NumGoroutine()}
}

func memoryWithUsers(b *testing.B, url string, tokens mcpkeep.TokenStore, known, active int) memory {
	entry := config.Server{URL: url, OAuth: &config.OAuth{}, Instance: config.PerUser, MaxInstances: known, IdleTimeout: 5 * time.Second}
	sup, err := mcpkeep.New(&config.Config{Servers: servers{"s": entry}}, &mcpkeep.Options{Tokens: tokens})
	if err != nil {
		b.Fatal(err)
	}
	defer func() { _ = sup.Close(context.Background()) }()
	eachOf := func(users int, work func(user string) error) {
		var next atomic.Int64
		errs := make([]error, 8)
		concurrently(len(errs), func(lane int) {
			for i := next.Add(1); i <= int64(users) && errs[lane] == nil; i = next.Add(1) {
				errs[lane] = work(fmt.Sprint("user", i))
			}
		})
		if err := errors.Join(errs...); err != nil {
			b.Fatal(err)
		}
	}
	call := func(user string) error {
		_, err := sup.Call(b.Context(), "mcp__s__echo", nil, mcpkeep.WithConversation(chatOf(user)))
		return err
	}
	eachOf(known, func(user string) error {
		if err := logInByRedirect(b.Context(), sup, user); err != nil {
			return err
		}
		return call(user)
	})
	for eachOf(active, call); len(sup.Status()) > 1+active; eachOf(active, call) {
		time.Sleep(time.Second)
	}
	used := settledMemory()
	if left := len(sup.Status()) - 1; left != active {
		b.Fatalf("%d users were active by the end of the measurement, and not %d", left, active)
	}
	return used
}

func logInByRedirect(ctx context.Context, sup *mcpkeep.Supervisor, user string) error {
	authURL, err := sup.BeginLogin(ctx, "s", user, hostsCallback)
	if err != nil {
		return err
	}
	resp, err := get(ctx, authURL, false)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	back, err := resp.Location()
	if err != nil {
		return err
	}
	_, err = sup.FinishLogin(ctx, user, back.Query())
	return err
}
