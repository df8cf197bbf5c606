package transport

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

// An httpLink is one of the SDK's HTTP transports over our own round tripper. The Streamable
// connection itself cannot be wrapped: that would silently drop its notification stream.
type httpLink struct {
	endpoint   string
	identity   string
	headers    http.Header
	limit      int
	streamable *mcp.StreamableClientTransport // nil for SSE
	base       http.RoundTripper
	network    *httpnet.Network // nil if base is the host's

	end     context.CancelFunc
	conn    mcp.Connection
	tracker atomic.Pointer[tracker] // for SSE
}

func newHTTPLink(server config.Server) (Link, error) {
	t := server.TLS
	tlsConfig, tlsDigest, err := httpnet.LoadTLS(t.Insecure, t.CAFile, t.CertFile, t.KeyFile)
	if err != nil {
		return nil, err
	}
	l := &httpLink{endpoint: server.URL, headers: http.Header{}, limit: server.MaxMessageBytes, network: httpnet.New(tlsConfig, server.MaxConcurrentCalls)}
	l.base = l.network.Transport
	if h := server.IdentityHeader; h.Name != "" {
		l.headers.Set(h.Name, h.Value)
	}
	for name, value := range server.Headers {
		l.headers.Set(name, value)
	}
	if server.Transport != config.SSE {
		l.streamable = &mcp.StreamableClientTransport{Endpoint: server.URL}
	}
	inputs := []string{"http", server.URL, tlsDigest, strconv.FormatBool(t.Insecure)}
	for _, name := range slices.Sorted(maps.Keys(l.headers)) {
		inputs = append(inputs, name, l.headers.Get(name))
	}
	l.identity = statefile.Digest(inputs...)
	return l, nil
}

func (*httpLink) sealed() {}

func (l *httpLink) Identity() string { return l.identity }

func (l *httpLink) roundTripper(life context.Context, hooks *wire.Hooks) (*roundTripper, error) {
	origin, err := url.Parse(l.endpoint)
	if err != nil {
		return nil, fault.New(ClassFatal, fault.InvalidConfig, "the URL is not valid")
	}
	if l.limit == 0 {
		l.limit = hooks.MaxMessage
	}
	if l.network != nil && l.network.Transport.IdleConnTimeout == 0 {
		l.network.Transport.IdleConnTimeout = hooks.Waits.IdleConnection
	}
	return &roundTripper{base: l.base, origin: origin, headers: l.headers, limit: l.limit, hooks: hooks, life: life, link: l}, nil
}

func (l *httpLink) Connect(ctx context.Context) (mcp.Connection, error) {
	hooks := wire.HooksFrom(ctx)
	life, end := context.WithCancel(context.Background())
	l.end = end
	rt, err := l.roundTripper(life, hooks)
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: rt}
	const eventFraming = 1 << 10 // our own limit comes first
	if l.streamable != nil {
		l.streamable.HTTPClient, l.streamable.MaxEventSize = client, l.limit+eventFraming
		l.conn, err = l.streamable.Connect(ctx)
		return l.conn, err
	}
	conn, err := (&mcp.SSEClientTransport{Endpoint: l.endpoint, HTTPClient: client, MaxEventSize: l.limit + eventFraming}).Connect(ctx)
	if err != nil {
		return nil, err
	}
	l.conn = conn
	tracked := track(conn, hooks)
	tracked.hasSession = true
	l.tracker.Store(tracked)
	return tracked, nil
}

func (l *httpLink) Close() error {
	if l.conn != nil {
		_ = l.conn.Close() // the goodbye is a courtesy, and the server is often gone
	}
	if l.end != nil {
		l.end()
	}
	if l.network != nil {
		l.network.Close()
	}
	return nil
}

// failPending records an unusable reply on the SSE stream, before the SDK sees its stand-in.
func (l *httpLink) failPending(response *jsonrpc.Response) {
	if t := l.tracker.Load(); t != nil {
		_, _ = record(t.take(response.ID), response)
	}
}
