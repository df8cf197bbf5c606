package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/render"
)

// This file takes a request to a server, and its outcome back.

const (
	// outcomeKey and causeKey are in a failed tool call's _meta, and in the data of any other error of ours.
	outcomeKey = "mcpkeep/outcome"
	causeKey   = "mcpkeep/cause"

	codeLegacyResourceNotFound = -32002
)

// A caller is whoever a request is made for: who hears of its progress, and answers its questions.
// It travels in the request's context, since that is how the supervisor says whose a question is.
type caller interface {
	// current returns the exchange that waits for the request, or nil.
	current() *exchange
	ask(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error)
}

type callerKey struct{}

func (x *exchange) current() *exchange { return x }

func (x *exchange) forward(server string) (json.RawMessage, error) {
	if token, resumes := x.heldToken(); resumes {
		return x.resume(token)
	}
	h, err := x.up.describe(x.ctx, server)
	if err != nil {
		return nil, err
	}
	needsHolding := x.modern && asksByResult[x.Method] && (!h.isModern || isUntrusted(x.up.entry(server)))
	if needsHolding && x.meta.takesQuestions {
		return x.hold(server, h)
	}
	return x.request(x.ctx, server, h, x)
}

func (x *exchange) request(ctx context.Context, server string, h hello, who caller) (json.RawMessage, error) {
	u := x.up
	sameEra := h.isModern == x.modern
	if !x.modern || !sameEra {
		u.askForLogs(ctx, server, h, x.logLevel)
	}
	entry := u.entry(server)
	conversation, release := x.borrowConversation()
	opts := append(patience(&entry), mcpkeep.WithConversation(conversation))
	opts = append(opts, mcpkeep.WithLogs(func(n mcpkeep.Notification) { who.current().tellLog(n) }))
	if x.meta.progressToken != nil && !x.wantsTaskProgress(h) {
		report := func(p *mcp.ProgressNotificationParams) { who.current().tellProgress(p) }
		opts = append(opts, mcpkeep.WithProgress(report))
	}
	if sameEra {
		opts = append(opts, mcpkeep.WithoutFollowing())
	}
	result, err := u.sup.Request(context.WithValue(ctx, callerKey{}, who), server, x.Method, x.paramsFor(h), opts...)
	release(ctx.Err() == nil)
	if err != nil {
		return nil, err
	}
	x.noteTask(server, result)
	result = sayStateLost(u.withClientsTaskID(server, result))
	if x.modern && !sameEra {
		return x.fromLegacy(result), nil
	}
	return result, nil
}

// paramsFor leaves out what only the client's era knows of.
func (x *exchange) paramsFor(h hello) json.RawMessage {
	meta, task := x.meta.forServer, x.Params["task"]
	switch {
	case x.modern && !h.isModern:
		meta = x.meta.forLegacyServer
	case !x.modern && h.isModern:
		task = nil
	case x.wantsTaskProgress(h):
		meta = x.meta.encode(member{"progressToken", x.taskProgressToken()})
	}
	return x.Params.encode(member{"_meta", meta}, member{"task", task})
}

// tellLog and tellProgress do nothing on a nil exchange.

func (x *exchange) tellLog(n mcpkeep.Notification) {
	if x == nil || n.Params == nil {
		return
	}
	isWanted := !x.modern || x.logLevel != ""
	if isWanted && passes(n.Params, x.logLevel) {
		x.send(encodeRequest(nil, n.Method, n.Params))
	}
}

func (x *exchange) tellProgress(progress *mcp.ProgressNotificationParams) {
	if x == nil || x.meta.progressToken == nil {
		return
	}
	progress.ProgressToken = x.meta.progressToken
	if params, err := json.Marshal(progress); err == nil {
		x.send(encodeRequest(nil, progressNotice, params))
	}
}

// sayStateLost puts into words, for the model, the mark that the supervisor has set on a result.
func sayStateLost(result json.RawMessage) json.RawMessage {
	if !bytes.Contains(result, []byte(mcpkeep.StateLostKey)) {
		return result
	}
	members := objectOf(result)
	if !members.child("_meta").has(mcpkeep.StateLostKey) {
		return result
	}
	// It goes last, since programs read the first block.
	content := append(elementsOf(members["content"]), textBlock(render.StateLostNotice))
	return members.encode(member{"content", array(content)})
}

func textBlock(text string) json.RawMessage {
	return object{"type": quote("text"), "text": quote(text)}.encode()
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
		if x.modern && own.Code == codeLegacyResourceNotFound {
			own.Code = jsonrpc.CodeInvalidParams
		}
		return nil, own
	}
	facts := object{outcomeKey: quote("unknown")}
	if errors.Is(err, mcpkeep.ErrNotSent) {
		facts[outcomeKey] = quote("not_sent")
	}
	var cause string
	if failure, ok := errors.AsType[*mcpkeep.Error](err); ok {
		cause = failure.Cause
		facts[causeKey] = quote(cause)
	}
	text, _ := render.Renderer{}.Text(nil, err)
	switch {
	case cause == "unknown_tool", cause == "bad_arguments":
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: text, Data: facts.encode()}
	case x.Method == "tools/call" && !x.Params.has("task"):
		content := array([]json.RawMessage{textBlock(text)})
		return x.own(object{"content": content, "isError": jsonTrue, "_meta": facts.encode()}), nil
	}
	return nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: text, Data: facts.encode()}
}

// notSent makes a server's trouble the outcome of a request that never got as far as the supervisor.
func notSent(trouble error) error { return fmt.Errorf("%w: %w", mcpkeep.ErrNotSent, trouble) }

// notRun is the gateway's own refusal of a request that may be made again.
func notRun(format string, args ...any) *jsonrpc.Error {
	refusal := refuse(jsonrpc.CodeInternalError, format, args...)
	refusal.Message += ". The request did not run, and is safe to make again."
	refusal.Data = object{outcomeKey: quote("not_sent")}.encode()
	return refusal
}
