package transport

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// Limits on how often one request is repeated after it was turned away unrun.
const (
	maxRedirects   = 5
	maxAuthRetries = 3
	maxGoAways     = 2
)

// A web is the HTTP client beneath both HTTP transports: credentials, cookies, redirects, and the proof
// of whether a request left. It is safe for concurrent use.
type web struct {
	Env
	endpoint *url.URL
	headers  http.Header
	base     http.RoundTripper
	network  *httpnet.Network // nil if base is the host's
	sizes    jsonrpc.SizeHint
	// mayRepeat is set if base has code of the host's in it, which may send a request more than once.
	mayRepeat bool

	jar        http.CookieJar
	hasCookies atomic.Bool // spares most servers the jar's cost
	cookieMu   sync.Mutex
	cookieKeys map[[3]string]bool // of those that the server has set
	// onHTTP1 is set while the server is known to speak HTTP/1; see mayRewind.
	onHTTP1 atomic.Bool

	opened time.Time
	// sessionServed is set once the server has taken a request within the session.
	sessionServed atomic.Bool

	// life ends when the transport closes, and with it every stream.
	life context.Context
	end  context.CancelFunc
}

func (w *web) close() {
	w.end()
	if w.network != nil {
		w.network.Close()
	}
}

// A webRequest is what to ask for. Its header is left as it is.
type webRequest struct {
	method string
	target *url.URL
	header http.Header
	body   []byte
	id     int64 // of the JSON-RPC request in body, or 0
}

// do gets one request to the server: with credentials, through redirects within the origin, and again
// whenever it was turned away unrun. With a response the delivery is MayHaveRun; its status may say more.
func (w *web) do(ctx context.Context, r webRequest) (*http.Response, Delivery, *fault.Error) {
	var redirects, authRetries, goAways int
	for {
		req, token, err := w.prepare(ctx, r)
		if err != nil {
			return nil, NotSent, httpnet.NetworkFailure(err)
		}
		resp, delivery, err := w.attempt(req, r.body)
		if err != nil && delivery == Refused && goAways < maxGoAways {
			goAways++
			continue
		}
		if err != nil {
			return nil, delivery, httpnet.NetworkFailure(err)
		}
		if resp.StatusCode >= http.StatusMultipleChoices {
			delivery = w.errorBodyOf(resp, r.id).delivery(resp.StatusCode)
		}
		again, failure := w.inspect(req, resp, token, authRetries)
		isRedirect := resp.StatusCode >= 300 && resp.StatusCode < 400
		if !again && failure == nil && !isRedirect {
			return resp, MayHaveRun, nil
		}
		discard(resp)
		mayResend := delivery == Refused || r.id == 0 || isHarmless(r.body)
		switch {
		case again && !mayResend:
			failure = fault.New(fault.Request, fault.ConnectionBroken,
				"HTTP %d came with an answer to the request, which may have run; the next has new credentials",
				resp.StatusCode)
			failure.Status = resp.StatusCode
		case again:
			authRetries++
		case isRedirect && redirects == maxRedirects:
			failure = fault.New(fault.Request, fault.Redirected, "more than %d redirects", maxRedirects)
		case isRedirect:
			redirects++
			r.target, failure = w.redirectTarget(r, resp, mayResend)
		}
		if failure != nil {
			return nil, delivery, failure
		}
	}
}

// prepare builds one attempt. Nothing of ours but the protocol's headers goes to another origin.
func (w *web) prepare(ctx context.Context, r webRequest) (req *http.Request, token string, err error) {
	if err := ctx.Err(); err != nil {
		return nil, "", err
	}
	req = (&http.Request{Method: r.method, URL: r.target, Host: r.target.Host, Header: r.header}).WithContext(ctx)
	hasCookies := w.hasCookies.Load()
	addsNothing := len(w.headers) == 0 && w.Auth == nil && !hasCookies && w.endpoint.User == nil && w.network != nil
	if addsNothing {
		return req, "", nil
	}
	req.Header = maps.Clone(r.header)
	if !w.isHome(r.target) {
		return req, "", nil
	}
	w.addHeaders(req)
	if hasCookies {
		for _, cookie := range w.jar.Cookies(r.target) {
			req.AddCookie(cookie)
		}
	}
	if w.Auth != nil {
		token, err = w.Auth.Authorize(req)
	}
	return req, token, err
}

func (w *web) isHome(target *url.URL) bool { return httpnet.SameOrigin(w.endpoint, target) }

func (w *web) addHeaders(req *http.Request) {
	if user := w.endpoint.User; user != nil {
		password, _ := user.Password()
		req.SetBasicAuth(user.Username(), password)
	}
	for name, values := range w.headers {
		_, taken := req.Header[name]
		switch {
		case name == "Host":
			req.Host = values[0]
		case !taken || name == "Authorization": // the protocol's own headers stand
			req.Header[name] = values
		}
	}
}

// inspect shows a response to the jar and the authorizer, which may ask for the request again.
func (w *web) inspect(req *http.Request, resp *http.Response, token string, retries int) (again bool, _ *fault.Error) {
	if !w.isHome(req.URL) {
		return false, nil
	}
	if _, setsCookies := resp.Header["Set-Cookie"]; setsCookies {
		w.keepCookies(req.URL, resp.Cookies())
	}
	if w.Auth == nil {
		return false, nil
	}
	again, err := w.Auth.Answered(req.Context(), token, resp, retries)
	switch {
	case !deniesAccess(resp.StatusCode):
		return false, nil
	case err != nil:
		return false, httpnet.NetworkFailure(err)
	}
	return again && retries < maxAuthRetries, nil
}

// keepCookies bounds what a server can make the jar hold.
func (w *web) keepCookies(from *url.URL, cookies []*http.Cookie) {
	const maxCookieBytes, maxCookies = 4 << 10, 50
	w.cookieMu.Lock()
	var kept []*http.Cookie
	for _, cookie := range cookies {
		scope := cookie.Path
		if !strings.HasPrefix(scope, "/") { // the jar then files it under the request's folder
			scope, _ = path.Split(from.Path)
		}
		key := [3]string{cookie.Name, cookie.Domain, scope}
		hasRoom := w.cookieKeys[key] || len(w.cookieKeys) < maxCookies
		if hasRoom && len(cookie.Raw) <= maxCookieBytes {
			w.cookieKeys[key] = true
			kept = append(kept, cookie)
		}
	}
	w.cookieMu.Unlock()
	w.jar.SetCookies(from, kept)
	w.hasCookies.Store(true)
	w.maskCookies(from)
}

// maskCookies keeps a session's cookie out of errors, should the server quote it. A short one names a replica at most.
func (w *web) maskCookies(from *url.URL) {
	const shortestSecret = 12
	var values []string
	for _, cookie := range w.jar.Cookies(from) { // all of them, so that one which rotates crowds out none
		if len(cookie.Value) >= shortestSecret {
			values = append(values, cookie.Value)
		}
	}
	if w.Secrets != nil {
		w.Secrets.Learn(redact.FromCookies, values...)
	}
}

func (w *web) redirectTarget(r webRequest, resp *http.Response, mayResend bool) (*url.URL, *fault.Error) {
	location := resp.Header.Get("Location")
	to, err := r.target.Parse(location)
	if err != nil || location == "" {
		return nil, httpnet.StatusFailure(resp, false, "no usable Location")
	}
	if isDowngrade(r.target, to) { // a server behind a TLS proxy does not know its own scheme
		to.Scheme, to.Host = r.target.Scheme, r.target.Host
		w.Tolerated.Add(jsonrpc.InsecureRedirect)
	}
	shown := url.URL{Scheme: to.Scheme, Host: to.Host, Path: to.Path}
	switch {
	case !httpnet.SameOrigin(r.target, to):
		return nil, fault.New(fault.Request, fault.Redirected,
			"refused a redirect to another origin, %s; if you trust it, put it in url", &shown)
	case r.method != http.MethodGet && !slices.Contains(refusingStatuses, resp.StatusCode):
		return nil, fault.New(fault.Request, fault.Redirected,
			"HTTP %d would turn the request into a GET of %s; put that address in url", resp.StatusCode, &shown)
	case !mayResend:
		return nil, fault.New(fault.Request, fault.Redirected,
			"HTTP %d to %s came with an answer to the request, which may have run", resp.StatusCode, &shown)
	}
	return to, nil
}

func isDowngrade(from, to *url.URL) bool {
	return from.Scheme == "https" && to.Scheme == "http" && strings.EqualFold(from.Hostname(), to.Hostname())
}

func deniesAccess(status int) bool {
	return status == http.StatusUnauthorized || status == http.StatusForbidden
}

// discard does not read the body, which a server could hold open.
func discard(resp *http.Response) { _ = resp.Body.Close() }

// bodyOf has the type by which net/http knows that it may write the headers and the body together.
func bodyOf(data []byte) io.ReadCloser { return io.NopCloser(bytes.NewReader(data)) }

var errBodyTooLarge = errors.New("the body is over the limit")

// readBody reads and closes a body of up to limit bytes.
func readBody(resp *http.Response, limit int) ([]byte, error) {
	defer discard(resp)
	const mostOnTrust = 16 << 20 // a length costs the server nothing to claim
	length := resp.ContentLength
	if length > int64(limit) {
		return nil, errBodyTooLarge
	}
	if length >= 0 && length <= mostOnTrust {
		body := make([]byte, length)
		_, err := io.ReadFull(resp.Body, body)
		return body, err
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, int64(limit)+1))
	if len(body) > limit {
		return nil, errBodyTooLarge
	}
	return body, err
}
