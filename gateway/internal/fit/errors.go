package fit

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// VisitState is the requestState of a result that stands for a legacy server's demand for a visit to a URL.
// The server keeps no state for it, and knows nothing of the answers.
const VisitState = "mcpkeep-visit"

// Error returns the response that a server's own error is for the client, which may be a result.
func (c Client) Error(r Request, own *jsonrpc.Error) (json.RawMessage, *jsonrpc.Error) {
	fitted := jsonrpc.Error{Code: own.Code, Message: own.Message, Data: validUTF8(own.Data)}
	switch {
	case own.Code == jsonrpc.CodeResourceNotFound && c.isModern():
		fitted.Code = jsonrpc.CodeInvalidParams
	case own.Code == mcp.CodeURLElicitationRequired:
		return c.demandVisit(r, &fitted)
	}
	return nil, &fitted
}

// demandVisit fits an error that only protocol 2025-11-25 has. A client that opens no URL is told them in words.
func (c Client) demandVisit(r Request, own *jsonrpc.Error) (json.RawMessage, *jsonrpc.Error) {
	visits := array(urlParams)(c, rawjson.Get(own.Data, "elicitations"))
	canVisit := c.opensURLs() && !isEmpty(visits)
	if canVisit && !c.isModern() {
		own.Data = rawjson.With(own.Data, "elicitations", visits)
		return nil, own
	}
	var words strings.Builder
	words.WriteString(own.Message)
	questions, asked := []byte("{"), 0
	rawjson.Elements(visits, func(visit []byte) {
		if asked++; asked == 1 {
			words.WriteString("\nThe user must first open this in a browser; then make the request again:")
		}
		words.WriteString("\n" + strings.TrimSpace(rawjson.TextAt(visit, "url")+" "+rawjson.TextAt(visit, "message")))
		question := rawjson.Object{"method": rawjson.Quote(jsonrpc.Elicit), "params": visit}.Encode()
		questions = rawjson.AppendMember(questions, "visit"+strconv.Itoa(asked), question)
	})
	switch {
	case canVisit && jsonrpc.Lookup(r.Method).MayAsk:
		return rawjson.Object{
			"resultType": rawjson.Quote("input_required"), "inputRequests": append(questions, '}'), "requestState": rawjson.Quote(VisitState),
		}.Encode(), nil
	case r.Method == jsonrpc.CallTool && !r.AsksForTask:
		return c.Failure(words.String(), nil), nil
	}
	return nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: words.String()}
}

// Failure returns the result of a tool call that has failed. facts is its _meta, and may be nil.
func (c Client) Failure(text string, facts json.RawMessage) json.RawMessage {
	failure := rawjson.Object{"content": rawjson.Array(jsonrpc.TextBlock(text)), "isError": json.RawMessage("true"), "_meta": facts}
	return results[jsonrpc.CallTool](c, failure.Encode())
}
