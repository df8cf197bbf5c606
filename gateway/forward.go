package gateway

import (
	"context"
	"encoding/json"
	"maps"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/gateway/internal/fit"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/render"
)

// This file takes a request to a server, and its outcome back.

// A caller is whoever a request is made for: who hears of its progress, and answers its questions.
// It travels in the request's context, since that is how the supervisor says whose a question is.
type caller interface {
	// current returns the exchange that waits for the request, or nil.
	current() *exchange
	within() *conversation
	ask(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error)
}

type callerKey struct{}

func (x *exchange) current() *exchange    { return x }
func (x *exchange) within() *conversation { return x.conversation }

func (x *exchange) forward(server string) (json.RawMessage, error) {
	x.server = server
	if x.modern && jsonrpc.Lookup(x.Method).MayAsk && x.terms.TakesQuestions() {
		return x.hold(server)
	}
	return x.request(x.ctx, server, x)
}

func (x *exchange) request(ctx context.Context, server string, who caller) (json.RawMessage, error) {
	talk := x.conversation
	entry, proxy := talk.up.entry(server), mcpkeep.Proxy{Modern: x.modern, LogLevel: x.logLevel}
	if x.turn != nil {
		proxy.Dispatched = x.turn.pass
	}
	opts := append(patience(&entry), mcpkeep.WithConversation(x.caller()), mcpkeep.WithProxy(proxy),
		mcpkeep.WithLogs(func(n mcpkeep.Notification) { who.current().tellLog(n) }))
	if x.meta.Has("progressToken") {
		opts = append(opts, mcpkeep.WithProgress(func(p *mcp.ProgressNotificationParams) { who.current().tellProgress(p) }))
	}
	forget := talk.noteCaller(who, server)
	defer forget()
	outages := talk.up.outages.Load()
	response, err := talk.up.sup.Send(context.WithValue(ctx, callerKey{}, who), server, x.Method, x.paramsForServer(), opts...)
	if err != nil {
		return nil, err
	}
	if err := x.noteTask(server, response, outages); err != nil {
		return nil, err
	}
	result := x.withClientsURIs(server, talk.withClientsTaskID(server, response.Result))
	notice := x.restartNotice(server, response)
	if notice == "" {
		return result, nil
	}
	if result, err = x.terms.Result(x.kind(), result); err != nil {
		return nil, err
	}
	result = rawjson.With(result, "_meta", rawjson.With(rawjson.Get(result, "_meta"), mcpkeep.StateLostKey, jsonTrue))
	return fit.WithNotice(result, notice), nil
}

// restartNotice returns what the caller of a tool must be told of lost state, or "".
func (x *exchange) restartNotice(server string, response *mcpkeep.Response) (notice string) {
	if s := x.client.stranger; s != nil && x.Method == jsonrpc.CallTool {
		if kind := rawjson.TextAt(response.Result, "resultType"); kind == "" || kind == "complete" {
			notice = s.notice(server, x.client.socket, response.Connection)
		}
	}
	if response.StateLost {
		return render.StateLostNotice
	}
	return notice
}

// paramsForServer lacks the client's progress token, which could be another client's too.
func (x *exchange) paramsForServer() json.RawMessage {
	params, meta := maps.Clone(x.params), maps.Clone(x.meta)
	meta["progressToken"] = x.taskProgressToken()
	params["_meta"] = meta.Encode()
	return params.Encode()
}

// tellLog and tellProgress do nothing on a nil exchange.

func (x *exchange) tellLog(n mcpkeep.Notification) {
	if x == nil || n.Params == nil {
		return
	}
	isWanted := !x.modern || x.logLevel != ""
	if isWanted && passes(n.Params, x.logLevel) {
		x.tell(n.Method, n.Params)
	}
}

func (x *exchange) tellProgress(progress *mcp.ProgressNotificationParams) {
	if x == nil || !x.meta.Has("progressToken") {
		return
	}
	progress.ProgressToken = x.meta["progressToken"]
	if params, err := json.Marshal(progress); err == nil {
		x.tell(jsonrpc.Progress, params)
	}
}

func (x *exchange) tell(method string, params json.RawMessage) {
	if params, ok := x.terms.Notification(method, params); ok {
		x.send(notification(method, params))
	}
}
