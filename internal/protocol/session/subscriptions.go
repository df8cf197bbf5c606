package session

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/transport"
)

// MethodUpdated is the notification that a subscription to a resource brings.
const MethodUpdated = "notifications/resources/updated"

// A subscription is one thing that the server has been asked to tell of. A goroutine of the session's
// asks again until the server agrees, and in the modern era whenever its stream ends.
type subscription struct {
	cancel context.CancelFunc
	// tried is closed when the first attempt has been accepted or has failed. first then says which.
	tried  chan struct{}
	first  client.Reply
	report func(client.Reply)
	// unwatched is set once nobody waits for the first attempt, so that a gap may have gone unseen.
	unwatched atomic.Bool
	// accepted is set while the latest attempt has been accepted, and everAccepted once any has.
	accepted, everAccepted atomic.Bool
}

// An attempt asks once, and calls accepted if the server agrees. It reports whether to ask again.
type attempt func(ctx context.Context, accepted func()) (reply client.Reply, again bool)

// keep starts a subscription. missed is called whenever it is accepted after a gap. The caller holds mu.
func (s *Session) keep(ask attempt, missed func()) *subscription {
	sub := &subscription{tried: make(chan struct{})}
	var once sync.Once
	sub.report = func(reply client.Reply) {
		once.Do(func() {
			sub.first = reply
			close(sub.tried)
		})
	}
	accepted := func() {
		sub.accepted.Store(true)
		sub.everAccepted.Store(true)
		if sub.unwatched.Swap(true) {
			missed()
		}
		sub.report(client.Reply{Result: json.RawMessage("{}"), Delivery: transport.MayHaveRun})
	}
	var ctx context.Context
	ctx, sub.cancel = context.WithCancel(s.life)
	if ctx.Err() != nil {
		sub.report(client.Reply{Failure: transport.ErrClosed()})
		return sub
	}
	s.background.Go(func() { s.repeat(ctx, sub, ask, accepted) })
	return sub
}

func (s *Session) repeat(ctx context.Context, sub *subscription, ask attempt, accepted func()) {
	waits := s.cfg.Waits
	var pause time.Duration
	for {
		askedAt := time.Now()
		reply, again := ask(ctx, accepted)
		sub.report(reply)
		sub.unwatched.Store(true)
		if sub.accepted.Swap(false) && time.Since(askedAt) > waits.StreamRetry {
			pause = 0 // it was a healthy stream
		}
		if f := reply.Failure; f != nil && ctx.Err() == nil {
			pause = max(pause, f.RetryAfter)
			if f.Class != fault.Request && again {
				reporter{s}.Doubt()
			}
		}
		if !again || !timing.Sleep(ctx, pause) {
			return
		}
		pause = min(max(2*pause, waits.StreamRetry), waits.StreamRetryMax)
	}
}

// await returns the outcome of the first attempt, unless a later one has succeeded.
func (sub *subscription) await(ctx context.Context) client.Reply {
	if sub.everAccepted.Load() {
		return client.Reply{Result: json.RawMessage("{}")}
	}
	select {
	case <-sub.tried:
		return sub.first
	case <-ctx.Done():
		sub.unwatched.Store(true)
		return client.Reply{
			Delivery: transport.MayHaveRun,
			Failure:  fault.New(fault.Request, fault.Timeout, "no answer: %w", context.Cause(ctx)),
		}
	}
}

// listening is the modern era's attempt: a request that stays open. If needed is not empty, the server
// must acknowledge that part of the filter.
func (s *Session) listening(filter json.RawMessage, needed string) attempt {
	return func(ctx context.Context, accepted func()) (client.Reply, bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var declined atomic.Bool
		reply := s.Send(ctx, client.Request{
			Method: "subscriptions/listen", Params: rawjson.With(nil, "notifications", filter),
			Acknowledged: func(params json.RawMessage) {
				granted := rawjson.Get(params, "notifications", needed)
				if needed != "" && len(rawjson.Inside(granted)) == 0 {
					declined.Store(true)
					cancel()
					return
				}
				accepted()
			},
		})
		if declined.Load() || reply.Failure == nil {
			reply.Result = nil
			const message = "the server did not keep the subscription"
			reply.Error = &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: message}
			reply.Failure = client.ServerFailure(reply.Error)
		}
		return reply, !declined.Load() && !lacksMethod(&reply)
	}
}

func lacksMethod(reply *client.Reply) bool {
	return reply.Error != nil && reply.Error.Code == jsonrpc.CodeMethodNotFound
}

// listenForChanges asks a modern server to announce changes to its lists. One that will not is still usable.
func (s *Session) listenForChanges(ctx context.Context) {
	lists := []string{"tools"}
	if s.cfg.Inbound.Hosts()[0].HearsLists {
		lists = append(lists, "prompts", "resources")
	}
	lists = slices.DeleteFunc(lists, func(list string) bool { return !s.hello.Offers(list, "listChanged") })
	if !s.hello.Modern || len(lists) == 0 {
		return
	}
	var filter json.RawMessage
	for _, list := range lists {
		filter = rawjson.With(filter, list+"ListChanged", []byte("true"))
	}
	s.mu.Lock()
	sub := s.keep(s.listening(filter, ""), func() {
		reporter{s}.ToolsChanged()
		for _, list := range lists {
			changed := inbound.Notification{Method: "notifications/" + list + "/list_changed", Missed: true}
			s.cfg.Inbound.Hear(inbound.Origin{}, changed)
		}
	})
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Waits.StreamOpen)
	defer cancel()
	sub.await(ctx)
}

// Subscribe asks the server for a resource's updates, unless it has been asked on this connection.
// If the reply has a failure it goes on asking, until Unsubscribe.
func (s *Session) Subscribe(ctx context.Context, uri string) client.Reply {
	s.mu.Lock()
	sub := s.subscriptions[uri]
	if sub == nil {
		sub = s.keep(s.subscribing(uri), func() { s.tellMissed(uri) })
		if s.subscriptions == nil {
			s.subscriptions = map[string]*subscription{}
		}
		s.subscriptions[uri] = sub
	}
	s.mu.Unlock()
	return sub.await(ctx)
}

func (s *Session) subscribing(uri string) attempt {
	if s.hello.Modern {
		const key = "resourceSubscriptions"
		return s.listening(rawjson.With(nil, key, slices.Concat([]byte("["), rawjson.Quote(uri), []byte("]"))), key)
	}
	return func(ctx context.Context, accepted func()) (client.Reply, bool) {
		ctx, cancel := context.WithTimeout(ctx, s.cfg.Server.Timeout)
		defer cancel()
		reply := s.Send(ctx, client.Request{Method: "resources/subscribe", Params: paramsOf(uri)})
		if reply.Failure == nil {
			accepted()
		}
		return reply, reply.Failure != nil && !lacksMethod(&reply)
	}
}

// Unsubscribe ends a subscription, unless a host that shares the connection still wants it, and tells the
// server in the background.
func (s *Session) Unsubscribe(uri string) {
	sub := s.takeUnwanted(uri)
	if sub == nil {
		return
	}
	sub.cancel()
	if s.hello.Modern {
		return
	}
	s.Errand(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, s.cfg.Waits.Notice)
		defer cancel()
		s.Send(ctx, client.Request{Method: "resources/unsubscribe", Params: paramsOf(uri)})
		if slices.Contains(s.subscribed(), uri) { // a new subscription may have overtaken that, and been ended by it
			s.Send(ctx, client.Request{Method: "resources/subscribe", Params: paramsOf(uri)})
			s.tellMissed(uri)
		}
	})
}

// takeUnwanted looks at the hosts under mu. A new subscriber is noted by its host before it calls
// Subscribe, so either it is seen here, or it finds the subscription gone and makes another.
func (s *Session) takeUnwanted(uri string) *subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, host := range s.cfg.Inbound.Hosts() {
		if slices.Contains(host.Standing().Subscriptions, uri) {
			return nil
		}
	}
	sub := s.subscriptions[uri]
	delete(s.subscriptions, uri)
	return sub
}

// Restore asks for the subscriptions of earlier connections, and tells their subscribers of the gap.
// It waits only a moment for the server to agree, so that one that is slow to do so is still usable.
func (s *Session) Restore(ctx context.Context, uris []string) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.Waits.Discover)
	defer cancel()
	for _, uri := range uris {
		if failure := s.Subscribe(ctx, uri).Failure; failure != nil {
			secrets := s.cfg.Inbound.Secrets
			s.cfg.Inbound.Logger.Warn("a subscription has not been restored yet",
				"uri", secrets.Excerpt(uri, 200), "error", secrets.Excerpt(failure.Error(), 200))
		}
		s.tellMissed(uri)
	}
}

func (s *Session) subscribed() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.subscriptions))
}

func (s *Session) tellMissed(uri string) {
	gap := inbound.Notification{Method: MethodUpdated, Params: paramsOf(uri), Missed: true}
	s.cfg.Inbound.Hear(inbound.Origin{}, gap)
}

func paramsOf(uri string) json.RawMessage { return rawjson.With(nil, "uri", rawjson.Quote(uri)) }
