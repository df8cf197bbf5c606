package server

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/client"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// A handler carries out a request that means more than sending it.
type handler func(ctx context.Context, a *attempt, r *Request) client.Reply

// handlerOf returns nil for a method that is simply sent.
func (l *Lease) handlerOf(method string) handler {
	switch {
	case method == jsonrpc.Subscribe:
		return l.subscribe
	case method == jsonrpc.Unsubscribe:
		return l.unsubscribe
	case method == jsonrpc.SetLogLevel:
		return l.setLogLevel
	case jsonrpc.IsNotification(method):
		return notify
	}
	return nil
}

// emptyReply is the success of a request that has no result to give.
var emptyReply = client.Reply{Result: json.RawMessage("{}")}

func notify(ctx context.Context, a *attempt, r *Request) client.Reply {
	return a.client.Notify(ctx, client.Request{Method: r.Method, Params: r.Params.Rest, Meta: r.Params.Meta})
}

// setLogLevel checks the level, since a modern server would refuse every later request for a wrong one.
// One client of a proxy's cannot turn down the logs of an instance that serves others too.
func (l *Lease) setLogLevel(ctx context.Context, a *attempt, r *Request) client.Reply {
	level := rawjson.TextAt(r.Params.Rest, "level")
	if !slices.Contains(jsonrpc.LogLevels, level) {
		return client.Reply{Failure: fault.New(fault.Request, fault.BadArguments,
			"the log level %.50q is none of %v", level, jsonrpc.LogLevels)}
	}
	if r.Proxy != nil && r.Conversation != l.owner.conversation && l.state.bringsLogs(level) {
		return emptyReply
	}
	var reply client.Reply
	if a.client.ServerInfo().Modern { // which is told with each request
		reply = a.client.SetLogLevel(ctx, level)
	} else {
		params := rawjson.With(nil, "level", rawjson.Quote(level))
		reply = a.client.Send(ctx, client.Request{Method: r.Method, Params: params, Dispatched: r.Dispatched})
	}
	if reply.Failure == nil {
		l.state.setLogLevel(level)
	}
	return reply
}
