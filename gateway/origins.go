package gateway

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// This file decides which web pages may call the gateway.

func checkOrigin(origin string) error {
	parsed, err := url.Parse(origin)
	if err != nil || parsed.Host == "" || strings.Contains(origin, "*") || !strings.EqualFold(origin, parsed.Scheme+"://"+parsed.Host) {
		return fmt.Errorf("the origin %q must be a scheme and one host, with no path, such as http://localhost:6274", origin)
	}
	return nil
}

// admitOrigin reports whether a request is to be served. If not, it has answered: with a refusal, or to a preflight.
func (e *endpoint) admitOrigin(w http.ResponseWriter, r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if parsed, err := url.Parse(origin); origin == "" || err == nil && strings.EqualFold(parsed.Host, r.Host) {
		return true
	}
	if !slices.ContainsFunc(e.g.opts.AllowOrigins, func(allowed string) bool { return strings.EqualFold(allowed, origin) }) {
		reject(w, http.StatusForbidden, "the Origin header names another site, which --allow-origin can let in")
		return false
	}
	header := w.Header()
	header.Set("Access-Control-Allow-Origin", origin)
	header.Set("Access-Control-Expose-Headers", jsonrpc.SessionHeader+", WWW-Authenticate")
	header.Add("Vary", "Origin")
	if r.Method != http.MethodOptions {
		return true
	}
	header.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers")) // each tool may add some
	header.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return false
}
