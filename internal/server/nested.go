package server

import (
	"context"
	"encoding/json"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/guard"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/catalog"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/client/inbound"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/internal/sdkbridge"
	"github.com/mcpkeep/mcpkeep/transport"
)

// This file makes the requests of work that holds an attempt: a utility tool, Do's function, or SetUp's.

// sendNested makes a whole call on the attempt's connection alone, and so with no resend.
func (l *Lease) sendNested(ctx context.Context, a *attempt, request client.Request) client.Reply {
	if handle := l.handlerOf(request.Method); handle != nil {
		params := jsonrpc.Params{Rest: request.Params, Meta: request.Meta}
		return handle(ctx, a, &Request{Method: request.Method, Params: params})
	}
	c := &call{ctx: ctx, lease: l, attempt: a, nested: true}
	c.out = outgoing{Request: request, pinned: l.entry().Tools.Pin}
	c.out.Timeout = l.entry().Timeout
	if request.Method == jsonrpc.CallTool {
		name := rawjson.TextAt(request.Params, "name")
		if failure := l.checkPin(name); failure != nil {
			return client.Reply{Failure: failure}
		}
		if tool := a.findTool(name); tool != nil {
			c.out.fitTo(tool, a.client.ServerInfo())
		}
	}
	return c.follow(a.sendNow(ctx, c.out.Request)).Reply
}

// runUtility returns a utility tool's result, or else the reply to the request that failed it.
func (l *Lease) runUtility(a *attempt, run func(context.Context, catalog.Send) (json.RawMessage, error)) client.Reply {
	var last client.Reply
	result, err := run(a.Context, func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
		last = l.sendNested(ctx, a, client.Request{Method: method, Params: params})
		if last.Failure == nil && !json.Valid(last.Result) {
			last = failed(fault.New(fault.Request, fault.BadReply, "the reply is not valid JSON"))
		}
		return last.Result, last.Err()
	})
	if err != nil {
		return last
	}
	return client.Reply{Result: result, Delivery: transport.MayHaveRun}
}

// lend runs use with the SDK's session.
func (l *Lease) lend(a *attempt, use func(context.Context, *mcp.ClientSession) error) client.Reply {
	return sdkbridge.Lend(a.Context, a.client, loan{l, a}, use)
}

// A loan implements sdkbridge.Lender.
type loan struct {
	lease   *Lease
	attempt *attempt
}

func (n loan) Send(ctx context.Context, request client.Request) client.Reply {
	return n.lease.sendNested(ctx, n.attempt, request)
}

// Keep lets only the server's refusal end the subscription, since nobody would hear that a broken connection had.
func (n loan) Keep(uri string) {
	l := n.lease
	failure := l.state.add(uri, nil, n.attempt.conversation())
	if failure == nil {
		ctx, cancel := context.WithTimeout(l.released, l.waits().Notice)
		defer cancel()
		reply := n.attempt.client.Subscribe(ctx, uri, nil)
		if reply.Failure == nil || !reply.Answered() {
			return
		}
		failure = reply.Failure
		n.Drop(uri)
	}
	l.logger.Warn("a lent session's subscription was refused", "error", l.Connector.Explain(failure))
}

func (n loan) Drop(uri string) { n.lease.dropSubscription(n.attempt.client, uri, nil) }
func (n loan) Kept() []string  { return n.lease.state.heardByHost() }

// setUp runs the host's SetUp on a connection that has yet to be admitted.
func (l *Lease) setUp(ctx context.Context, conn *client.Client, pauses *timing.Pauses) *fault.Error {
	a := &attempt{Context: ctx, client: conn, peer: inbound.Peer{Host: l.host, Context: ctx, Pauses: pauses}}
	reply := l.lend(a, func(ctx context.Context, session *mcp.ClientSession) error {
		_, err := guard.Await(ctx, l.waits().HostGrace, func() (struct{}, error) {
			return struct{}{}, l.registry().Host.SetUp(ctx, l.Definition.Name, session)
		})
		return err
	})
	if f := reply.Failure; f != nil && f.Class == fault.Request {
		return fault.New(fault.Lost, fault.SetUpFailed, "the set-up failed: %w", f.Err)
	}
	return reply.Failure
}
