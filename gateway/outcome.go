package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/gateway/internal/fit"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/render"
)

// This file turns how a request ended into its response.

const (
	// outcomeKey and causeKey are in a failed tool call's _meta, and in the data of any other error of ours.
	outcomeKey = "mcpkeep/outcome"
	causeKey   = "mcpkeep/cause"

	notRunAdvice     = ". The request did not run, and is safe to make again."
	mayHaveRunAdvice = ". The request may have run, so check its effect before making it again."
)

func (x *exchange) kind() fit.Request {
	return fit.Request{Method: x.Method, AsksForTask: !x.modern && x.params.Has("task")}
}

// respond is the one way by which a result or an error reaches a client.
func (x *exchange) respond(result json.RawMessage, err error) (json.RawMessage, *jsonrpc.Error) {
	if err == nil {
		if result, err = x.terms.Result(x.kind(), result); err == nil {
			return result, nil
		}
		if !isCoded(err) {
			err = &mcpkeep.Error{Server: x.server, Cause: fault.BadReply, Err: err}
		}
	}
	if !isCoded(err) {
		return x.explain(err)
	}
	own, _ := errors.AsType[*jsonrpc.Error](err)
	if own.Code == mcp.CodeURLElicitationRequired {
		rawjson.Elements(rawjson.Get(own.Data, "elicitations"), func(visit []byte) { x.conversation.noteVisit(x.server, visit) })
	}
	return x.terms.Error(x.kind(), x.forTheWholeCall(own))
}

// isCoded reports whether an error is a response as it stands: the server's answer, or a refusal of the gateway's.
func isCoded(err error) bool {
	_, hasCode := errors.AsType[*jsonrpc.Error](err)
	return hasCode && !errors.Is(err, mcpkeep.ErrNotSent) && !errors.Is(err, mcpkeep.ErrOutcomeUnknown)
}

// explain puts a failure into words. A tool call's becomes a result, since only that reaches the model.
func (x *exchange) explain(err error) (json.RawMessage, *jsonrpc.Error) {
	failure, isSupervisors := errors.AsType[*mcpkeep.Error](err)
	facts := object{outcomeKey: rawjson.Quote(string(mcpkeep.OutcomeUnknown))}
	if isSupervisors {
		facts[causeKey] = rawjson.Quote(failure.Cause)
	}
	switch {
	case !errors.Is(err, mcpkeep.ErrNotSent):
	case !x.hasBegun:
		facts[outcomeKey] = rawjson.Quote(string(mcpkeep.OutcomeNotSent))
	case isSupervisors:
		err = &mcpkeep.Error{
			Server: failure.Server, Tool: failure.Tool, State: failure.State, NextAttempt: failure.NextAttempt,
			Err: fmt.Errorf("the call had begun, and its next round failed: %s", failure.Err.Error()),
		}
	default:
		err = errors.New("the call had begun, and its next round failed")
	}
	text, _ := render.Renderer{}.Text(nil, err)
	text = x.client.g.withOwnName(text)
	switch cause := facts.Text(causeKey); {
	case cause == fault.UnknownTool, cause == fault.BadArguments:
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: text, Data: facts.Encode()}
	case x.Method == jsonrpc.CallTool && !x.kind().AsksForTask:
		return x.terms.Failure(text, facts.Encode()), nil
	}
	return nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: text, Data: facts.Encode()}
}

// withOwnName returns a text of ours in which a server that has no name in a config has the one that it gave itself.
func (g *Gateway) withOwnName(text string) string {
	name := g.ownName.Load()
	if name == nil {
		return text
	}
	return strings.ReplaceAll(text, "server "+strconv.Quote(g.opts.Server), fmt.Sprintf("server %.100q", *name))
}

// forTheWholeCall takes back "not sent" from a later round of a call, since the earlier ones have run.
func (m *message) forTheWholeCall(refusal *jsonrpc.Error) *jsonrpc.Error {
	if !m.hasBegun || rawjson.TextAt(refusal.Data, outcomeKey) != string(mcpkeep.OutcomeNotSent) {
		return refusal
	}
	amended := mayHaveRun("the call had begun, and its next round failed: %s", strings.TrimSuffix(refusal.Message, notRunAdvice))
	amended.Code = refusal.Code
	return amended
}

// refusedWith returns the response to a message that is not served.
func (m *message) refusedWith(refusal *jsonrpc.Error) []byte {
	return jsonrpc.EncodeResponse(m.ID, nil, m.forTheWholeCall(refusal))
}

// notRun is the gateway's own refusal of a request that may be made again.
func notRun(format string, args ...any) *jsonrpc.Error {
	return withOutcome(jsonrpc.Errorf(jsonrpc.CodeInternalError, format+notRunAdvice, args...), mcpkeep.OutcomeNotSent)
}

// mayHaveRun is the gateway's own error for a request whose outcome it cannot give.
func mayHaveRun(format string, args ...any) *jsonrpc.Error {
	return withOutcome(jsonrpc.Errorf(jsonrpc.CodeInternalError, format+mayHaveRunAdvice, args...), mcpkeep.OutcomeUnknown)
}

func withOutcome(refusal *jsonrpc.Error, outcome mcpkeep.Outcome) *jsonrpc.Error {
	refusal.Data = rawjson.With(refusal.Data, outcomeKey, rawjson.Quote(string(outcome)))
	return refusal
}
