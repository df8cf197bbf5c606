package e2e

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

const docURI = "doc://a"

func hearUpdates(heard chan<- mcpkeep.Notification) func(*mcpkeep.Options) {
	return func(o *mcpkeep.Options) {
		o.OnNotification = func(n mcpkeep.Notification) {
			if n.URI != "" {
				heard <- n
			}
		}
	}
}

func nextUpdate(t *testing.T, updates <-chan mcpkeep.Notification) mcpkeep.Notification {
	t.Helper()
	select {
	case n, open := <-updates:
		if !open {
			t.Fatal("the subscription has ended")
		}
		return n
	case <-time.After(patience):
		t.Fatal("no update came")
		return mcpkeep.Notification{}
	}
}

// expectUpdate has the server send one, and skips any word of a gap that comes before it.
func (s *shop) expectUpdate(updates <-chan mcpkeep.Notification) {
	s.t.Helper()
	s.awaitWatched(docURI, 1)
	s.Update(docURI, docURI+"/part")
	n := nextUpdate(s.t, updates)
	for n.Missed {
		n = nextUpdate(s.t, updates)
	}
	equal(s.t, "update", n.Server+" "+n.URI, "s "+docURI+"/part")
}

func (s *shop) expectGap(updates <-chan mcpkeep.Notification) {
	s.t.Helper()
	n := nextUpdate(s.t, updates)
	equal(s.t, "word of the gap", fmt.Sprint(n.Missed, " ", n.URI), "true "+docURI)
	s.expectUpdate(updates)
}

func (s *shop) subscribeMethod() string {
	if s.Modern {
		return "subscriptions/listen"
	}
	return "resources/subscribe"
}

func subscribeInSession(ctx context.Context, session *mcp.ClientSession) error {
	return session.Subscribe(ctx, &mcp.SubscribeParams{URI: docURI})
}

func unsubscribeInSession(ctx context.Context, session *mcp.ClientSession) error {
	return session.Unsubscribe(ctx, &mcp.UnsubscribeParams{URI: docURI})
}

func TestSubscriptionComesBackWithWordOfTheGap(t *testing.T) {
	inEveryShop(t, func(t *testing.T, s *shop) {
		heard := make(chan mcpkeep.Notification, 100)
		f := s.supervise(hearUpdates(heard))
		survives := func(updates <-chan mcpkeep.Notification, end func() error) {
			t.Helper()
			s.expectUpdate(updates)
			s.Cut()
			s.expectGap(updates)
			must(t, f.Reconnect("s"))
			s.expectGap(updates)
			must(t, end())
			s.awaitWatched(docURI, 0)
		}

		params := map[string]string{"uri": docURI}
		_, err := f.Request(t.Context(), "s", "resources/subscribe", params)
		must(t, err)
		survives(heard, func() error {
			_, err := f.Request(t.Context(), "s", "resources/unsubscribe", params)
			return err
		})

		must(t, f.Do(t.Context(), "s", subscribeInSession))
		survives(heard, func() error { return f.Do(t.Context(), "s", unsubscribeInSession) })

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		updates, err := f.Subscribe(ctx, "s", docURI)
		must(t, err)
		survives(updates, func() error {
			cancel()
			return nil
		})
	})
}

func TestSubscriptionOutlastsRecyclingAndAChangedEntry(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		s.entry.IdleTimeout, s.entry.MaxLifetime = time.Minute, time.Hour
		f := s.supervise()
		updates, err := f.Subscribe(t.Context(), "s", docURI)
		must(t, err)
		pass(59 * time.Minute)
		equal(t, "dials", f.status().Dials, 1)
		equal(t, "updates", len(updates), 0)
		pass(2 * time.Minute)
		s.expectGap(updates)
		s.entry.Timeout = time.Minute
		must(t, f.Add(t.Context(), "s", s.entry))
		s.expectGap(updates)
		must(t, f.Remove(t.Context(), "s"))
		_, open := <-updates
		equal(t, "open after Remove", open, false)
	})
}

func TestSubscriptionIsRestoredWhenTheServerIsAble(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		updates, err := f.Subscribe(t.Context(), "s", docURI)
		must(t, err)
		s.always(s.subscribeMethod(), mcptest.Refusal(jsonrpc.CodeInternalError, "still loading"))
		s.Cut()
		pass(10 * time.Second)
		equal(t, "a call meanwhile", f.text("echo", args{Text: "hi"}), "hi")
		equal(t, "missed", nextUpdate(t, updates).Missed, true)
		s.Override(s.subscribeMethod(), nil)
		s.expectGap(updates)
		_, err = f.Subscribe(t.Context(), "s", docURI)
		must(t, err) // the first refusal is past
	})
}

func TestRefusedSubscriptionIsAnErrorAndIsNotKept(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		s.always(s.subscribeMethod(), mcptest.Refusal(jsonrpc.CodeInvalidParams, "no such resource"))
		_, err := f.Subscribe(t.Context(), "s", docURI)
		fails(t, err, nil, "server_error")
		_, err = f.Subscribe(t.Context(), "s", "")
		fails(t, err, mcpkeep.ErrNotSent, "bad_arguments")
		_ = f.Do(t.Context(), "s", subscribeInSession) // a modern session reports nothing
		synctest.Wait()
		asked := s.count(s.subscribeMethod())
		s.Cut()
		pass(time.Hour)
		equal(t, "requests", s.count(s.subscribeMethod()), asked)
	})
}

func TestSubscribersShareAndHandOver(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		f := s.supervise()
		var updates <-chan mcpkeep.Notification
		endLast := func() {}
		for range 200 {
			ctx, cancel := context.WithCancel(t.Context())
			endLast()
			var err error
			updates, err = f.Subscribe(ctx, "s", docURI)
			must(t, err)
			endLast = cancel
		}
		must(t, f.Do(t.Context(), "s", subscribeInSession))
		synctest.Wait()
		must(t, f.Do(t.Context(), "s", unsubscribeInSession))
		synctest.Wait()
		s.Update(docURI, docURI+"/part")
		synctest.Wait()
		if len(updates) == 0 {
			t.Error("the last subscriber hears nothing")
		}
	})
}

func TestSubscriberThatFallsBehindIsTold(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		updates, err := s.supervise().Subscribe(t.Context(), "s", docURI)
		must(t, err)
		s.Update(docURI, docURI+"-sibling")
		for i := range 100 {
			s.Update(docURI, fmt.Sprint(docURI, "/", i))
		}
		synctest.Wait()
		for i := range 63 {
			equal(t, "update", nextUpdate(t, updates).URI, fmt.Sprint(docURI, "/", i))
		}
		s.expectGap(updates)
	})
}

func TestSubscriptionsAreLimitedAndAllComeBack(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		const limit = 256
		f := s.supervise()
		for i := range limit {
			_, err := f.Subscribe(t.Context(), "s", fmt.Sprint(docURI, i))
			must(t, err)
		}
		_, err := f.Subscribe(t.Context(), "s", docURI)
		fails(t, err, mcpkeep.ErrNotSent, "too_large")
		s.Cut()
		for i := range limit {
			s.awaitWatched(fmt.Sprint(docURI, i), 1)
		}
	})
}

func TestSubscriptionMadeInSetUpIsMadeOnce(t *testing.T) {
	inMemoryShop(t, func(t *testing.T, s *shop) {
		heard := make(chan mcpkeep.Notification, 100)
		s.supervise(hearUpdates(heard), func(o *mcpkeep.Options) {
			o.SetUp = func(ctx context.Context, _ string, session *mcp.ClientSession) error {
				return subscribeInSession(ctx, session)
			}
		})
		s.expectUpdate(heard)
		s.Cut()
		s.expectGap(heard)
		equal(t, "requests", s.count(s.subscribeMethod()), 2)
	})
}

func TestPooledSupervisorsKeepTheirOwnSubscriptions(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		s, pool := webShop(t, modern), &mcpkeep.Pool{}
		pooled := func(o *mcpkeep.Options) { o.Pool = pool }
		first, second := s.supervise(pooled), s.supervise(pooled)
		_, err := first.Subscribe(t.Context(), "s", docURI)
		must(t, err)
		updates, err := second.Subscribe(t.Context(), "s", docURI)
		must(t, err)
		must(t, first.Apply(t.Context(), &config.Config{}))
		s.expectUpdate(updates)
		equal(t, "requests", s.count(s.subscribeMethod()), 1)
	})
}
