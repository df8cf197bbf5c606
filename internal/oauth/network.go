package oauth

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
)

const (
	maxReplyBytes = 1 << 20
	maxRedirects  = 5
)

// sockets are the system's ways to reach a host, which tests replace.
type sockets struct {
	lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	proxy  func(*http.Request) (*url.URL, error)
}

func systemSockets() *sockets {
	return &sockets{net.DefaultResolver.LookupNetIP, new(net.Dialer).DialContext, http.ProxyFromEnvironment}
}

// A network makes the requests of one flow, most of them to addresses that the server chose. It looks
// each host up once, judges the addresses, and dials only those, so a name cannot change in between.
// It sends none of the entry's headers.
type network struct {
	*sockets
	tls     *tls.Config
	timeout time.Duration

	server          *url.URL
	serverAddresses []netip.Addr
	// inside is set if the server has only private addresses, and so may name others.
	inside bool
	// named holds the host and port of each address that the entry itself gives.
	named []string
}

func (c *Client) newNetwork(ctx context.Context) (*network, error) {
	t := c.Server.TLS
	tlsConfig, _, err := httpnet.LoadTLS(t.Insecure, t.CAFile, t.CertFile, t.KeyFile)
	if err != nil {
		return nil, err
	}
	n := &network{sockets: c.sockets, tls: tlsConfig, timeout: c.Waits.TokenRequest}
	n.server, err = url.Parse(c.Server.URL)
	if err != nil {
		return nil, errors.New("the entry's url is not a web address")
	}
	n.serverAddresses, _ = n.resolve(ctx, n.server) // perhaps only a proxy knows it; it then counts as public
	n.inside = allPrivate(n.serverAddresses)
	for _, address := range []string{c.Server.URL, c.Server.OAuth.Issuer, c.Server.OAuth.IDPIssuer} {
		if u, err := url.Parse(address); err == nil && address != "" {
			n.named = append(n.named, hostAndPort(u))
		}
	}
	return n, nil
}

func hostAndPort(u *url.URL) string {
	return net.JoinHostPort(strings.ToLower(u.Hostname()), portOf(u))
}

func portOf(u *url.URL) string {
	if u.Scheme == "https" {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}

func (n *network) isServer(address string) bool {
	u, err := url.Parse(address)
	return err == nil && hostAndPort(u) == hostAndPort(n.server)
}

// mayBeRebound reports whether an address that the server gave earlier is not to be trusted now. The
// server's name may have been public then, and have been pointed inwards since.
func (n *network) mayBeRebound(address string) bool {
	_, err := netip.ParseAddr(n.server.Hostname())
	isName := err != nil && n.server.Hostname() != "localhost"
	return n.inside && isName && address != "" && !n.isServer(address)
}

func (n *network) resolve(ctx context.Context, u *url.URL) ([]netip.Addr, error) {
	if literal, err := netip.ParseAddr(u.Hostname()); err == nil {
		return []netip.Addr{literal}, nil
	}
	if len(n.serverAddresses) > 0 && strings.EqualFold(u.Hostname(), n.server.Hostname()) {
		return n.serverAddresses, nil
	}
	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	return n.lookup(ctx, "ip", u.Hostname())
}

// judge says why u, at these addresses, is not to be used. There are none if it could not be looked up.
func (n *network) judge(u *url.URL, addresses []netip.Addr) error {
	if u.Scheme != "https" && u.Scheme != "http" {
		return refusal("an OAuth endpoint has the scheme %q, and so is not a web address", u.Scheme)
	}
	named := slices.Contains(n.named, hostAndPort(u))
	for _, address := range addresses {
		switch zone := zoneOf(address); {
		case named:
		case zone == reserved:
			return refusal("refused to use %s for OAuth: its address, %s, is reserved", originOf(u), address.Unmap())
		case zone == private && len(n.serverAddresses) == 0:
			return unavailable("%s has a private address, and the server's could not be looked up to see whether it "+
				"has one too; if it is the right issuer, set oauth.issuer to it", originOf(u))
		case zone == private && !n.inside:
			return refusal("refused to use %s for OAuth: its address, %s, is private, and the server's is not; "+
				"if it is the right issuer, set oauth.issuer to it", originOf(u), address.Unmap())
		}
	}
	if u.Scheme == "http" && !allPrivate(addresses) {
		return refusal("refused to use %s for OAuth: outside a private network it must be https", originOf(u))
	}
	return nil
}

// checkPage judges an address that a person will open. Their browser may know a name that we do not.
func (n *network) checkPage(ctx context.Context, address string) error {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" {
		return refusal("the issuer's login page, %q, is not a web address", address)
	}
	addresses, _ := n.resolve(ctx, u)
	return n.judge(u, addresses)
}

// A roundTripper is a function that is an http.RoundTripper.
type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// send judges one request, and makes it.
func (n *network) send(req *http.Request) (*http.Response, error) {
	return n.roundTrip(req, n.judge)
}

func (n *network) roundTrip(req *http.Request, judge func(*url.URL, []netip.Addr) error) (*http.Response, error) {
	proxy, err := n.proxy(req)
	if err != nil {
		return nil, err
	}
	addresses, err := n.resolve(req.Context(), req.URL)
	if err != nil && proxy == nil {
		return nil, err
	}
	if err := judge(req.URL, addresses); err != nil {
		return nil, err
	}
	transport := &http.Transport{
		TLSClientConfig: n.tls, TLSHandshakeTimeout: n.timeout, DisableKeepAlives: true,
		MaxResponseHeaderBytes: maxReplyBytes, Proxy: http.ProxyURL(proxy),
	}
	// net/http lets a dial outlive its request, for the next to use. Here there is no next.
	transport.DialContext = func(_ context.Context, network, address string) (net.Conn, error) {
		if proxy != nil {
			return n.dial(req.Context(), network, address)
		}
		return n.dialAny(req.Context(), addresses, portOf(req.URL))
	}
	return transport.RoundTrip(req)
}

func (n *network) dialAny(ctx context.Context, addresses []netip.Addr, port string) (net.Conn, error) {
	const beforeNext = 3 * time.Second
	var first error
	for i, address := range addresses {
		limit := beforeNext
		if i == len(addresses)-1 {
			limit = n.timeout
		}
		dialCtx, cancel := context.WithTimeout(ctx, limit)
		conn, err := n.dial(dialCtx, "tcp", net.JoinHostPort(address.Unmap().String(), port))
		cancel()
		if err == nil {
			return conn, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, cmp.Or(first, errors.New("the host has no address"))
}

// client follows a redirect only if follow agrees, and otherwise returns the redirect itself.
func (n *network) client(send roundTripper, follow func(from, to *url.URL) bool) *http.Client {
	check := func(req *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects || !follow(via[len(via)-1].URL, req.URL) {
			return http.ErrUseLastResponse
		}
		return nil
	}
	return &http.Client{Transport: send, Timeout: n.timeout, CheckRedirect: check}
}

// never is for a request that holds credentials.
func never(_, _ *url.URL) bool { return false }

// serverClient is for the entry's own URL, which needs no judging.
func (n *network) serverClient() *http.Client {
	return n.client(func(req *http.Request) (*http.Response, error) {
		return n.roundTrip(req, func(*url.URL, []netip.Addr) error { return nil })
	}, httpnet.SameOrigin)
}

var errNoDocument = errors.New("there is no metadata")

// getJSON reads a metadata document. A web page in its place, which many sites give for any path, counts as none.
func (n *network) getJSON(ctx context.Context, address string, document any) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return refusal("the OAuth metadata's address, %q, is not a web address", address)
	}
	req.Header.Set("Accept", "application/json")
	staysSecure := func(from, to *url.URL) bool { return from.Scheme != "https" || to.Scheme == "https" }
	resp, err := n.client(n.send, staysSecure).Do(req)
	if err != nil {
		return requestFailure("reading "+address, err)
	}
	defer resp.Body.Close()
	if isOutage(resp.StatusCode) {
		return unavailable("reading %s: HTTP %d", address, resp.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes+1))
	switch {
	case resp.StatusCode != http.StatusOK:
		return errNoDocument
	case err != nil:
		return requestFailure("reading "+address, err)
	case len(body) > maxReplyBytes:
		return refusal("%s is larger than the limit of %d bytes", address, maxReplyBytes)
	case !json.Valid(body):
		return errNoDocument
	}
	if err := json.Unmarshal(body, document); err != nil {
		return refusal("%s is not OAuth metadata: %w", address, err)
	}
	return nil
}

func isOutage(status int) bool {
	return status >= http.StatusInternalServerError || status == http.StatusTooManyRequests
}

// requestFailure explains a request that got no usable answer. Whatever went wrong, it says nothing
// about the connection to the server, so only a refusal keeps its class.
func requestFailure(what string, err error) *fault.Error {
	if known, ok := errors.AsType[*fault.Error](err); ok {
		return known
	}
	return unavailable("%s: %s", what, httpnet.NetworkFailure(err).Error())
}
