package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestAToolThatRanAndThenFailedIsNeverSaidToBeUnsent(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		var runs atomic.Int32
		server := mcp.NewServer(&mcp.Implementation{Name: "sdk"}, nil)
		mcp.AddTool(server, &mcp.Tool{Name: "write"},
			func(_ context.Context, _ *mcp.CallToolRequest, a args) (*mcp.CallToolResult, any, error) {
				runs.Add(1)
				return nil, nil, &jsonrpc.Error{Code: int64(a.Size), Message: "too late"}
			})
		options := &mcp.StreamableHTTPOptions{Stateless: modern}
		handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, options)
		for _, code := range []int{-32602, -32601, -32603, -32600, -32700, -32000, -32001, -32002, -32021, -32022, 1} {
			runs.Store(0)
			err := start(t, config.Server{URL: serve(t, handler).URL}).try("write", args{Size: code})
			failsAfterRunning(t, err, "")
			equal(t, fmt.Sprint("runs with ", code), runs.Load(), 1)
		}
	})
}

// A middlebox passes sockets on to a server, and can hold back what they bring from there.
type middlebox struct {
	url    string
	target atomic.Pointer[string]
	// gate is that of the sockets made from now on. While it is locked, they bring nothing.
	gate atomic.Pointer[sync.Mutex]
	sent atomic.Int64
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

func newMiddlebox(t *testing.T, server *httptest.Server) *middlebox {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	box := &middlebox{url: "https://" + listener.Addr().String()}
	box.leadTo(server)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go box.pass(client)
		}
	}()
	return box
}

func (b *middlebox) leadTo(server *httptest.Server) {
	b.target.Store(new(server.Listener.Addr().String()))
	b.gate.Store(&sync.Mutex{})
}

// hold silences the sockets that there are, and leads new ones to a server.
func (b *middlebox) hold(next *httptest.Server) (release func()) {
	gate := b.gate.Load()
	gate.Lock()
	b.leadTo(next)
	return sync.OnceFunc(gate.Unlock)
}

func (b *middlebox) pass(client net.Conn) {
	gate := b.gate.Load()
	server, err := new(net.Dialer).DialContext(context.Background(), "tcp", *b.target.Load())
	if err != nil {
		_ = client.Close()
		return
	}
	go func() {
		defer func() { _, _ = client.Close(), server.Close() }()
		_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
			b.sent.Add(int64(len(data)))
			_, _ = server.Write(data) // a server that has gone tells so through the gate
			return len(data), nil
		}), client)
	}()
	_, _ = io.Copy(writerFunc(func(data []byte) (int, error) {
		gate.Lock()
		defer gate.Unlock()
		return client.Write(data)
	}), server)
}

func serveHTTP2(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.TLS = true, &tls.Config{MinVersion: tls.VersionTLS12}
	server.Config.ErrorLog = log.New(io.Discard, "", 0) // of the spare sockets that the client drops
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func TestCallsThatCrossAGoAwayAreSentAgainAndRunOnce(t *testing.T) {
	const calls, size = 5, 8000
	handler := mcptest.NewHandler(script{Modern: true, On: on{"subscriptions/listen": mcptest.Refuse}})
	old := serveHTTP2(t, handler)
	box := newMiddlebox(t, old)
	f := start(t, config.Server{URL: box.url, TLS: config.TLS{Insecure: true}}).proven()

	release := box.hold(serveHTTP2(t, handler))
	defer release()
	must(t, old.Config.Shutdown(t.Context()))
	before := box.sent.Load()
	concurrently(calls+1, func(i int) {
		if i == calls {
			eventually(t, "the calls leave", func() bool { return box.sent.Load()-before >= calls*size })
			release()
			return
		}
		equal(t, "error", f.try("write", args{ID: fmt.Sprint(i), Text: strings.Repeat("x", size)}), nil)
		equal(t, "runs", handler.Count(fmt.Sprint("write ", i)), 1)
	})
	equal(t, "dials", f.status().Dials, 1)
}

func TestASilentHTTP2SocketIsFoundOutWhileACallWaits(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		handler := mcptest.NewHandler(script{Modern: modern})
		server := serveHTTP2(t, handler)
		box := newMiddlebox(t, server)
		brief := waits(func(w *timing.Waits) { w.Silence = time.Second })
		f := start(t, config.Server{URL: box.url, TLS: config.TLS{Insecure: true}, Timeout: patience}, brief).proven()
		defer box.hold(server)()
		fails(t, f.try("write", args{ID: "1"}), mcpkeep.ErrOutcomeUnknown, "connection_broken")
		equal(t, "the next call", f.text("echo", args{Text: "hi"}), "hi")
		equal(t, "runs", handler.Count("write 1"), 1)
	})
}

func TestPingsGoOnAfterOneThatFailed(t *testing.T) {
	for _, status := range []int{http.StatusServiceUnavailable, http.StatusTooManyRequests, http.StatusRequestTimeout} {
		entry, handler := remote(t, script{})
		entry.KeepaliveInterval = 20 * time.Millisecond
		var pings atomic.Int32
		handler.Intercept(func(w http.ResponseWriter, _ *http.Request, method string) bool {
			fails := method == "ping" && pings.Add(1) == 1
			if fails {
				w.WriteHeader(status)
			}
			return fails
		})
		f := start(t, entry, waits(func(w *timing.Waits) { w.KeepaliveFloor = time.Millisecond }))
		eventually(t, fmt.Sprint("more pings after a ", status), func() bool { return pings.Load() > 3 })
		equal(t, "tolerated", len(f.status().Tolerated), 0)
		f.close()
	}
}

func TestAHostsJarWorksAsWithTheBareSDK(t *testing.T) {
	overEach(t, "cookies", []string{viaJSON, viaSSE}, func(t *testing.T, way string) {
		entry := httpHabit(func(s *oddServer, w http.ResponseWriter, r *http.Request, m heard) bool {
			if _, err := r.Cookie("user"); err != nil {
				w.WriteHeader(http.StatusForbidden)
				return true
			}
			return isSticky(s, w, r, m)
		}).server().entry(t, way)
		address, err := url.Parse(entry.URL)
		must(t, err)
		jar, err := cookiejar.New(nil)
		must(t, err)
		jar.SetCookies(address, []*http.Cookie{{Name: "user", Value: "ada"}})
		client := &http.Client{Jar: jar}
		startCustom(t, func() mcp.Transport {
			if way == viaSSE {
				return &mcp.SSEClientTransport{Endpoint: entry.URL, HTTPClient: client}
			}
			return &mcp.StreamableClientTransport{Endpoint: entry.URL, HTTPClient: client}
		}).works(0)
		equal(t, "the jar", fmt.Sprint(jar.Cookies(address)), "[user=ada route=b2]")
	})
}

// A hostsOAuth has a refresh token that has expired, until it is asked to authorize. Like those of
// x/oauth2, its token source keeps the context that it was first asked for with.
type hostsOAuth struct {
	logins atomic.Int32
	kept   atomic.Pointer[context.Context]
}

func (h *hostsOAuth) TokenSource(ctx context.Context) (oauth2.TokenSource, error) {
	h.kept.CompareAndSwap(nil, &ctx)
	return h, nil
}

func (h *hostsOAuth) Token() (*oauth2.Token, error) {
	if h.logins.Load() == 0 {
		return nil, &oauth2.RetrieveError{ErrorCode: "invalid_grant"}
	}
	return &oauth2.Token{AccessToken: fmt.Sprint("token", h.logins.Load())}, (*h.kept.Load()).Err()
}

func (h *hostsOAuth) Authorize(_ context.Context, req *http.Request, resp *http.Response) error {
	defer resp.Body.Close()
	if req.URL.Path != "/mcp" || resp.Header.Get("WWW-Authenticate") == "" {
		return errors.New("this is not the refused exchange")
	}
	h.logins.Add(1)
	return nil
}

func TestAHostsOAuthHandlerWorksAsWithTheBareSDK(t *testing.T) {
	bothEras(t, func(t *testing.T, modern bool) {
		entry, handler := remote(t, script{Modern: modern})
		var oldestValid atomic.Value
		oldestValid.Store("Bearer token1")
		handler.Intercept(func(w http.ResponseWriter, r *http.Request, _ string) bool {
			refuses := r.Header.Get("Authorization") < oldestValid.Load().(string)
			if refuses {
				w.Header().Set("WWW-Authenticate", "Bearer")
				w.WriteHeader(http.StatusUnauthorized)
			}
			return refuses
		})
		oauth := &hostsOAuth{}
		f := startCustom(t, func() mcp.Transport {
			return &mcp.StreamableClientTransport{Endpoint: entry.URL, OAuthHandler: oauth}
		}).ready()
		oldestValid.Store("Bearer token2")
		must(t, f.try("write", args{ID: "1"}))
		equal(t, "runs", handler.Count("write 1"), 1)
		equal(t, "dials", f.status().Dials, 1)
	})
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestACallThatAHostsClientTriedAgainIsNotSaidToBeUnsent(t *testing.T) {
	entry, handler := remote(t, script{})
	gone := httptest.NewServer(nil)
	gone.Close()
	failsOver := roundTripperFunc(func(req *http.Request) (*http.Response, error) {
		var body []byte
		if req.Body != nil {
			body, _ = io.ReadAll(req.Body)
		}
		try := func(host string) (*http.Response, error) {
			attempt := req.Clone(req.Context())
			attempt.URL.Host, attempt.Body = host, io.NopCloser(bytes.NewReader(body))
			return http.DefaultTransport.RoundTrip(attempt)
		}
		if resp, err := try(req.URL.Host); err == nil {
			return resp, nil
		}
		return try(gone.Listener.Addr().String())
	})
	f := startCustom(t, func() mcp.Transport {
		return &mcp.StreamableClientTransport{Endpoint: entry.URL, HTTPClient: &http.Client{Transport: failsOver}}
	})
	failsAfterRunning(t, f.ready().try("write", args{ID: "1", Then: "die"}), "")
	equal(t, "runs", handler.Count("write 1"), 1)
}

func startCustom(t *testing.T, factory func() mcp.Transport) *fixture {
	t.Cleanup(http.DefaultClient.CloseIdleConnections)
	return start(t, config.Server{Transport: config.Custom}, func(o *mcpkeep.Options) {
		o.Transport = func(context.Context, string) (mcp.Transport, error) { return factory(), nil }
		o.Elicit = func(context.Context, string, *mcp.ElicitParams) (*mcp.ElicitResult, error) { return answerAda, nil }
	})
}

var answerAda = &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": "Ada"}}
