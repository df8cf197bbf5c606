package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"golang.org/x/oauth2"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/guard"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// A webDialer leads to a URL, by Streamable HTTP or by the older SSE transport.
type webDialer struct {
	endpoint string
	identity string
	sse      bool
	noStream bool // the host wants no notification stream
	headers  http.Header

	// Either the dialer makes its own sockets, or it borrows a client of the host's.
	tls         *tls.Config
	idleSockets int
	borrowed    *http.Client
	auth        jsonrpc.Authorizer
}

func newWebDialer(server config.Server) (Dialer, error) {
	settings := server.TLS
	tlsConfig, tlsDigest, err := httpnet.LoadTLS(settings.Insecure, settings.CAFile, settings.CertFile, settings.KeyFile)
	if err != nil {
		return nil, err
	}
	d := &webDialer{
		endpoint: server.URL, sse: server.Transport == config.SSE, headers: http.Header{},
		tls: tlsConfig, idleSockets: server.MaxConcurrentCalls,
	}
	if identity := server.IdentityHeader; identity.Name != "" {
		d.headers.Set(identity.Name, identity.Value)
	}
	for name, value := range server.Headers {
		d.headers.Set(name, value)
	}
	inputs := []string{"http", server.URL, tlsDigest, strconv.FormatBool(settings.Insecure)}
	for _, name := range slices.Sorted(maps.Keys(d.headers)) {
		inputs = append(inputs, name, d.headers.Get(name))
	}
	d.identity = statefile.Digest(inputs...)
	d.headers.Del("Accept-Encoding") // net/http unpacks only what it has asked for itself
	return d, nil
}

func borrowedWebDialer(endpoint string, client *http.Client) *webDialer {
	client = cmp.Or(client, http.DefaultClient)
	return &webDialer{endpoint: endpoint, identity: statefile.Digest(endpoint), borrowed: client}
}

func (d *webDialer) Identity() string { return d.identity }

func (d *webDialer) Open(ctx context.Context, env Env) (Transport, *fault.Error) {
	w, failure := d.newWeb(env)
	if failure != nil {
		return nil, failure
	}
	if d.sse {
		return openSSE(ctx, w)
	}
	return newStreamable(w, d.noStream), nil
}

func (d *webDialer) newWeb(env Env) (*web, *fault.Error) {
	endpoint, err := url.Parse(d.endpoint)
	if err != nil {
		return nil, fault.New(fault.Fatal, fault.InvalidConfig, "the URL is not valid")
	}
	if d.auth != nil {
		env.Auth = d.auth
	}
	w := &web{Env: env, endpoint: endpoint, headers: d.headers, cookieKeys: map[[3]string]bool{}, opened: time.Now()}
	w.life, w.end = context.WithCancel(context.Background())
	w.jar, _ = cookiejar.New(nil) // it never fails
	if d.borrowed == nil {
		w.network = httpnet.New(d.tls, d.idleSockets)
		w.network.Transport.IdleConnTimeout = env.Waits.IdleConnection
		// All of an HTTP/2 server's requests share one socket, so a dead one must be found out.
		w.network.Transport.HTTP2 = &http.HTTP2Config{
			SendPingTimeout: env.Waits.Silence, PingTimeout: env.Waits.Silence / 2,
		}
		w.base = w.network.Transport
		return w, nil
	}
	base := cmp.Or(d.borrowed.Transport, http.DefaultTransport)
	_, isPlain := base.(*http.Transport)
	w.base, w.mayRepeat = guardedTransport{base}, !isPlain
	if d.borrowed.Jar != nil {
		w.jar = d.borrowed.Jar
		w.hasCookies.Store(true)
	}
	return w, nil
}

// A guardedTransport is a host's round tripper, which also runs on goroutines of ours.
type guardedTransport struct{ http.RoundTripper }

func (t guardedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := guard.Call(func() (*http.Response, error) { return t.RoundTripper.RoundTrip(req) })
	switch {
	case err != nil:
		return nil, err
	case resp == nil:
		return nil, errors.New("the host's HTTP client returned neither a response nor an error")
	}
	// An http.Client would put up with a round tripper that leaves these out.
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	resp.Request = cmp.Or(resp.Request, req)
	return resp, nil
}

// An sdkAuthorizer uses the OAuthHandler of a host's transport as the SDK would.
type sdkAuthorizer struct{ handler auth.OAuthHandler }

func (a sdkAuthorizer) Authorize(req *http.Request) (string, error) {
	return guard.Call(func() (string, error) {
		// A token source keeps its context for later refreshes.
		source, err := a.handler.TokenSource(context.WithoutCancel(req.Context()))
		if err != nil || source == nil {
			return "", err
		}
		token, err := source.Token()
		if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refusal.ErrorCode == "invalid_grant" {
			return "", nil // the server's 401 then leads to a new login
		}
		if err != nil || token == nil {
			return "", err
		}
		req.Header.Set("Authorization", "Bearer "+token.AccessToken)
		return token.AccessToken, nil
	})
}

func (a sdkAuthorizer) Answered(ctx context.Context, _ string, resp *http.Response, retries int) (bool, error) {
	if !deniesAccess(resp.StatusCode) || retries > 0 {
		return false, nil
	}
	if err := guard.Run(func() error { return a.handler.Authorize(ctx, resp.Request, resp) }); err != nil {
		return false, fault.From(err, fault.AuthFailed, fault.Unauthorized)
	}
	return true, nil
}
