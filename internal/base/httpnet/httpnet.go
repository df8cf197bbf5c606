// Package httpnet builds the HTTP transport of one connection: its TLS, its proxy and its sockets.
package httpnet

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/homedir"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
	"github.com/mcpkeep/mcpkeep/internal/base/textfile"
)

const (
	maxPEMBytes    = 8 << 20
	maxHeaderBytes = 1 << 20
	dialTimeout    = 30 * time.Second
	bufferBytes    = 2 << 10 // each socket keeps two; large bodies bypass them
)

// LoadTLS reads certificate files, and returns their configuration and a digest of their content.
func LoadTLS(insecure bool, caFile, certFile, keyFile string) (*tls.Config, string, error) {
	var pems [3]string
	for i, file := range []string{caFile, certFile, cmp.Or(keyFile, certFile)} {
		if file == "" {
			continue
		}
		pem, err := textfile.ReadFile(homedir.Expand(file), maxPEMBytes)
		if os.IsNotExist(err) || os.IsPermission(err) {
			return nil, "", fault.New(fault.Fatal, fault.CertUnusable, "reading a certificate: %w", err)
		} else if err != nil {
			return nil, "", fault.New(fault.Fatal, fault.CertUnusable, "%s is not a PEM file", file)
		}
		pems[i] = string(pem)
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: insecure}
	if caFile != "" {
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM([]byte(pems[0])) {
			return nil, "", fault.New(fault.Fatal, fault.CertUnusable, "the CA bundle %s holds no PEM certificate", caFile)
		}
	}
	if certFile != "" {
		pair, err := tls.X509KeyPair([]byte(pems[1]), []byte(pems[2]))
		if err != nil {
			return nil, "", fault.New(fault.Fatal, fault.CertUnusable, "the client certificate %s: %w", certFile, err)
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	return cfg, statefile.Digest(pems[:]...), nil
}

// Network is a transport whose sockets can all be closed, busy or idle.
type Network struct {
	Transport *http.Transport

	mu      sync.Mutex
	sockets map[*socket]struct{} // nil once closed
}

// New returns a network that honours the proxy variables, and keeps up to idle sockets.
func New(tlsConfig *tls.Config, idle int) *Network {
	n := &Network{sockets: map[*socket]struct{}{}}
	n.Transport = &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: n.dial, TLSClientConfig: tlsConfig, ForceAttemptHTTP2: true,
		TLSHandshakeTimeout: dialTimeout, MaxIdleConnsPerHost: idle, MaxResponseHeaderBytes: maxHeaderBytes,
		ReadBufferSize: bufferBytes, WriteBufferSize: bufferBytes, OnProxyConnectResponse: checkTunnel,
	}
	return n
}

func (n *Network) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.sockets == nil {
		_ = conn.Close()
		return nil, net.ErrClosed
	}
	s := &socket{conn, n}
	n.sockets[s] = struct{}{}
	return s, nil
}

// Close closes every socket, and refuses new ones.
func (n *Network) Close() {
	n.mu.Lock()
	open := slices.Collect(maps.Keys(n.sockets))
	n.sockets = nil
	n.mu.Unlock()
	for _, s := range open {
		_ = s.Close()
	}
	n.Transport.CloseIdleConnections()
}

type socket struct {
	net.Conn
	network *Network
}

func (s *socket) Close() error {
	s.network.mu.Lock()
	delete(s.network.sockets, s)
	s.network.mu.Unlock()
	return s.Conn.Close()
}
