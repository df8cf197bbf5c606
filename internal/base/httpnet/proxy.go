package httpnet

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

// ProxyAtFault is in the text of each failure that is the doing of the proxy that the environment names.
const ProxyAtFault = "the proxy in HTTPS_PROXY or HTTP_PROXY"

// checkTunnel says who has refused a CONNECT. net/http would give only the status's name, as if from the server.
func checkTunnel(_ context.Context, proxy *url.URL, req *http.Request, resp *http.Response) error {
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	return fault.New(fault.Lost, fault.ConnectionRefused, "%s, %s, refused a tunnel to %s: HTTP %d %s",
		ProxyAtFault, proxy.Host, req.Host, resp.StatusCode, http.StatusText(resp.StatusCode))
}

// proxyFailure returns nil unless err is a failure to reach the proxy itself.
func proxyFailure(err error) *fault.Error {
	op, ok := errors.AsType[*net.OpError](err)
	if !ok || op.Op != "proxyconnect" {
		return nil
	}
	failure := *NetworkFailure(op.Err)
	failure.Err = fmt.Errorf("%s cannot be reached: %w", ProxyAtFault, op.Err)
	return &failure
}

// WantsTLS reports whether the port of an http:// URL answers a TLS handshake. It sends nothing else, and does not
// go around a proxy.
func WantsTLS(ctx context.Context, address string) bool {
	target, err := url.Parse(address)
	if err != nil || target.Scheme != "http" || target.Port() == "" {
		return false
	}
	if proxy, err := http.ProxyFromEnvironment(&http.Request{URL: target}); proxy != nil || err != nil {
		return false
	}
	conn, err := new(tls.Dialer).DialContext(ctx, "tcp", target.Host)
	if err == nil {
		_ = conn.Close()
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return err == nil || untrusted || clientCertRefused(err)
}
