package inbound

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"

	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const (
	// MaxNotificationBytes bounds a notification that is passed on, so that a full queue of them is small.
	MaxNotificationBytes = 64 << 10
)

// Hear passes on a notification. A log message goes to the logger too, and only to the user whose call
// caused it, if that is known. Any other goes to every host.
func (h *Handler) Hear(origin Origin, n Notification) {
	isLog := n.Method == jsonrpc.LogMessage
	if isLog {
		h.log(n.Params)
	}
	if n.Params != nil && !Fits(n.Params) {
		n.Params, n.Missed = nil, true
	}
	n.Params = bytes.Clone(n.Params) // so that it does not pin the buffer that it was read into
	switch {
	case isLog && origin.Ambiguous:
	case isLog && origin.Peer != nil && origin.Peer.Hear != nil:
		origin.Peer.Hear(n)
	case isLog && origin.Peer != nil:
		origin.Peer.Host.Hear(n)
	default:
		for _, host := range h.Hosts() {
			host.Hear(n)
		}
	}
}

// Relays reports whether the host is a proxy. Such a one shares no connection.
func (h *Handler) Relays() bool { return h.Hosts()[0].Answer != nil }

// Fits reports whether a notification's params are well formed, and small enough to be passed on.
func Fits(params json.RawMessage) bool {
	return len(params) <= MaxNotificationBytes && fastjson.Valid(params)
}

func (h *Handler) log(params json.RawMessage) {
	ctx := context.Background()
	level := slogLevel(rawjson.TextAt(params, "level"))
	if !h.Logger.Enabled(ctx, level) {
		return
	}
	data := rawjson.Get(params, "data")
	text, isText := rawjson.Text(data)
	if !isText {
		text = string(data)
	}
	name := h.Secrets.Excerpt(rawjson.TextAt(params, "logger"), 100)
	h.Logger.Log(ctx, level, "server log", "logger", name, "text", h.Secrets.Excerpt(text, maxLogCharacters))
}

func slogLevel(name string) slog.Level {
	switch name {
	case "debug":
		return slog.LevelDebug
	case "warning":
		return slog.LevelWarn
	case "error", "critical", "alert", "emergency":
		return slog.LevelError
	}
	return slog.LevelInfo
}

// LogLevel returns the level to ask a server for: the one that the host has chosen, or else the lowest
// that its logger would keep, or "".
func (h *Handler) LogLevel(ctx context.Context) string {
	if chosen := h.Hosts()[0].SessionState().LogLevel; chosen != "" {
		return chosen
	}
	for _, name := range []string{"debug", "info", "warning", "error"} {
		if h.Logger.Enabled(ctx, slogLevel(name)) {
			return name
		}
	}
	return ""
}
