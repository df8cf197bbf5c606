// Package advice says what a person should try about a failure. Doctor, status and the status page all take it from here.
package advice

import (
	"strings"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/transport"
)

// A Failure is what a server's status says of why it is not serving.
type Failure struct {
	Cause, Error string
	// Step is that of the dial that failed. It is empty if the server had connected.
	Step      string
	Transport config.Transport
}

// For says what to try about the failure of a server.
func For(failure Failure, server *config.Server) string {
	message, _ := fault.CutStderr(failure.Error)
	switch {
	case strings.Contains(message, httpnet.ProxyAtFault):
		return "Check the proxy's address and credentials, or put the server's host in NO_PROXY."
	case strings.Contains(message, transport.NoAffinity):
		return "Have the load balancer keep each Mcp-Session-Id on one replica, or run the server without sessions."
	case mayBeBuffered(failure, server):
		return "An answer never came on the SSE stream. If a proxy is in front of the server, turn its buffering off " +
			"(in nginx, proxy_buffering off). If the server is only slow, raise connect_timeout."
	}
	switch failure.Cause {
	case fault.InvalidConfig:
		return "Correct the entry at that line. For a variable, export it, or give a default as in ${NAME:-value}."
	case fault.CommandMissing:
		return "Install the program, give its full path in command, or set PATH in env."
	case fault.CwdMissing:
		return "Create the folder, or correct cwd."
	case fault.Malware:
		return "Remove the entry, and check the package's name for a typo."
	case fault.ChildExited:
		return "Run the command by hand. If it works there, it may lack a variable: pass that in env."
	case fault.NotMCP, fault.Redirected:
		return "Put the server's MCP endpoint in url, with the right scheme. It often ends in /mcp or /sse."
	case fault.CertUntrusted:
		return "Check the URL's host name. For a private CA, set ssl_verify to the path of its bundle."
	case fault.CertUnusable:
		return "Check that the files in ssl_verify, client_cert, client_key and oauth exist, are PEM, " +
			"and are the ones expected."
	case fault.ConnectionRefused, fault.DNS:
		return "Start the server, or correct the URL's host and port."
	case fault.ConnectTimeout:
		return "Raise connect_timeout if the server is slow to start, and check that it speaks MCP on this transport."
	case fault.NoCommonProtocol:
		return "Remove protocol from the entry, or update the server."
	case fault.SetUpFailed:
		return "The handshake worked, but the set-up that follows it did not. The error says which part."
	case fault.Stalled:
		return Stalled
	case fault.Unauthorized, fault.LoginNeeded, fault.InsufficientScope, fault.Forbidden:
		return forCredentials(failure.Cause, failure.Error, server)
	case fault.RateLimited, fault.HTTPServerError, fault.TokenUnavailable:
		return "The service is in trouble or is throttling you. Try again later."
	}
	return "Look in the server's own log. With --verbose, mcpkeep logs every step."
}

// mayBeBuffered reports whether a dial over SSE waited until we, or a proxy, gave up. The transport is known to be SSE
// only once the stream has begun, so the URL is asked too.
func mayBeBuffered(failure Failure, server *config.Server) bool {
	if failure.Cause == fault.ConnectionBroken {
		return failure.Transport == config.SSE && failure.Step != ""
	}
	return failure.Cause == fault.ConnectTimeout && (failure.Transport == config.SSE || strings.HasSuffix(server.URL, "/sse"))
}

// Stalled is for a server, and for a call to it.
const Stalled = "The server answers keepalives but no calls. Look in its log, " +
	"or raise timeout if its tools are slow."

// forCredentials gives no login command of its own. The error has one, with the right flags, if a login can help.
func forCredentials(cause, failure string, server *config.Server) string {
	hasCommand := strings.Contains(failure, "mcpkeep login ")
	mayWantAToken := server.OAuth == nil && cause == fault.Unauthorized
	switch {
	case hasCommand && mayWantAToken:
		return "Run the command at the end of the error or, if the server takes a fixed token, put that in headers."
	case hasCommand:
		return "Run the command at the end of the error."
	case cause == fault.Forbidden:
		return "The server refuses access. Check what this account or token is allowed to do."
	case server.OAuth == nil:
		return "Check the token in headers. If the server uses OAuth instead, give the entry `auth: oauth`."
	}
	return "Check the credentials and the scope under oauth."
}
