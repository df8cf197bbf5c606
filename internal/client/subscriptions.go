package client

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/retry"
	"github.com/mcpkeep/mcpkeep/transport"
)

// A subscription is one thing that the server has been asked to tell of. A goroutine of the client's
// asks again until the server agrees, and in the modern era whenever its stream ends.
type subscription struct {
	cancel context.CancelFunc
	// tried is closed when the first attempt has been accepted or has failed. first then says which.
	tried  chan struct{}
	first  Reply
	report func(Reply)
	// unwatched is set once nobody waits for the first attempt, so that a gap may have gone unseen.
	unwatched atomic.Bool
	// accepted is set while the latest attempt has been accepted, and everAccepted once any has.
	accepted, everAccepted atomic.Bool
}

// An attempt asks once, and calls accepted if the server agrees. It reports whether to ask again.
type attempt func(ctx context.Context, accepted func()) (reply Reply, again bool)

// keep starts a subscription. missed is called whenever it is accepted after a gap. The caller holds mu.
func (c *Client) keep(ask attempt, missed func()) *subscription {
	sub := &subscription{tried: make(chan struct{})}
	var once sync.Once
	sub.report = func(reply Reply) {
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
		sub.report(Reply{Result: json.RawMessage("{}"), Delivery: transport.MayHaveRun})
	}
	var ctx context.Context
	ctx, sub.cancel = context.WithCancel(c.life)
	if ctx.Err() != nil {
		sub.report(Reply{Failure: transport.ErrClosed()})
		return sub
	}
	c.background.Go(func() { c.repeat(ctx, sub, ask, accepted) })
	return sub
}

func (c *Client) repeat(ctx context.Context, sub *subscription, ask attempt, accepted func()) {
	waits := c.cfg.Waits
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
				c.tell(Events.Doubt)
			}
		}
		if !again || !timing.Sleep(ctx, pause) {
			return
		}
		pause = retry.Doubled(pause, waits.StreamRetry, waits.StreamRetryMax)
	}
}

// await returns the outcome of the first attempt, unless a later one has succeeded.
func (sub *subscription) await(ctx context.Context) Reply {
	if sub.everAccepted.Load() {
		return Reply{Result: json.RawMessage("{}")}
	}
	select {
	case <-sub.tried:
		return sub.first
	case <-ctx.Done():
		sub.unwatched.Store(true)
		return Reply{Delivery: transport.MayHaveRun, Failure: noAnswer(ctx)}
	}
}

// listening is the modern era's attempt: a request that stays open. If needed is not empty, the server
// must acknowledge that part of the filter.
func (c *Client) listening(filter json.RawMessage, needed string, dispatched func()) attempt {
	return func(ctx context.Context, accepted func()) (Reply, bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var declined atomic.Bool
		reply := c.Send(ctx, Request{
			Method: jsonrpc.Listen, Params: rawjson.With(nil, "notifications", filter), Dispatched: dispatched,
			acknowledged: func(params json.RawMessage) {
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
			reply.Error = jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "the server did not keep the subscription")
			reply.Failure = ServerFailure(reply.Error)
		}
		return reply, !declined.Load() && !lacksMethod(&reply)
	}
}

func lacksMethod(reply *Reply) bool {
	return reply.Error != nil && reply.Error.Code == jsonrpc.CodeMethodNotFound
}

// listenForChanges asks a modern server to announce changes to its lists. One that will not is still usable.
func (c *Client) listenForChanges(ctx context.Context) {
	lists := []string{"tools"}
	if c.cfg.Inbound.Hosts()[0].HearsLists {
		lists = append(lists, "prompts", "resources")
	}
	lists = slices.DeleteFunc(lists, func(list string) bool { return !c.info.Offers(list, "listChanged") })
	if !c.info.Modern || len(lists) == 0 {
		return
	}
	var filter json.RawMessage
	for _, list := range lists {
		filter = rawjson.With(filter, list+"ListChanged", []byte("true"))
	}
	c.mu.Lock()
	sub := c.keep(c.listening(filter, "", nil), func() {
		c.toolsChanged()
		for _, list := range lists {
			changed := inbound.Notification{Method: "notifications/" + list + "/list_changed", Missed: true}
			c.cfg.Inbound.Hear(inbound.Origin{}, changed)
		}
	})
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Waits.StreamOpen)
	defer cancel()
	sub.await(ctx)
}

// Subscribe asks the server for a resource's updates, unless it has been asked on this connection.
// If the reply has a failure it goes on asking, until Unsubscribe. dispatched is as in Request.
func (c *Client) Subscribe(ctx context.Context, uri string, dispatched func()) Reply {
	c.mu.Lock()
	sub := c.subscriptions[uri]
	if sub == nil {
		sub = c.keep(c.subscribing(uri, dispatched), func() { c.tellMissed(uri) })
		if c.subscriptions == nil {
			c.subscriptions = map[string]*subscription{}
		}
		c.subscriptions[uri] = sub
	}
	c.mu.Unlock()
	return sub.await(ctx)
}

func (c *Client) subscribing(uri string, dispatched func()) attempt {
	if c.info.Modern {
		const key = "resourceSubscriptions"
		filter := rawjson.With(nil, key, slices.Concat([]byte("["), rawjson.Quote(uri), []byte("]")))
		return c.listening(filter, key, dispatched)
	}
	return func(ctx context.Context, accepted func()) (Reply, bool) {
		ctx, cancel := context.WithTimeout(ctx, c.cfg.Server.Timeout)
		defer cancel()
		reply := c.Send(ctx, Request{Method: jsonrpc.Subscribe, Params: jsonrpc.URIParams(uri), Dispatched: dispatched})
		if reply.Failure == nil {
			accepted()
		}
		return reply, reply.Failure != nil && !lacksMethod(&reply)
	}
}

// Unsubscribe ends a subscription, unless a host that shares the connection still wants it, and tells the
// server in the background.
func (c *Client) Unsubscribe(uri string) {
	sub := c.takeUnwanted(uri)
	if sub == nil {
		return
	}
	sub.cancel()
	if c.info.Modern {
		return
	}
	c.Background(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, c.cfg.Waits.Notice)
		defer cancel()
		c.Send(ctx, Request{Method: jsonrpc.Unsubscribe, Params: jsonrpc.URIParams(uri)})
		if slices.Contains(c.subscribed(), uri) { // a new subscription may have overtaken that, and been ended by it
			c.Send(ctx, Request{Method: jsonrpc.Subscribe, Params: jsonrpc.URIParams(uri)})
			c.tellMissed(uri)
		}
	})
}

// takeUnwanted looks at the hosts under mu. A new subscriber is noted by its host before it calls
// Subscribe, so either it is seen here, or it finds the subscription gone and makes another.
func (c *Client) takeUnwanted(uri string) *subscription {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, host := range c.cfg.Inbound.Hosts() {
		if slices.Contains(host.SessionState().Subscriptions, uri) {
			return nil
		}
	}
	sub := c.subscriptions[uri]
	delete(c.subscriptions, uri)
	return sub
}

// Restore asks for the subscriptions of earlier connections, and tells their subscribers of the gap.
// It waits only a moment for the server to agree, so that one that is slow to do so is still usable.
func (c *Client) Restore(ctx context.Context, uris []string) {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Waits.Optional)
	defer cancel()
	for _, uri := range uris {
		if failure := c.Subscribe(ctx, uri, nil).Failure; failure != nil {
			secrets := c.cfg.Inbound.Secrets
			c.cfg.Inbound.Logger.Warn("a subscription has not been restored yet",
				"uri", secrets.Excerpt(uri, 200), "error", secrets.Excerpt(failure.Error(), 200))
		}
		c.tellMissed(uri)
	}
}

func (c *Client) subscribed() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.subscriptions))
}

func (c *Client) tellMissed(uri string) {
	gap := inbound.Notification{Method: jsonrpc.ResourceUpdated, Params: jsonrpc.URIParams(uri), Missed: true}
	c.cfg.Inbound.Hear(inbound.Origin{}, gap)
}
