package transport

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const (
	jsonType   = "application/json"
	streamType = "text/event-stream"
	htmlType   = "text/html"
)

// namesNoCompression matches what servers put in Content-Encoding when they take it for the charset.
var namesNoCompression = regexp.MustCompile(`(?i)^(?:utf-?8|none|identity|)$`)

// kindOf returns the media type by which to read a response, or says why it cannot be read.
// Where the header does not tell, the body's first byte does.
func (w *web) kindOf(resp *http.Response) (mediaType string, _ *fault.Error) {
	encoding := resp.Header["Content-Encoding"]
	isEncoded := len(encoding) > 0 && encoding[0] != "identity"
	if isCompressed(resp) {
		return "", fault.New(fault.Request, fault.BadReply,
			"the reply has the Content-Encoding %.100q, which was not asked for", encoding[0])
	}
	if isEncoded {
		w.Tolerated.Add(jsonrpc.NoContentType)
	}
	mediaType = httpnet.MediaType(resp)
	if mediaType == jsonType || mediaType == streamType {
		return mediaType, nil
	}
	peeker := bufio.NewReader(resp.Body)
	resp.Body = struct {
		io.Reader
		io.Closer
	}{peeker, resp.Body}
	_, _ = peeker.Peek(1) // an error leaves nothing buffered, which is no MCP either
	start, _ := peeker.Peek(peeker.Buffered())
	if sniffed := sniff(start); sniffed != "" {
		w.Tolerated.Add(jsonrpc.NoContentType)
		return sniffed, nil
	}
	if mediaType == htmlType {
		return "", fault.New(fault.Request, fault.NotMCP, "the URL serves a web page, not MCP")
	}
	return "", fault.New(fault.Request, fault.BadReply,
		"HTTP %d with content type %q is not an MCP reply", resp.StatusCode, mediaType)
}

func isCompressed(resp *http.Response) bool {
	encoding := resp.Header["Content-Encoding"]
	return len(encoding) > 0 && !namesNoCompression.MatchString(encoding[0])
}

// sniff returns the media type of MCP's that the start of a body shows, or "".
func sniff(start []byte) string {
	start = bytes.TrimLeft(start, "\uFEFF \t\r\n")
	switch {
	case startsWithAny(start, "{", "["):
		return jsonType
	case startsWithAny(start, "event:", "data:", "id:", "retry:", ":"):
		return streamType
	}
	return ""
}

func startsWithAny(data []byte, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if bytes.HasPrefix(data, []byte(prefix)) {
			return true
		}
	}
	return false
}

// An exchange picks one request's answer out of what comes back on its own stream, and passes on the rest.
type exchange struct {
	*web
	id        int64
	answer    *jsonrpc.Message
	elsewhere *atomic.Bool // Outgoing.Answered
}

// isOver reports whether there is nothing more to wait for.
func (e *exchange) isOver() bool { return e.answer != nil || e.elsewhere != nil && e.elsewhere.Load() }

func (e *exchange) receive(m jsonrpc.Message) {
	// On the request's own stream, an error with no id can be for no other.
	isAnswer := m.IsResponse() && (m.Number == e.id || m.ID == nil)
	if !isAnswer || e.answer != nil {
		e.Sink.Receive(m, e.id)
		return
	}
	if m.ID == nil {
		m.Deviations |= jsonrpc.ErrorWithoutID
	}
	e.answer = &m
}

func (e *exchange) readJSON(resp *http.Response) *fault.Error {
	body, err := readBody(resp, e.MaxMessage)
	if errors.Is(err, errBodyTooLarge) {
		return jsonrpc.TooLarge(fault.Request, e.MaxMessage)
	}
	if err != nil {
		return httpnet.NetworkFailure(err)
	}
	jsonrpc.Decode(body, e.receive)
	if e.answer == nil {
		return fault.New(fault.Request, fault.BadReply, "the reply is not a JSON-RPC response to this request")
	}
	return nil
}

// A position is how far an event stream has been read, and how to carry on from there.
type position struct {
	lastID string
	retry  time.Duration // zero unless the server has asked for a pause
}

// readEvent reads one event, notes its place, and gives its messages to receive.
func (w *web) readEvent(events *jsonrpc.EventReader, at *position, receive func(jsonrpc.Message)) error {
	event, err := events.Next()
	if err != nil {
		return w.skipOverlong(err, receive)
	}
	if event.Bare {
		w.Tolerated.Add(jsonrpc.NoContentType)
	}
	const longestID = 1 << 10 // it goes into a header
	if event.HasID && len(event.ID) <= longestID {
		at.lastID = event.ID
	}
	if event.Retry != "" {
		if ms, err := strconv.ParseUint(event.Retry, 10, 32); err == nil {
			at.retry = min(time.Duration(ms)*time.Millisecond, w.Waits.StreamRetryMax)
		}
	}
	if event.HoldsMessage() && !jsonrpc.Decode(event.Data, receive) {
		w.Sink.Noise()
	}
	return nil
}

// skipOverlong lets a stream outlive a reply that is too large, if it is known whose that was.
// It returns any other error.
func (w *web) skipOverlong(err error, receive func(jsonrpc.Message)) error {
	overlong, isOverlong := errors.AsType[*jsonrpc.Overlong](err)
	if !isOverlong {
		return err
	}
	failed, known := overlong.Failure(w.MaxMessage)
	if !known {
		return err
	}
	receive(failed)
	return nil
}

// openStream makes a GET for an event stream. No status here says anything of whether a request ran.
func (w *web) openStream(ctx context.Context, header http.Header, hasSession bool) (*http.Response, *fault.Error) {
	header.Set("Accept", streamType)
	resp, _, failure := w.do(ctx, webRequest{method: http.MethodGet, target: w.endpoint, header: header})
	if failure != nil {
		return nil, failure
	}
	if resp.StatusCode >= http.StatusBadRequest {
		return nil, w.refusal(resp, 0, hasSession).Failure
	}
	if mediaType, _ := w.kindOf(resp); mediaType != streamType {
		discard(resp)
		return nil, fault.New(fault.Request, fault.NotMCP,
			"the URL serves %q, not an MCP event stream", httpnet.MediaType(resp))
	}
	return resp, nil
}

// The values of the headers that every POST has. They are shared, and never changed.
var (
	sendsJSON     = []string{jsonType}
	acceptsEither = []string{jsonType + ", " + streamType}
)

func postOf(out Outgoing) webRequest {
	header := out.Header
	if header == nil {
		header = http.Header{}
	}
	header["Content-Type"], header["Accept"] = sendsJSON, acceptsEither
	return webRequest{method: http.MethodPost, header: header, body: out.Body, id: out.ID}
}
