package e2e

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestAnEditOfPolicyKeepsTheChild(t *testing.T) {
	for _, pool := range []*mcpkeep.Pool{nil, {}} {
		entry, server := child(t, script{})
		entry.Retry = quickRetry()
		f := start(t, entry, func(o *mcpkeep.Options) { o.Pool = pool }).proven()
		edit := func(change func(*config.Server)) {
			edited := entry
			change(&edited)
			must(t, f.Apply(t.Context(), &config.Config{Servers: servers{"s": edited}}))
		}

		edit(func(s *config.Server) { s.Tools.Exclude = []string{"write"} })
		equal(t, "write is offered", slices.Contains(f.remoteNames(), "write"), false)
		fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "unknown_tool")

		edit(func(s *config.Server) { s.Tools.Include = []string{"write"} })
		equal(t, "only write is offered", slices.Equal(f.remoteNames(), []string{"write"}), true)
		f.text("write", nil)

		edit(func(s *config.Server) { s.Untrusted = true })
		fails(t, f.try("write", nil), mcpkeep.ErrNotSent, "not_approved")
		fails(t, f.try("read", nil), mcpkeep.ErrNotSent, "not_approved")

		edit(func(s *config.Server) { s.AlwaysAsk = true })
		fails(t, f.try("read", nil), mcpkeep.ErrNotSent, "not_approved")

		edit(func(*config.Server) {})
		f.text("write", nil)
		equal(t, "tools", len(f.Tools()), 3)
		equal(t, "spawns", server.Count("spawn"), 1)
	}
}

func TestAnEditOfPolicyReachesACallThatHasYetToBeSent(t *testing.T) {
	excluding := config.Server{Transport: config.Custom, MaxConcurrentCalls: 1}
	excluding.Tools.Exclude = []string{"write"}
	for name, entry := range map[string]config.Server{
		"in the queue": {MaxConcurrentCalls: 1}, "awaiting approval": {MaxConcurrentCalls: 1, Untrusted: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := mcptest.New(script{})
				f := inMemory(t, server, entry, func(o *mcpkeep.Options) {
					o.Approve = func(context.Context, mcpkeep.Approval) error {
						time.Sleep(20 * time.Second)
						return nil
					}
				}).ready()
				var first sync.WaitGroup
				first.Go(func() { equal(t, "the call in flight", f.try("read", args{Sleep: 10 * time.Second}), nil) })
				synctest.Wait()
				first.Go(func() {
					time.Sleep(time.Second)
					equal(t, "the edit's error", f.Add(t.Context(), "s", excluding), nil)
				})
				err := f.try("write", args{ID: "1"})
				first.Wait()
				fails(t, err, mcpkeep.ErrNotSent, "unknown_tool")
				equal(t, "runs", server.Count("write 1"), 0)
			})
		})
	}
}
