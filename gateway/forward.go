package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"maps"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/gateway/internal/fit"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/render"
)

// This file takes a request to a server, and its outcome back.

const (
	// outcomeKey and causeKey are in a failed tool call's _meta, and in the data of any other error of ours.
	outcomeKey = "mcpkeep/outcome"
	causeKey   = "mcpkeep/cause"
)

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
	if token, resumes := x.heldToken(); resumes {
		return x.resume(token)
	}
	if x.modern && jsonrpc.Lookup(x.Method).MayAsk && takesQuestions(x.capabilities) {
		return x.hold(server)
	}
	return x.request(x.ctx, server, x)
}

func (x *exchange) request(ctx context.Context, server string, who caller) (json.RawMessage, error) {
	talk := x.conversation
	entry := talk.up.entry(server)
	opts := append(patience(&entry),
		mcpkeep.WithConversation(talk.callerOf(x.message)),
		mcpkeep.WithProxy(mcpkeep.Proxy{Modern: x.modern, LogLevel: x.logLevel}),
		mcpkeep.WithLogs(func(n mcpkeep.Notification) { who.current().tellLog(n) }))
	if x.meta.Has("progressToken") {
		opts = append(opts, mcpkeep.WithProgress(func(p *mcp.ProgressNotificationParams) { who.current().tellProgress(p) }))
	}
	forget := talk.noteCaller(who, server)
	defer forget()
	response, err := talk.up.sup.Send(context.WithValue(ctx, callerKey{}, who), server, x.Method, x.paramsForServer(), opts...)
	if err != nil {
		return nil, err
	}
	x.noteTask(server, response)
	result := talk.withClientsTaskID(server, response.Result)
	if response.StateLost {
		result = fit.WithNotice(result, render.StateLostNotice)
	}
	if x.modern && response.Protocol != jsonrpc.ModernVersion {
		return x.fromLegacy(result), nil
	}
	return result, nil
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
		x.send(notification(n.Method, n.Params))
	}
}

func (x *exchange) tellProgress(progress *mcp.ProgressNotificationParams) {
	if x == nil || !x.meta.Has("progressToken") {
		return
	}
	progress.ProgressToken = x.meta["progressToken"]
	if params, err := json.Marshal(progress); err == nil {
		x.send(notification(jsonrpc.Progress, params))
	}
}

// isServersOwn reports whether a request's error is the server's answer.
func isServersOwn(err error) bool {
	_, isCoded := errors.AsType[*jsonrpc.Error](err)
	return isCoded && !errors.Is(err, mcpkeep.ErrNotSent) && !errors.Is(err, mcpkeep.ErrOutcomeUnknown)
}

// explain turns an error into a response. A tool call's becomes a result, since only that reaches the model.
func (x *exchange) explain(err error) (json.RawMessage, *jsonrpc.Error) {
	if isServersOwn(err) {
		own, _ := errors.AsType[*jsonrpc.Error](err)
		if x.modern && own.Code == jsonrpc.CodeResourceNotFound {
			own.Code = jsonrpc.CodeInvalidParams
		}
		return nil, own
	}
	facts := object{outcomeKey: rawjson.Quote("unknown")}
	if errors.Is(err, mcpkeep.ErrNotSent) {
		facts[outcomeKey] = rawjson.Quote("not_sent")
	}
	var cause string
	if failure, ok := errors.AsType[*mcpkeep.Error](err); ok {
		cause = failure.Cause
		facts[causeKey] = rawjson.Quote(cause)
	}
	text, _ := render.Renderer{}.Text(nil, err)
	switch {
	case cause == fault.UnknownTool, cause == fault.BadArguments:
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: text, Data: facts.Encode()}
	case x.Method == jsonrpc.CallTool && !x.params.Has("task"):
		content := rawjson.Array(jsonrpc.TextBlock(text))
		return x.own(object{"content": content, "isError": jsonTrue, "_meta": facts.Encode()}), nil
	}
	return nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: text, Data: facts.Encode()}
}

// notRun is the gateway's own refusal of a request that may be made again.
func notRun(format string, args ...any) *jsonrpc.Error {
	refusal := jsonrpc.Errorf(jsonrpc.CodeInternalError, format, args...)
	refusal.Message += ". The request did not run, and is safe to make again."
	refusal.Data = object{outcomeKey: rawjson.Quote("not_sent")}.Encode()
	return refusal
}
