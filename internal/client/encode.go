package client

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"strconv"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/transport"
)

// terms are what a connection has agreed on, and every request must say. They are immutable.
type terms struct {
	// modern is set on protocol 2026-07-28, where each request has meta in its _meta.
	modern bool
	meta   json.RawMessage

	version []string // the value of the version's header; nil before a version is agreed
}

// newTerms returns the terms of a protocol version. meta is nil in the legacy era.
func newTerms(version string, meta json.RawMessage) *terms {
	return &terms{modern: meta != nil, meta: meta, version: []string{version}}
}

// tokenMark begins the progress tokens of every connection.
const tokenMark = "mcpkeep-"

// newTokenPrefix returns the start of a connection's progress tokens, whose rest is a request's id.
// Each connection has its own, since a task keeps its token when it outlives one, and ids begin again.
func newTokenPrefix() string { return tokenMark + rand.Text()[:8] + "-" }

// encode writes a request, or a notification if id is 0. It copies the params once, and does not read them.
func (c *Client) encode(r *Request, id int64) transport.Outgoing {
	agreed := cmp.Or(r.terms, c.terms.Load())
	var number json.RawMessage
	if id != 0 {
		number = strconv.AppendInt(nil, id, 10)
	}
	params := r.Params
	if params == nil {
		params = json.RawMessage("{}") // some servers refuse a request without them
	}
	body := jsonrpc.EncodeRequest(number, r.Method, params, c.metaOf(r, agreed, id))
	return transport.Outgoing{Body: body, IsRequest: id != 0, ID: id, Header: c.headerOf(r, agreed), Stateless: agreed.modern}
}

// metaOf joins the connection's _meta with the caller's, which wins, and adds a progress token.
func (c *Client) metaOf(r *Request, agreed *terms, id int64) json.RawMessage {
	if id == 0 {
		return r.Meta
	}
	meta := rawjson.Overlay(agreed.meta, r.Meta)
	wantsProgress := r.Peer != nil && r.Peer.Progress != nil
	if wantsProgress && !c.hasRelaysToken(r) {
		meta = rawjson.With(meta, "progressToken", rawjson.Quote(c.tokenPrefix+strconv.FormatInt(id, 10)))
	}
	return meta
}

func (c *Client) hasRelaysToken(r *Request) bool {
	return c.cfg.Inbound.Relays() && !rawjson.Absent(rawjson.Get(r.Meta, "progressToken"))
}

func (c *Client) headerOf(r *Request, agreed *terms) http.Header {
	if !c.streamable {
		return nil
	}
	header := make(http.Header, 8) // which the transport's own then fit into
	if agreed.version != nil {
		header[jsonrpc.VersionHeader] = agreed.version
	}
	if agreed.modern && r.Method != "" {
		jsonrpc.AddRouting(header, r.Method, r.Name, r.Params)
		maps.Copy(header, r.Header)
	}
	return header
}

// checkLimits holds what goes to a server to the limits on what comes from one.
func (c *Client) checkLimits(body []byte) *fault.Error {
	if len(body) > c.cfg.Server.MaxMessageBytes {
		return jsonrpc.TooLarge(fault.Request, c.cfg.Server.MaxMessageBytes)
	}
	if bytes.Count(body, []byte("{"))+bytes.Count(body, []byte("[")) <= jsonrpc.MaxDepth { // which is quicker to tell
		return nil
	}
	if _, depth := rawjson.ValueEnd(body, 0); depth > jsonrpc.MaxDepth {
		return fault.New(fault.Request, fault.TooLarge,
			"the message is nested deeper than the limit of %d levels", jsonrpc.MaxDepth)
	}
	return nil
}

// encodeResponse answers a request of the server's, whose id goes back as it was written.
func (c *Client) encodeResponse(id, result json.RawMessage, refusal *jsonrpc.Error) transport.Outgoing {
	body := jsonrpc.EncodeResponse(id, result, refusal)
	if failure := c.checkLimits(body); failure != nil { // the server must not be left waiting
		body = jsonrpc.EncodeResponse(id, nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: failure.Error()})
	}
	agreed := c.terms.Load()
	return transport.Outgoing{Body: body, Header: c.headerOf(&Request{}, agreed), Stateless: agreed.modern}
}
