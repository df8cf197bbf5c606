package transport

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

const (
	jsonType   = "application/json"
	streamType = "text/event-stream"
	htmlType   = "text/html"
)

// A roundTripper stands between the SDK and the network. The SDK ends a whole session over most
// error statuses and bad replies, but survives a round tripper's error, so they all become one.
type roundTripper struct {
	link    *httpLink
	base    http.RoundTripper
	origin  *url.URL
	headers http.Header
	limit   int
	hooks   *wire.Hooks
	life    context.Context
}

func (t *roundTripper) RoundTrip(req *http.Request) (*http.Response, error) {
	receipt := wire.ReceiptFrom(req.Context())
	switch {
	case req.Method == http.MethodDelete:
		return t.brief(req, t.hooks.Waits.Goodbye)
	case req.Method == http.MethodGet && t.link.streamable == nil:
		return t.openSSE(req)
	case req.Method == http.MethodGet && req.Header.Get("Last-Event-ID") != "":
		return t.resume(req, receipt)
	case req.Method == http.MethodGet:
		return t.openNotifications(req), nil
	}
	id, isCall := callID(req)
	if !isCall {
		resp, err := t.brief(req, t.hooks.Waits.Notice)
		return resp, t.report(req, nil, err)
	}
	if t.link.streamable != nil { // SSE has a tracker for this
		receipt.Begin(id, nil, t.hasSession(req))
	}
	resp, err := t.call(req, id, receipt)
	return resp, t.report(req, receipt, err)
}

// report passes on a failure, unless it only reflects the end of the request's own context.
func (t *roundTripper) report(req *http.Request, receipt *wire.Receipt, err error) error {
	if err == nil || req.Context().Err() != nil {
		return err
	}
	failure := httpnet.NetworkFailure(err)
	receipt.Fail(failure)
	if failure.Class != ClassRequest {
		t.hooks.Lost(failure)
	}
	return failure
}

func (t *roundTripper) hasSession(req *http.Request) bool {
	return req.Header.Get(sessionHeader) != "" || t.link.streamable == nil && req.Method == http.MethodPost
}

// peek is a writer that looks at a request's bytes where they lie.
type peek struct {
	id     jsonrpc.ID
	isCall bool
}

func (p *peek) Write(body []byte) (int, error) {
	p.id, p.isCall = wire.CallID(body)
	return len(body), nil
}

func callID(req *http.Request) (jsonrpc.ID, bool) {
	var p peek
	if req.GetBody != nil {
		if body, err := req.GetBody(); err == nil {
			_, _ = io.Copy(&p, body) // a bytes.Reader writes itself whole
		}
	}
	return p.id, p.isCall
}

// brief sends a request whose response has no content. The SDK gives these no deadline.
func (t *roundTripper) brief(req *http.Request, limit time.Duration) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(req.Context(), limit)
	defer cancel()
	defer context.AfterFunc(t.life, cancel)()
	resp, err := t.send(req.WithContext(ctx), nil)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode >= http.StatusBadRequest {
		failure, _ := t.refusal(req, resp)
		return nil, failure
	}
	discard(resp)
	resp.Body = http.NoBody
	return resp, nil
}

// refusal reads an error response, and returns its failure and its body.
func (t *roundTripper) refusal(req *http.Request, resp *http.Response) (*Error, []byte) {
	// The status says enough if the body does not follow promptly.
	defer time.AfterFunc(t.hooks.Waits.StreamOpen, func() { discard(resp) }).Stop()
	body, _, _ := readBody(resp, maxErrorBytes)
	var reply struct{ Error struct{ Message string } }
	detail := ""
	if json.Unmarshal(body, &reply) == nil && reply.Error.Message != "" {
		detail = reply.Error.Message
	} else if httpnet.MediaType(resp) != htmlType {
		detail = strings.Join(strings.Fields(string(body)), " ")
	}
	failure := httpnet.StatusFailure(resp, t.hasSession(req), detail)
	if failure.RetryAfter > 0 {
		t.hooks.Throttled(failure.RetryAfter)
	}
	return failure, body
}

func (t *roundTripper) call(req *http.Request, id jsonrpc.ID, receipt *wire.Receipt) (*http.Response, error) {
	if req.ContentLength > int64(t.limit) {
		return nil, wire.TooLarge(ClassRequest, t.limit)
	}
	resp, err := t.send(req, receipt)
	if err != nil {
		return nil, err
	}
	switch mediaType := httpnet.MediaType(resp); {
	case resp.StatusCode >= http.StatusBadRequest:
		return t.refusedCall(req, resp, receipt)
	case t.link.streamable == nil: // the answer comes on the stream
		return resp, nil
	case mediaType == streamType:
		resp.Body = t.filter(req, resp, receipt)
		return resp, nil
	case mediaType == jsonType:
		if err := t.checkJSONReply(resp, id, receipt); err != nil {
			return nil, err
		}
		return resp, nil
	case mediaType == htmlType:
		discard(resp)
		return nil, fault.New(ClassRequest, fault.NotMCP, "the URL serves a web page, not MCP")
	default:
		discard(resp)
		return nil, fault.New(ClassRequest, fault.BadReply, "HTTP %d with content type %q is not an MCP reply", resp.StatusCode, mediaType)
	}
}

// refusedCall lets the SDK see a JSON-RPC error, which it needs for version and header negotiation
// and which does not cost the session.
func (t *roundTripper) refusedCall(req *http.Request, resp *http.Response, receipt *wire.Receipt) (*http.Response, error) {
	failure, body := t.refusal(req, resp)
	response, ok := decodeValid(body).(*jsonrpc.Response)
	if !ok || failure.Class != ClassRequest || t.link.streamable == nil {
		return nil, failure
	}
	serverError, ok := errors.AsType[*jsonrpc.Error](response.Error)
	if !ok {
		return nil, failure
	}
	receipt.Fail(failure)
	receipt.Answer(nil, serverError)
	resp.Body = bodyOf(body)
	return resp, nil
}

// checkJSONReply reads the body here, since the SDK ends the session if that read fails.
func (t *roundTripper) checkJSONReply(resp *http.Response, id jsonrpc.ID, receipt *wire.Receipt) error {
	body, tooLarge, err := readBody(resp, t.limit)
	if tooLarge {
		return wire.TooLarge(ClassRequest, t.limit)
	} else if err != nil {
		return err
	}
	response, ok := decodeValid(body).(*jsonrpc.Response)
	if !ok || response.ID != id {
		return fault.New(ClassRequest, fault.BadReply, "the reply is not a JSON-RPC response to this request")
	}
	if replaced, failure := record(receipt, response); failure != nil {
		return failure
	} else if replaced {
		body, err = jsonrpc.EncodeMessage(response)
	}
	resp.Body = bodyOf(body)
	return err
}

type memoryBody struct{ bytes.Reader }

func (*memoryBody) Close() error { return nil }

func bodyOf(data []byte) io.ReadCloser {
	body := &memoryBody{}
	body.Reset(data)
	return body
}

// decodeValid returns only what the SDK's decoder will accept too, or a response that says why not.
func decodeValid(data []byte) jsonrpc.Message {
	message := wire.Decode(data)
	response, isResponse := message.(*jsonrpc.Response)
	if message == nil || isResponse && unusable(response) || fastjson.Valid(data) {
		return message
	}
	if isResponse {
		return &jsonrpc.Response{ID: response.ID, Error: fault.New(ClassRequest, fault.BadReply, "the reply is not valid JSON")}
	}
	return nil
}

func unusable(response *jsonrpc.Response) bool {
	_, failed := errors.AsType[*Error](response.Error)
	return failed
}
