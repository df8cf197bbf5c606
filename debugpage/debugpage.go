// Package debugpage serves a read-only, live view of a supervisor: every server's state, cause and
// next attempt, its last incident, its place on the state diagram, its transitions, and its trace.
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
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
)

//go:embed assets
var assets embed.FS

const loadsNothingElse = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; " +
	"img-src data:; frame-ancestors 'none'"

// Handler serves the page, and beside it:
//
//	status.json              an array of mcpkeep.Report
//	history.json?server=NAME an array of mcpkeep.Transition
//	trace?server=NAME        the server's trace
//	program.json             the program's clock as "now", any "config_error", and the config's "warnings"
//	calls.json?server=NAME   on a command's page or package control's, up to 20 good calls and 20 failed; else null
func Handler(sup *mcpkeep.Supervisor) http.Handler { return Page{Supervisor: sup} }

// Page is [Handler] for a program that watches its config file.
type Page struct {
	// Supervisor may be nil while the program has yet to start one. The page then says that it is waiting.
	Supervisor *mcpkeep.Supervisor
	// ConfigError, if set, returns why the latest edit was refused, or nil if it was not. That is the last
	// error value that Config.Watch yielded, which never reaches the supervisor. Requests call it concurrently.
	ConfigError func() error
	// Routes are served beside the page, each in place of the page's own route of that name.
	Routes map[string]http.Handler
}

// ServeHTTP serves the routes of [Handler].
func (p Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", loadsNothingElse)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "this page is read-only", http.StatusMethodNotAllowed)
		return
	}
	server := r.URL.Query().Get("server")
	_, name := path.Split(r.URL.Path)
	if route := p.Routes[name]; route != nil {
		route.ServeHTTP(w, r)
		return
	}
	switch name {
	case "":
		http.ServeFileFS(w, r, assets, "assets/page.html")
	case "page.js", "page.css", "lifecycle.svg", "calls.js", "detail.js", "dom.js", "health.js", "list.js", "pause.js", "time.js":
		http.ServeFileFS(w, r, assets, "assets/"+name)
	case "status.json":
		writeJSON(w, p.status())
	case "history.json":
		writeJSON(w, p.history(server))
	case "calls.json":
		writeJSON(w, json.RawMessage("null"))
	case "program.json":
		writeJSON(w, p.program())
	case "trace":
		writeTrace(w, server, p.trace(server))
	default:
		http.NotFound(w, r)
	}
}

func (p Page) status() []mcpkeep.Report {
	if p.Supervisor == nil {
		return []mcpkeep.Report{}
	}
	return p.Supervisor.Reports()
}

func (p Page) history(server string) []mcpkeep.Transition {
	if p.Supervisor == nil {
		return []mcpkeep.Transition{}
	}
	return append([]mcpkeep.Transition{}, p.Supervisor.History(server)...) // never null
}

func (p Page) trace(server string) string {
	if p.Supervisor == nil {
		return ""
	}
	return p.Supervisor.Trace(server)
}

// program is what the page shows that belongs to no server.
type program struct {
	Now         time.Time `json:"now"`
	ConfigError string    `json:"config_error,omitempty"`
	Warnings    []string  `json:"warnings,omitempty"`
	Waiting     bool      `json:"waiting,omitempty"`
}

func (p Page) program() program {
	shown := program{Now: time.Now(), Waiting: p.Supervisor == nil}
	if !shown.Waiting {
		shown.Warnings = p.Supervisor.ConfigWarnings()
	}
	if p.ConfigError == nil {
		return shown
	}
	if err := p.ConfigError(); err != nil {
		shown.ConfigError = redact.New().Text(err.Error())
	}
	return shown
}

func writeJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // fails only if the client has gone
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
		if !hostIsKnown(r, names) {
			http.Error(w, "unknown Host header", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func hostIsKnown(r *http.Request, names []string) bool {
	host, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		host = strings.Trim(r.Host, "[]")
	}
	isHost := func(name string) bool { return name != "" && strings.EqualFold(name, host) }
	ip := net.ParseIP(host)
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	isLoopback := isHost("localhost") || ip.IsLoopback()
	isOwnAddress := local != nil && local.IP.Equal(ip)
	return isLoopback || isOwnAddress || slices.ContainsFunc(names, isHost)
}
