package transport

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file holds every rule by which an HTTP request counts as not having run.

// attempt makes one exchange. After an error, the delivery is NotSent if the request never had a socket,
// and Refused if an HTTP/2 server said that it had not taken the stream.
func (w *web) attempt(req *http.Request, body []byte) (*http.Response, Delivery, error) {
	watcher := &watcher{body: body}
	req = watcher.watch(req, w.mayRewind(req))
	resp, err := w.base.RoundTrip(req)
	switch {
	case err == nil:
		w.onHTTP1.Store(resp.ProtoMajor == 1)
		return resp, MayHaveRun, nil
	case w.mayRepeat && watcher.hadSocket.Load(): // the error tells only of its last try
		return nil, MayHaveRun, err
	case watcher.withoutSocket.Load() && !watcher.wroteHTTP2.Load():
		return nil, NotSent, err
	case streamWasNotTaken(err):
		return nil, Refused, err
	}
	return nil, MayHaveRun, err
}

// mayRewind reports whether net/http may be given the means to send a body again. Over HTTP/1 it does
// so only if it wrote nothing, unless a header says that the request is idempotent. Over HTTP/2 it would
// also repeat a request whose stream was reset.
func (w *web) mayRewind(req *http.Request) bool {
	return w.onHTTP1.Load() && req.Header["Idempotency-Key"] == nil && req.Header["X-Idempotency-Key"] == nil
}

// streamWasNotTaken recognises GOAWAY and REFUSED_STREAM, each of which promises that the request was
// not processed (RFC 9113, section 8.7). net/http exports neither error, so only the text tells. If that
// changes, the outcome is unknown, which is safe; a test holds it.
func streamWasNotTaken(err error) bool {
	_, reason, found := strings.Cut(err.Error(), "http2: Transport: cannot retry err [")
	return found && (strings.Contains(reason, "graceful shutdown GOAWAY") || strings.Contains(reason, "REFUSED_STREAM"))
}

// A watcher follows one attempt through net/http. Without word from it, the request may have been sent.
type watcher struct {
	trace httptrace.ClientTrace
	body  []byte

	withoutSocket, hadSocket atomic.Bool
	onHTTP2, wroteHTTP2      atomic.Bool
}

func (w *watcher) watch(req *http.Request, mayRewind bool) *http.Request {
	w.trace.GetConn = func(string) { w.withoutSocket.Store(true) }
	w.trace.GotConn = func(info httptrace.GotConnInfo) {
		secure, isTLS := info.Conn.(*tls.Conn)
		w.onHTTP2.Store(isTLS && secure.ConnectionState().NegotiatedProtocol == "h2")
		w.withoutSocket.Store(false)
		w.hadSocket.Store(true)
	}
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), &w.trace))
	if mayRewind && w.body != nil {
		req.GetBody = w.rewind
		if req.URL.Scheme == "https" { // the next socket may speak HTTP/2 after all
			w.trace.WroteHeaders = func() { w.wroteHTTP2.Store(w.onHTTP2.Load()) }
		}
	}
	return req
}

func (w *watcher) rewind() (io.ReadCloser, error) {
	if w.wroteHTTP2.Load() {
		return nil, errors.New("the stream was reset after the request had been sent")
	}
	return bodyOf(w.body), nil
}

// refusingStatuses turn a request away for its address, its credentials, its form or its rate. The other
// 4xx statuses, such as 408, 409 and 422, are also given for work that has begun.
var refusingStatuses = []int{
	http.StatusTemporaryRedirect, http.StatusPermanentRedirect,
	http.StatusBadRequest, http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusForbidden,
	http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotAcceptable, http.StatusProxyAuthRequired,
	http.StatusLengthRequired, http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong,
	http.StatusUnsupportedMediaType, http.StatusMisdirectedRequest, http.StatusUpgradeRequired,
	http.StatusTooManyRequests, http.StatusRequestHeaderFieldsTooLarge,
}

// deliveryOf is what a status says by itself.
func deliveryOf(status int) Delivery {
	if slices.Contains(refusingStatuses, status) {
		return Refused
	}
	return MayHaveRun
}

// refusal reads a response with an error status. Servers also put a handler's JSON-RPC error under
// such a status, after the handler has run: that is an answer, and proves nothing.
func (w *web) refusal(resp *http.Response, id int64, hadSession bool) SendResult {
	body := w.readErrorBody(resp)
	var answer *jsonrpc.Message
	jsonrpc.Decode(body, func(m jsonrpc.Message) {
		if m.Error != nil {
			answer = &m
		}
	})
	status := resp.StatusCode
	failure := httpnet.StatusFailure(resp, hadSession, detailOf(resp, body))
	sent := SendResult{Delivery: deliveryOf(status), Failure: failure}
	sent.SessionInDoubt = hadSession && status == http.StatusBadRequest
	if wait := sent.Failure.RetryAfter; wait > 0 {
		w.Sink.Throttled(wait)
	}
	if answer == nil || status == http.StatusUnauthorized {
		return sent
	}
	sent.Answer = answer
	code, isOurs := answer.Error.Code, id != 0 && answer.Number == id
	sessionLost := sent.Failure.Cause == fault.SessionLost
	switch {
	case isTransportCode(code) && (sessionLost || !isOurs):
	case isTransportCode(code):
		sent.Delivery = MayHaveRun // a handler may use these codes too
	case isOurs || code == jsonrpc.CodeInternalError:
		sent.Delivery, sent.SessionInDoubt = MayHaveRun, false
		if sessionLost {
			sent.Failure = httpnet.StatusFailure(resp, false, answer.Error.Message)
		}
	}
	return sent
}

// isTransportCode reports whether servers use a JSON-RPC code for what they turn away at the door:
// a request that they cannot read, or a session that they do not know.
func isTransportCode(code int64) bool {
	const serverError, sessionNotFound = -32000, -32001
	return slices.Contains([]int64{
		jsonrpc.CodeParseError, jsonrpc.CodeInvalidRequest, serverError, sessionNotFound,
		mcp.CodeHeaderMismatch, mcp.CodeUnsupportedProtocolVersion,
	}, code)
}

// readErrorBody does not wait long, since the status says enough.
func (w *web) readErrorBody(resp *http.Response) []byte {
	const maxErrorBytes = 64 << 10
	impatience := time.AfterFunc(w.Waits.StreamOpen, func() { discard(resp) })
	defer impatience.Stop()
	defer discard(resp)
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes))
	return body
}

func detailOf(resp *http.Response, body []byte) string {
	if message := rawjson.TextAt(body, "error", "message"); message != "" {
		return message
	}
	if httpnet.MediaType(resp) == htmlType {
		return ""
	}
	return strings.Join(strings.Fields(string(body)), " ")
}
