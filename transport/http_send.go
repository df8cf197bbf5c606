package transport

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

const (
	maxRedirects   = 5
	maxAuthRetries = 3
	maxErrorBytes  = 64 << 10
	sessionHeader  = "Mcp-Session-Id"
)

// send gets one request to the server: with credentials, through redirects within the origin, and
// again when the authorizer asks. It tells the receipt, if any, whether the request may have run.
func (t *roundTripper) send(req *http.Request, receipt *wire.Receipt) (*http.Response, error) {
	target := req.URL
	for redirects, retries := 0, 0; ; {
		resp, token, err := t.attempt(req, target, receipt, redirects+retries > 0)
		if err != nil {
			return nil, err
		}
		again := false
		if t.authorizes(target) {
			again, err = t.hooks.Auth.Answered(req.Context(), token, resp, retries)
		}
		switch code := resp.StatusCode; {
		case err != nil:
			discard(resp)
			return nil, err
		case code >= 300 && code < 400:
			discard(resp)
			if redirects++; redirects > maxRedirects {
				return nil, fault.New(ClassRequest, fault.Redirected, "more than %d redirects", maxRedirects)
			}
			if target, err = redirectTarget(req.Method, target, resp); err != nil {
				return nil, err
			}
		case again && retries < maxAuthRetries:
			discard(resp)
			retries++
		default:
			return resp, nil
		}
	}
}

func (t *roundTripper) authorizes(target *url.URL) bool {
	return t.hooks.Auth != nil && httpnet.SameOrigin(t.origin, target)
}

// A delivery watches one attempt. Without word from the transport, it may have been sent.
type delivery struct {
	trace           httptrace.ClientTrace
	noSocket        atomic.Bool
	http2, released atomic.Bool
}

var errReplay = errors.New("the stream was reset after the request had been sent")

// watch relies on net/http asking for another HTTP/1 socket only when it wrote nothing to the last.
// Over HTTP/2 it would also replay a request whose stream was reset, so there it gets no second body.
func (d *delivery) watch(req *http.Request) {
	d.trace.GetConn = func(string) { d.noSocket.Store(true) }
	d.trace.GotConn = func(info httptrace.GotConnInfo) {
		secure, _ := info.Conn.(*tls.Conn)
		d.http2.Store(secure != nil && secure.ConnectionState().NegotiatedProtocol == "h2")
		d.noSocket.Store(false)
	}
	if getBody := req.GetBody; getBody != nil && req.URL.Scheme == "https" {
		d.trace.WroteHeaders = func() { d.released.Store(d.http2.Load()) }
		req.GetBody = func() (io.ReadCloser, error) {
			if d.released.Load() {
				return nil, errReplay
			}
			return getBody()
		}
	}
}

func (t *roundTripper) attempt(original *http.Request, target *url.URL, receipt *wire.Receipt, again bool,
) (resp *http.Response, token string, err error) {
	ctx := original.Context()
	if err := ctx.Err(); err != nil {
		return nil, "", httpnet.NetworkFailure(err)
	}
	d := &delivery{}
	req := original.WithContext(httptrace.WithClientTrace(ctx, &d.trace))
	if again && original.GetBody != nil {
		req.Body, _ = original.GetBody() // always over bytes in memory
	}
	if req.URL = target; httpnet.SameOrigin(t.origin, target) {
		token, err = t.addCredentials(req)
		if err != nil {
			return nil, "", err
		}
	}
	d.watch(req)
	receipt.Sending()
	resp, err = t.base.RoundTrip(req)
	if err != nil && d.noSocket.Load() && !d.released.Load() || err == nil && refusesToRun(resp.StatusCode) {
		receipt.NotRun()
	}
	if err != nil {
		return nil, "", httpnet.NetworkFailure(err)
	}
	return resp, token, nil
}

func refusesToRun(status int) bool {
	return status >= 400 && status < 500 || status == http.StatusTemporaryRedirect || status == http.StatusPermanentRedirect
}

func (t *roundTripper) addCredentials(req *http.Request) (token string, err error) {
	if len(t.headers) == 0 && t.hooks.Auth == nil {
		return "", nil
	}
	req.Header = req.Header.Clone()
	for name, values := range t.headers {
		switch _, taken := req.Header[name]; {
		case name == "Host":
			req.Host = values[0]
		case name == "Idempotency-Key" || name == "X-Idempotency-Key":
			req.GetBody = nil // or net/http would resend a broken POST by itself
			fallthrough
		case !taken || name == "Authorization": // the protocol's own headers stand
			req.Header[name] = values
		}
	}
	if t.hooks.Auth == nil {
		return "", nil
	}
	return t.hooks.Auth.Authorize(req)
}

func redirectTarget(method string, from *url.URL, resp *http.Response) (*url.URL, error) {
	location := resp.Header.Get("Location")
	to, err := from.Parse(location)
	if err != nil || location == "" {
		return nil, httpnet.StatusFailure(resp, false, "no usable Location")
	}
	shown := url.URL{Scheme: to.Scheme, Host: to.Host, Path: to.Path}
	switch {
	case !httpnet.SameOrigin(from, to):
		return nil, fault.New(ClassRequest, fault.Redirected, "refused a redirect to another origin, %s; if you trust it, put it in url", &shown)
	case method != http.MethodGet && !refusesToRun(resp.StatusCode):
		return nil, fault.New(ClassRequest, fault.Redirected, "HTTP %d would turn the request into a GET of %s; put that address in url", resp.StatusCode, &shown)
	}
	return to, nil
}

// discard does not read the body, which a server could hold open.
func discard(resp *http.Response) { _ = resp.Body.Close() }

// readBody reads up to limit bytes, and reports whether there were more.
func readBody(resp *http.Response, limit int) (body []byte, tooLarge bool, err error) {
	defer discard(resp)
	switch length := resp.ContentLength; {
	case length > int64(limit):
		return nil, true, nil
	case length >= 0:
		body = make([]byte, length)
		_, err = io.ReadFull(resp.Body, body)
		return body, false, err
	}
	body, err = io.ReadAll(io.LimitReader(resp.Body, int64(limit)+1))
	return body, len(body) > limit, err
}
