package client

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/protocol/carrier"
	"github.com/mcpkeep/mcpkeep/internal/protocol/inbound"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

// A lentCarrier reads only when a sender does. It answers the first request, after whatever lay unread.
type lentCarrier struct {
	carrier.Route
	sink   carrier.Sink
	unread []wire.Message
}

func (c *lentCarrier) Open(_ context.Context, env carrier.Env) (carrier.Carrier, *fault.Error) {
	c.sink = env.Sink
	return c, nil
}

func (c *lentCarrier) Send(context.Context, carrier.Outgoing) carrier.Receipt {
	c.unread = append(c.unread, wire.Message{ID: []byte("1"), Number: 1, Result: []byte("{}")})
	return carrier.Receipt{Delivery: carrier.MayHaveRun}
}

func (c *lentCarrier) CatchUp() {
	for _, m := range c.unread {
		c.sink.Receive(m, 0)
	}
	c.unread = nil
}

func (c *lentCarrier) ReadUntil(*atomic.Bool) { c.CatchUp() }
func (c *lentCarrier) Close() error           { return nil }

func TestAMessageThatLayUnreadIsNotTheNextCalls(t *testing.T) {
	var heardBy string
	host := &inbound.Host{Hear: func(inbound.Notification) { heardBy += "the host" }}
	peer := &inbound.Peer{Host: host, Hear: func(inbound.Notification) { heardBy += "the call" }}
	route := &lentCarrier{unread: []wire.Message{{Method: "notifications/message", Params: []byte("{}")}}}
	c, failure := Open(t.Context(), route, Config{
		Env: carrier.Env{MaxMessage: 1000, Tolerated: &wire.Tolerated{}},
		Inbound: &inbound.Handler{
			Logger: slog.New(slog.DiscardHandler), Hosts: func() []*inbound.Host { return []*inbound.Host{host} },
		},
	})
	if failure != nil {
		t.Fatal(failure)
	}
	defer func() { assert.NoError(t, c.Close()) }()
	if reply := c.Send(t.Context(), Request{Method: "tools/call", Peer: peer}); reply.Failure != nil {
		t.Error(reply.Failure)
	}
	if heardBy != "the host" {
		t.Errorf("it was heard by %q", heardBy)
	}
}
