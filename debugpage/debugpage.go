// Package debugpage serves a read-only, live view of a supervisor: every server's state, cause and
// next attempt, its place on the state diagram, its recent transitions, and its trace.
//
// Mount it like pprof, under any path that ends in a slash:
//
//	mux.Handle("/debug/mcpkeep/", debugpage.Handler(sup))
//
// It has no access control of its own. It shows no secret, but does show server names and stderr.
package debugpage

import (
	"embed"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
)

//go:embed assets
var assets embed.FS

// Handler serves the page, and beside it:
//
//	status.json              an array of mcpkeep.Status
//	history.json?server=NAME an array of mcpkeep.Transition
//	trace?server=NAME        the server's trace
func Handler(sup *mcpkeep.Supervisor) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			header.Set("Allow", "GET, HEAD")
			http.Error(w, "this page is read-only", http.StatusMethodNotAllowed)
			return
		}
		server := r.URL.Query().Get("server")
		switch _, name := path.Split(r.URL.Path); name {
		case "":
			http.ServeFileFS(w, r, assets, "assets/page.html")
		case "page.js", "page.css", "lifecycle.svg":
			http.ServeFileFS(w, r, assets, "assets/"+name)
		case "status.json":
			writeJSON(w, sup.Status())
		case "history.json":
			writeJSON(w, sup.History(server))
		case "trace":
			writeTrace(w, server, sup.Trace(server))
		default:
			http.NotFound(w, r)
		}
	})
}

func writeJSON[T any](w http.ResponseWriter, items []T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(append([]T{}, items...)) // fails only if the client has gone
}

func writeTrace(w http.ResponseWriter, server, trace string) {
	if trace == "" {
		http.Error(w, "no such server, or it never started", http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Content-Disposition", `attachment; filename="`+statefile.Name(server)+`.trace"`)
	_, _ = io.WriteString(w, trace)
}

// OnlyHosts refuses a request whose Host header is not loopback, the address that it came to, or one of names.
// That keeps a web page from reading a loopback port through a DNS name of its own.
func OnlyHosts(next http.Handler, names ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, err := net.SplitHostPort(r.Host)
		if err != nil {
			host = strings.Trim(r.Host, "[]")
		}
		named := func(name string) bool { return name != "" && strings.EqualFold(name, host) }
		local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
		if ip := net.ParseIP(host); named("localhost") || ip.IsLoopback() || local != nil && local.IP.Equal(ip) || slices.ContainsFunc(names, named) {
			next.ServeHTTP(w, r)
			return
		}
		http.Error(w, "unknown Host header", http.StatusForbidden)
	})
}
