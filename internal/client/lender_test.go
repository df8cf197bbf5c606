package client

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/transport"
)

// A lentCarrier reads only when a sender does. It answers the first request, after whatever lay unread.
type lentCarrier struct {
	transport.Route
	sink   transport.Sink
	unread []jsonrpc.Message
}

func (c *lentCarrier) Open(_ context.Context, env transport.Env) (transport.Carrier, *fault.Error) {
	c.sink = env.Sink
	return c, nil
}

func (c *lentCarrier) Send(context.Context, transport.Outgoing) transport.Receipt {
	c.unread = append(c.unread, jsonrpc.Message{ID: []byte("1"), Number: 1, Result: []byte("{}")})
	return transport.Receipt{Delivery: transport.MayHaveRun}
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
	route := &lentCarrier{unread: []jsonrpc.Message{{Method: "notifications/message", Params: []byte("{}")}}}
	c, failure := Open(t.Context(), route, Config{
		Env: transport.Env{MaxMessage: 1000, Tolerated: &jsonrpc.Tolerated{}},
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
