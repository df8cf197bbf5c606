package httpnet

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

const windowsRefused = syscall.Errno(10061) // WSAECONNREFUSED

// NetworkFailure classifies a request that got no response, as seen on a live connection.
func NetworkFailure(err error) *fault.Error {
	if known, ok := errors.AsType[*fault.Error](err); ok {
		return known
	}
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err // its text has the whole URL
	}
	if failure := proxyFailure(err); failure != nil {
		return failure
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, dns := errors.AsType[*net.DNSError](err)
	switch {
	case untrusted:
		return fault.New(fault.Fatal, fault.CertUntrusted, "the server's certificate is not trusted: %w", err)
	case notTLS:
		return fault.New(fault.Fatal, fault.NotMCP, "the server does not speak TLS; should the URL begin with http://?")
	case clientCertRefused(err):
		return fault.New(fault.Fatal, fault.CertUnusable,
			"the server refused the TLS handshake, and may want a client certificate: %w", err)
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, windowsRefused):
		return &fault.Error{Class: fault.Lost, Cause: fault.ConnectionRefused, Err: err}
	case dns:
		return &fault.Error{Class: fault.Request, Cause: fault.DNS, Err: err}
	}
	return fault.New(fault.Request, fault.ConnectionBroken, "the request broke: %w", err)
}

// clientCertRefused recognises the TLS alerts about a certificate. crypto/tls hides a received
// alert's type, but gives it the same name as the public one.
func clientCertRefused(err error) bool {
	const handshake, bad, unsupported, revoked, expired, unknown, unknownCA, required = 40, 42, 43, 44, 45, 46, 48, 116
	op, ok := errors.AsType[*net.OpError](err)
	if !ok || op.Op != "remote error" {
		return false
	}
	alerts := []tls.AlertError{handshake, bad, unsupported, revoked, expired, unknown, unknownCA, required}
	return slices.ContainsFunc(alerts, func(alert tls.AlertError) bool { return op.Err.Error() == alert.Error() })
}

// StatusFailure classifies an error status, as seen on a live connection.
func StatusFailure(resp *http.Response, hadSession bool, detail string) *fault.Error {
	f := &fault.Error{Class: fault.Request, Cause: fault.Rejected, Status: resp.StatusCode}
	switch code := resp.StatusCode; {
	case code == http.StatusUnauthorized:
		f.Class, f.Cause = fault.AuthFailed, fault.Unauthorized
	case code == http.StatusForbidden:
		f.Cause = fault.Forbidden
	case code == http.StatusNotFound && hadSession:
		f.Class, f.Cause = fault.Lost, fault.SessionLost
	case code == http.StatusTooManyRequests:
		f.Cause, f.RetryAfter = fault.RateLimited, RetryAfter(resp.Header)
	case code >= http.StatusInternalServerError:
		f.Cause, f.RetryAfter = fault.HTTPServerError, RetryAfter(resp.Header)
	}
	message := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", resp.StatusCode, http.StatusText(resp.StatusCode)))
	if f.RetryAfter > 0 {
		message += fmt.Sprintf(" (retry after %s)", f.RetryAfter.Round(time.Millisecond))
	}
	if resp.StatusCode == http.StatusProxyAuthRequired {
		message += " from " + ProxyAtFault
	}
	if detail != "" {
		message += ": " + detail
	}
	f.Err = errors.New(message)
	return f
}

// RetryAfter reads the header as seconds or as a date, capped at 10 minutes.
func RetryAfter(header http.Header) time.Duration {
	value := strings.TrimSpace(header.Get("Retry-After"))
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, timing.MaxRetryAfter.Seconds()) * float64(time.Second))
	}
	date, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date")) // the server's clock may differ from ours
	if err != nil {
		now = time.Now()
	}
	return min(max(date.Sub(now), 0), timing.MaxRetryAfter)
}

// SameOrigin reports whether to is from's origin, or its plain upgrade to https.
func SameOrigin(from, to *url.URL) bool {
	if from.Host == to.Host && from.Scheme == to.Scheme {
		return true
	}
	a, b := schemeAndPort(from), schemeAndPort(to)
	return strings.EqualFold(from.Hostname(), to.Hostname()) && (a == b || a == "http:80" && b == "https:443")
}

func schemeAndPort(u *url.URL) string {
	switch {
	case u.Port() != "":
		return u.Scheme + ":" + u.Port()
	case u.Scheme == "https":
		return "https:443"
	}
	return u.Scheme + ":80"
}

// MediaType returns a response's content type without its parameters.
func MediaType(resp *http.Response) string {
	mediaType, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}
