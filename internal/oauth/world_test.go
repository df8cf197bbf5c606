package oauth

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"log/slog"
	"math/big"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	settings = mcptest.AuthoritySettings
	members  = map[string]any
)

// A world is a network in memory, on which one handler answers at every address: with TLS on port 443,
// and without on any other. It opens no socket and asks no resolver, whatever the code under test does.
// It needs testing/synctest.
type world struct {
	*mcptest.Authority
	handler     http.Handler
	certificate tls.Certificate
	incoming    chan net.Conn

	mu sync.Mutex
	// hosts holds each name's addresses, separated by spaces. What follows a | is the answer to later lookups.
	hosts   map[string]string
	proxy   *url.URL
	dialled []string
}

func newWorld(t *testing.T, hosts map[string]string) *world {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	w := &world{
		Authority: mcptest.NewAuthority(mcptest.Script{}), hosts: hosts, incoming: make(chan net.Conn),
		certificate: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private},
	}
	w.handler = w.Authority
	w.CheckClient = func(*http.Request) bool { return true }
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0)}
	server.Handler = http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) { w.handler.ServeHTTP(rw, r) })
	go func() { _ = server.Serve(&pipeListener{w.incoming, make(chan struct{})}) }()
	t.Cleanup(func() {
		time.Sleep(time.Minute) // over a pipe, the two farewells of TLS wait for each other until they time out
		_ = server.Close()
	})
	return w
}

type pipeListener struct {
	incoming chan net.Conn
	closed   chan struct{}
}

func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{} }

func (l *pipeListener) Close() error {
	close(l.closed)
	return nil
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.incoming:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (w *world) lookup(_ context.Context, _, host string) (addresses []netip.Addr, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, later, changes := strings.Cut(w.hosts[host], "|")
	if changes {
		w.hosts[host] = later
	}
	for address := range strings.FieldsSeq(now) {
		addresses = append(addresses, netip.MustParseAddr(address))
	}
	if len(addresses) == 0 {
		return nil, errors.New("no such host")
	}
	return addresses, nil
}

func (w *world) dial(_ context.Context, _, address string) (net.Conn, error) {
	w.mu.Lock()
	w.dialled = append(w.dialled, address)
	w.mu.Unlock()
	near, far := net.Pipe()
	if strings.HasSuffix(address, ":443") {
		far = tls.Server(far, &tls.Config{Certificates: []tls.Certificate{w.certificate}, SessionTicketsDisabled: true})
	}
	w.incoming <- far
	return near, nil
}

func (w *world) reached(address string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Contains(strings.Join(w.dialled, " "), address)
}

func (w *world) client(address string, o config.OAuth, store Store) *Client {
	return New(Config{
		Name: "s", Profile: "default", Store: store,
		Waits: timing.Default(), Secrets: redact.New(), Logger: slog.New(slog.DiscardHandler),
		Server:  config.Server{URL: address, OAuth: &o, TLS: config.TLS{Insecure: true}}.WithDefaults(),
		sockets: &sockets{w.lookup, w.dial, http.ProxyURL(w.proxy)},
	})
}

var must = assert.NoError

// expect checks that err holds want, or is nil if want is empty.
func expect(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
		t.Errorf("got %v, want %q", err, want)
	}
}
