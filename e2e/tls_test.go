package e2e

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/testing/mcptest"
)

func pemOf(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func newKey(t *testing.T) (*ecdsa.PrivateKey, string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	return key, pemOf("PRIVATE KEY", der)
}

func TestTLS(t *testing.T) {
	key, keyPEM := newKey(t)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	must(t, err)
	certPEM, clients := pemOf("CERTIFICATE", der), x509.NewCertPool()
	clients.AppendCertsFromPEM([]byte(certPEM))

	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(mcptest.NewHandler(script{}))
		server.TLS = &tls.Config{ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert, MaxVersion: tls.VersionTLS12}
		server.EnableHTTP2, server.Config.ErrorLog = http2, log.New(io.Discard, "", 0)
		server.StartTLS()
		t.Cleanup(server.Close)
		file := func(text string) string { return writeFile(t, filepath.Join(t.TempDir(), "file.pem"), text) }
		ca := file("\uFEFF" + strings.ReplaceAll(pemOf("CERTIFICATE", server.Certificate().Raw), "\n", "\r\n"))
		with := func(settings config.TLS) *fixture { return start(t, config.Server{URL: server.URL, TLS: settings}) }

		with(config.TLS{CAFile: ca, CertFile: file(certPEM), KeyFile: file(keyPEM)}).proven()
		with(config.TLS{Insecure: true, CertFile: file(certPEM + keyPEM)}).proven()
		equal(t, "dials", with(config.TLS{}).parksFor("cert_untrusted", "not trusted").Dials, 1)
		with(config.TLS{CAFile: ca}).parksFor("cert_unusable", "client certificate")
		with(config.TLS{CAFile: ca + ".gone"}).parksFor("cert_unusable", ".gone")
		with(config.TLS{CAFile: file("hello")}).parksFor("cert_unusable", "no PEM certificate")
		with(config.TLS{CAFile: ca, CertFile: file(certPEM)}).parksFor("cert_unusable", "client certificate")
	}
	plain, _ := remote(t, script{})
	start(t, config.Server{URL: strings.Replace(plain.URL, "http:", "https:", 1)}).parksFor("not_mcp", "http://")
}

// resetting makes a server's HTTP/2 stream resets say PROTOCOL_ERROR, as some proxies' do.
type resetting struct{ net.Listener }

func (l resetting) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return resettingConn{conn}, err
}

type resettingConn struct{ net.Conn }

func (c resettingConn) Write(frames []byte) (int, error) {
	const header, resetFrame, protocolError = 9, 3, 1
	frames = bytes.Clone(frames)
	if last := frames[max(len(frames)-header-4, 0):]; bytes.HasPrefix(last, []byte{0, 0, 4, resetFrame}) {
		last[len(last)-1] = protocolError
	}
	return c.Conn.Write(frames)
}

func TestNetHTTPDoesNotReplayAWriteWhoseStreamWasReset(t *testing.T) {
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	handler := mcptest.NewHandler(script{})
	server := httptest.NewUnstartedServer(handler)
	server.Listener = resetting{tls.NewListener(server.Listener, &tls.Config{Certificates: certified.TLS.Certificates, NextProtos: []string{"h2"}})}
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true) // the listener has hidden the TLS
	server.Start()
	t.Cleanup(server.Close)

	f := start(t, config.Server{URL: strings.Replace(server.URL, "http:", "https:", 1), TLS: config.TLS{Insecure: true}}).proven()
	fails(t, f.try("write", args{ID: "1", Then: "die_once"}), mcpkeep.ErrOutcomeUnknown, "connection_broken")
	equal(t, "runs", handler.Count("write 1"), 1)
}
