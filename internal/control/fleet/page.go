package fleet

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/debugpage"
	"github.com/mcpkeep/mcpkeep/internal/control/socket"
)

// pagePatience is less than the page's own, so that one frozen gateway does not make the whole page stale.
const pagePatience = 2 * time.Second

// Page returns one read-only status page for all the gateways, those that start later included.
func (f Fleet) Page() http.Handler {
	return debugpage.Page{Routes: map[string]http.Handler{
		"status.json": JSON(f.rows), "program.json": JSON(f.program),
		"history.json": f.relay("history.json", "[]"), "calls.json": f.relay("calls.json", "[]"), "trace": f.relay("trace", ""),
	}}
}

func (f Fleet) rows(r *http.Request) []Row {
	gateways, _ := f.Gateways(r.Context(), pagePatience) // program tells of an error
	rows := []Row{}
	for _, g := range gateways {
		for _, row := range g.Servers {
			row.Key = row.Label() + "/" + g.ID
			rows = append(rows, row)
		}
	}
	slices.SortStableFunc(rows, func(a, b Row) int { return strings.Compare(a.Server, b.Server) })
	return rows
}

type program struct {
	Now         time.Time `json:"now"`
	ConfigError string    `json:"config_error,omitempty"`
	Warnings    []string  `json:"warnings,omitempty"`
	IsAll       bool      `json:"is_all"`
}

func (f Fleet) program(r *http.Request) program {
	gateways, err := f.Gateways(r.Context(), pagePatience)
	all := program{Now: time.Now(), IsAll: true}
	if err != nil {
		all.Warnings = []string{err.Error()}
	}
	var refusals []string
	for _, g := range gateways {
		if g.ConfigError != "" {
			refusals = append(refusals, g.Title()+": "+g.ConfigError)
		}
		for _, note := range g.Notes() {
			all.Warnings = append(all.Warnings, g.Title()+": "+note)
		}
	}
	all.ConfigError = strings.Join(refusals, "\n")
	return all
}

// Title names the gateway to a person.
func (g Gateway) Title() string {
	if g.Name == "" {
		return fmt.Sprintf("gateway %d", g.PID)
	}
	return fmt.Sprintf("gateway %d (%s, in %s)", g.PID, g.Name, g.Folder)
}

// Notes is what there is to say of the gateway itself, other than a refused edit.
func (g Gateway) Notes() []string {
	switch {
	case g.Error != "":
		return []string{g.Error}
	case g.Waiting:
		return []string{"no client has connected yet, so no server has been started"}
	}
	return g.Warnings
}

// relay passes a request about one server on to its gateway. If that does not answer, the body is ifGone, or with none an error.
func (f Fleet) relay(route, ifGone string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), pagePatience)
		defer cancel()
		response, err := f.sendByKey(ctx, r.URL.Query().Get("server"), route)
		switch {
		case err != nil && ifGone == "":
			http.Error(w, "the server's gateway does not answer", http.StatusBadGateway)
			return
		case err != nil:
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, ifGone)
			return
		}
		defer response.Body.Close()
		for _, name := range []string{"Content-Type", "Content-Disposition"} {
			w.Header()[name] = response.Header[name]
		}
		w.WriteHeader(response.StatusCode)
		_, _ = io.Copy(w, io.LimitReader(response.Body, maxAnswerBytes)) // fails only if an end has gone
	})
}

// sendByKey dials only a gateway that is found running, since the key comes from a browser.
func (f Fleet) sendByKey(ctx context.Context, key, route string) (*http.Response, error) {
	ids, _ := socket.Find(f.StateDir)
	for _, id := range ids {
		if label, isIts := strings.CutSuffix(key, "/"+id); isIts {
			return f.send(ctx, id, http.MethodGet, route+"?"+url.Values{"server": {label}}.Encode())
		}
	}
	return nil, socket.ErrGone
}
