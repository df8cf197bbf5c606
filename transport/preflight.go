package transport

import (
	"context"
	"net/http"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

// Preflight fails if the URL serves a web page and does not speak MCP. Many real endpoints show a
// page to a browser, so a page alone is not enough. Whatever is in doubt is left to the dial.
func (l *httpLink) Preflight(ctx context.Context) error {
	hooks := wire.HooksFrom(ctx)
	ctx, cancel := context.WithTimeout(ctx, hooks.Waits.Preflight)
	defer cancel()
	rt, err := l.roundTripper(ctx, hooks)
	if err != nil {
		return err
	}
	ask := func(method, accept, body string) (status int, mediaType string) {
		req, err := http.NewRequestWithContext(ctx, method, l.endpoint, strings.NewReader(body))
		if err != nil {
			return 0, ""
		}
		req.Header.Set("Accept", accept)
		req.Header.Set("Content-Type", jsonType)
		resp, err := rt.send(req, nil)
		if err != nil {
			return 0, ""
		}
		defer resp.Body.Close()
		return resp.StatusCode, httpnet.MediaType(resp)
	}
	if status, mediaType := ask(http.MethodGet, htmlType+", "+jsonType, ""); status != http.StatusOK || mediaType != htmlType {
		return nil
	}
	status, mediaType := ask(http.MethodPost, jsonType+", "+streamType, `{"jsonrpc":"2.0","id":0,"method":"ping"}`)
	refused := status == http.StatusNotFound || status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented
	if mediaType == jsonType || !refused && (mediaType != htmlType || status != http.StatusOK) {
		return nil
	}
	if _, mediaType = ask(http.MethodGet, streamType, ""); mediaType == streamType {
		return nil // the older transport
	}
	return fault.New(ClassFatal, fault.NotMCP, "the URL serves a web page, not MCP; the endpoint often ends in /mcp or /sse")
}
