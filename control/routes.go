package control

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/debugpage"
	"github.com/mcpkeep/mcpkeep/internal/base/shell"
	"github.com/mcpkeep/mcpkeep/internal/catalog/pins"
	"github.com/mcpkeep/mcpkeep/internal/control/calllog"
	"github.com/mcpkeep/mcpkeep/internal/control/fleet"
	"github.com/mcpkeep/mcpkeep/states"
)

// ServeHTTP serves the status page, which is read-only.
func (h *Host) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	sup := h.supervisor()
	debugpage.Page{Supervisor: sup, ConfigError: h.opts.ConfigError, Routes: map[string]http.Handler{
		"status.json": fleet.JSON(func(*http.Request) []fleet.Row { return h.rows(sup) }),
		"calls.json":  fleet.JSON(func(r *http.Request) []calllog.Call { return h.recent.shown(r.URL.Query().Get("server")) }),
	}}.ServeHTTP(w, r)
}

func (h *Host) socketRoutes() http.Handler {
	routes := http.NewServeMux()
	routes.Handle("/", h)
	routes.Handle("GET /gateway.json", fleet.JSON(func(*http.Request) fleet.Gateway {
		return fleet.Gateway{PID: h.pid, Name: h.opts.Name, Folder: h.folder, Servers: h.rows(h.supervisor())}
	}))
	routes.HandleFunc("POST /restart", func(w http.ResponseWriter, r *http.Request) {
		rows, err := h.restart(r.Context(), r.URL.Query().Get("server"))
		if err != nil {
			http.Error(w, err.Error(), http.StatusConflict)
			return
		}
		fleet.JSON(func(*http.Request) []fleet.Row { return rows }).ServeHTTP(w, r)
	})
	return routes
}

func (h *Host) rows(sup *mcpkeep.Supervisor) []fleet.Row {
	rows := []fleet.Row{}
	if sup == nil {
		return rows
	}
	flags := " --gateway " + strconv.Itoa(h.pid)
	if h.stateDir != fleet.UsualStateDir() {
		flags += " --state-dir " + shell.Word(h.stateDir)
	}
	failures := h.recent.failures()
	for _, status := range sup.Reports() {
		row := fleet.Row{Report: status, Gateway: h.pid, Folder: h.folder, FailedCalls: failures[status.Label()]}
		switch name := shell.Word(pins.Visible(status.Label())); {
		case h.stateDir == "" || status.State == states.Stopped:
		case strings.HasPrefix(name, "-"):
			row.Retry = "mcpkeep restart" + flags + " -- " + name
		default:
			row.Retry = "mcpkeep restart " + name + flags
		}
		rows = append(rows, row)
	}
	return rows
}

// restart returns once the first dial of each instance that label names has ended. The entry's connect_timeout bounds that.
func (h *Host) restart(ctx context.Context, label string) ([]fleet.Row, error) {
	sup := h.supervisor()
	if sup == nil {
		return nil, errors.New("no server has been started yet")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	steps, began := sup.Transitions(ctx), time.Now()
	if err := sup.Reconnect(label); err != nil {
		return nil, err
	}
	isDialling := func(row fleet.Row) bool {
		hasFailed := row.LastIncident != nil && row.LastIncident.At.After(began)
		return row.State == states.Connecting && !hasFailed || row.State == states.Dormant && row.Since.Before(began)
	}
	for {
		rows := slices.DeleteFunc(h.rows(sup), func(row fleet.Row) bool { return row.Server != label && row.Label() != label })
		switch {
		case len(rows) == 0:
			return nil, errors.New("the server was removed while it restarted")
		case !slices.ContainsFunc(rows, isDialling):
			return rows, nil
		}
		if _, isOpen := <-steps; !isOpen {
			return nil, errors.New("the gateway is closing")
		}
	}
}
