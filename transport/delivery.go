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

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file holds every rule by which an HTTP request counts as not having run.

// attempt makes one exchange. After an error, the delivery is NotSent if the request never had a socket,
// and Refused if an HTTP/2 server said that it had not taken the stream.
func (w *web) attempt(req *http.Request, body []byte) (*http.Response, Delivery, error) {
	resp, watcher, err := w.roundTrip(req, body)
	// Each round closes one of the idle sockets, whose number is bounded.
	for err != nil && watcher.closedStale.Load() && !watcher.hadSocket.Load() && req.Context().Err() == nil {
		resp, watcher, err = w.roundTrip(req, body)
	}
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

func (w *web) roundTrip(req *http.Request, body []byte) (*http.Response, *watcher, error) {
	watcher := &watcher{body: body}
	if w.onHTTP1.Load() {
		watcher.staleAfter = w.Waits.StaleSocket
	}
	resp, err := w.base.RoundTrip(watcher.watch(req, w.mayRewind(req)))
	return resp, watcher, err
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
	// staleAfter, unless zero, is how long an HTTP/1 socket may have been idle and still be used. A server that
	// closes one gives no notice, so a request that crosses the close has an unknown outcome.
	staleAfter time.Duration

	withoutSocket, hadSocket atomic.Bool
	onHTTP2, wroteHTTP2      atomic.Bool
	closedStale              atomic.Bool // the latest socket was closed before anything was written to it
}

func (w *watcher) watch(req *http.Request, mayRewind bool) *http.Request {
	w.trace.GetConn = func(string) {
		w.withoutSocket.Store(true)
		w.closedStale.Store(false)
	}
	w.trace.GotConn = func(info httptrace.GotConnInfo) {
		secure, isTLS := info.Conn.(*tls.Conn)
		w.onHTTP2.Store(isTLS && secure.ConnectionState().NegotiatedProtocol == "h2")
		if w.staleAfter > 0 && info.IdleTime > w.staleAfter && !w.onHTTP2.Load() {
			_ = info.Conn.Close()
			w.closedStale.Store(true)
			return
		}
		w.withoutSocket.Store(false)
		w.hadSocket.Store(true)
	}
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), &w.trace))
	if w.body != nil {
		req.Body, req.ContentLength = bodyOf(w.body), int64(len(w.body))
	}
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
	http.StatusPreconditionRequired, http.StatusTooManyRequests, http.StatusRequestHeaderFieldsTooLarge,
}

// delivery is what an error status and its body prove together. Servers also put what a handler returned under
// such a status, with any code. So a reply that has the request's id proves nothing, and nor does a body that
// may have held one.
func (b *errorBody) delivery(status int) Delivery {
	handlerFailed := b.answer != nil && b.answer.Error != nil && b.answer.Error.Code == jsonrpc.CodeInternalError &&
		status != http.StatusUnauthorized
	if b.isOurs || b.mayHideAnswer || handlerFailed || !slices.Contains(refusingStatuses, status) {
		return MayHaveRun
	}
	return Refused
}

// isHarmless reports whether a message may be sent again even if it has run.
func isHarmless(body []byte) bool {
	method := jsonrpc.Lookup(rawjson.TextAt(body, "method"))
	return method.Safe || method.Impersonal || method.Reserved
}
