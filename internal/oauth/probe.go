package oauth

import (
	"context"
	"net/http"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// probes are what a client sends first, in order, and do nothing on any server. Some let a ping, or the
// whole handshake, pass without a token. The last opens the stream of an SSE server.
var probes = []struct{ method, body string }{
	{http.MethodPost, `{"jsonrpc":"2.0","id":0,"method":"ping"}`},
	{http.MethodPost, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18",` +
		`"capabilities":{},"clientInfo":{"name":"mcpkeep-login","version":"1"}}}`},
	{http.MethodPost, `{"jsonrpc":"2.0","method":"notifications/initialized"}`},
	{http.MethodPost, `{"jsonrpc":"2.0","id":2,"method":"tools/list"}`},
	{http.MethodGet, ""},
}

// drawChallenge sends requests with no token until the server refuses one. If it refuses none, the
// challenge is not seen.
func (c *Client) drawChallenge(ctx context.Context, n *network) (challenge, error) {
	session := ""
	defer func() {
		if session != "" {
			_, _, _ = c.probe(ctx, n, http.MethodDelete, "", session) // otherwise it expires
		}
	}()
	for i, p := range probes {
		status, header, err := c.probe(ctx, n, p.method, p.body, session)
		switch {
		case err != nil && i == 0:
			return challenge{}, httpnet.NetworkFailure(err)
		case err != nil:
			return challenge{}, nil //nolint:nilerr // the server is up, and its metadata may be in the usual place
		case status == http.StatusUnauthorized || header.Get("WWW-Authenticate") != "":
			return parseChallenge(header), nil
		case session == "":
			session = header.Get(jsonrpc.SessionHeader)
		}
	}
	return challenge{}, nil
}

func (c *Client) probe(ctx context.Context, n *network, method, body, session string) (int, http.Header, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.Server.URL, strings.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	for name, value := range c.Server.Headers {
		req.Header.Set(name, value)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json, text/event-stream")
	if session != "" {
		req.Header.Set(jsonrpc.SessionHeader, session)
	}
	resp, err := n.serverClient().Do(req)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	if method == http.MethodPost { // an old server fails if its client has gone before it replies
		_, _ = resp.Body.Read(make([]byte, 1))
	}
	return resp.StatusCode, resp.Header, nil
}
