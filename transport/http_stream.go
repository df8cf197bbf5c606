package transport

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

// An eventBody is a response body made of the events that next returns.
type eventBody struct {
	next    func() (wire.Event, error)
	close   func() error
	current io.Reader
	err     error
}

func (b *eventBody) Read(p []byte) (int, error) {
	for b.err == nil {
		if b.current != nil {
			if n, _ := b.current.Read(p); n > 0 {
				return n, nil
			}
			b.current = nil
		}
		var event wire.Event
		if event, b.err = b.next(); b.err == nil {
			b.current = event.Reader()
		}
	}
	return 0, b.err
}

func (b *eventBody) Close() error { return b.close() }

func streamResponse(req *http.Request, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {streamType}}, Body: body, Request: req}
}

// failureEvent ends one call inside the SDK. The receipt holds the real reason.
func failureEvent(id jsonrpc.ID) wire.Event {
	data, _ := jsonrpc.EncodeMessage(&jsonrpc.Response{ID: id, Error: &jsonrpc.Error{Code: codeRejected, Message: "the reply was unusable"}})
	return wire.Event{Data: data}
}

// nextMessage returns the next event, without its data if that would make the SDK end the session.
func (t *roundTripper) nextMessage(events *wire.EventReader) (wire.Event, jsonrpc.Message, error) {
	event, err := events.Next()
	if err != nil || len(event.Data) == 0 || (event.Name != "" && event.Name != "message") {
		return event, nil, err
	}
	message := decodeValid(event.Data)
	if response, ok := message.(*jsonrpc.Response); ok && unusable(response) {
		event.Data = failureEvent(response.ID).Data
	} else if message == nil {
		t.hooks.Noise()
		event.Data = nil
	} else if t.link.streamable != nil {
		noteProgress(t.hooks, message)
	}
	return event, message, nil
}

// filter watches one call's stream for its answer.
func (t *roundTripper) filter(req *http.Request, resp *http.Response, receipt *wire.Receipt) io.ReadCloser {
	body, id := resp.Body, receipt.ID()
	events := wire.NewEventReader(body, t.limit)
	resumable, over := req.Method == http.MethodGet, false
	return &eventBody{close: body.Close, next: func() (wire.Event, error) {
		if over {
			// Reading to the end frees the socket for another request, but a server may never end it.
			defer time.AfterFunc(t.hooks.Waits.StreamOpen, func() { _ = body.Close() }).Stop()
			_, _ = io.CopyN(io.Discard, body, maxErrorBytes)
			return wire.Event{}, io.EOF
		}
		event, message, err := t.nextMessage(events)
		resumable = resumable || event.ID != ""
		switch response, _ := message.(*jsonrpc.Response); {
		case response != nil && response.ID == id:
			if replaced, _ := record(receipt, response); replaced { // nextMessage has seen to an unusable one
				event.Data, err = jsonrpc.EncodeMessage(response)
			}
			over = true
		case errors.Is(err, wire.ErrEventTooLarge) && id.IsValid():
			receipt.Fail(wire.TooLarge(ClassRequest, t.limit))
			over = true
			return failureEvent(id), nil
		case err != nil && !resumable && req.Context().Err() == nil:
			receipt.Fail(fault.New(ClassRequest, fault.ConnectionBroken, "the reply ended without an answer: %w", err))
		}
		return event, err
	}}
}

// resume reopens a call's stream. If that fails, it fails the call, where the SDK would retry for
// 19 s and then end the session. No status here proves that the call did not run.
func (t *roundTripper) resume(req *http.Request, receipt *wire.Receipt) (*http.Response, error) {
	resp, err := t.openStream(req)
	if err == nil {
		resp.Body = t.filter(req, resp, receipt)
		return resp, nil
	}
	if err = t.report(req, receipt, err); receipt == nil || req.Context().Err() != nil {
		return nil, err
	}
	return streamResponse(req, io.NopCloser(failureEvent(receipt.ID()).Reader())), nil
}

func (t *roundTripper) openStream(req *http.Request) (*http.Response, error) {
	resp, err := t.send(req, nil)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode >= http.StatusBadRequest {
		failure, _ := t.refusal(req, resp)
		return nil, failure
	}
	if mediaType := httpnet.MediaType(resp); mediaType != streamType {
		discard(resp)
		return nil, fault.New(ClassRequest, fault.NotMCP, "the URL serves %q, not an MCP event stream", mediaType)
	}
	return resp, nil
}

// openSSE opens the older transport's one stream, whose end is the end of the session.
func (t *roundTripper) openSSE(req *http.Request) (*http.Response, error) {
	resp, err := t.openStream(req)
	if err != nil {
		return nil, err
	}
	events := wire.NewEventReader(resp.Body, t.limit)
	resp.Body = &eventBody{close: resp.Body.Close, next: func() (wire.Event, error) {
		event, message, err := t.nextMessage(events)
		if errors.Is(err, wire.ErrEventTooLarge) {
			t.hooks.Lost(wire.TooLarge(ClassLost, t.limit))
		} else if response, ok := message.(*jsonrpc.Response); ok && unusable(response) {
			t.link.failPending(response)
		}
		return event, err
	}}
	return resp, nil
}
