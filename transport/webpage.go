package transport

import (
	"context"
	"net/http"

	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
)

// ServesWebPage reports whether a dialer's URL shows a browser a page. Many real endpoints do too, so it
// explains only a handshake that has already been refused.
func ServesWebPage(ctx context.Context, dialer Dialer, env Env) bool {
	d, isWeb := dialer.(*webDialer)
	if !isWeb {
		return false
	}
	w, failure := d.newWeb(env)
	if failure != nil {
		return false
	}
	defer w.close()
	get := webRequest{method: http.MethodGet, target: w.endpoint, header: http.Header{"Accept": {htmlType}}}
	resp, _, failure := w.do(ctx, get)
	if failure != nil {
		return false
	}
	defer discard(resp)
	return resp.StatusCode == http.StatusOK && httpnet.MediaType(resp) == htmlType
}
