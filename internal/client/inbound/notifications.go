package inbound

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"slices"

	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// maxNotificationBytes bounds a notification that is passed on, so that a full queue of them is small.
const maxNotificationBytes = 64 << 10

// Hear passes on a notification. Every host is told of a change to what the server offers, and only the owner of
// anything else. A log message goes to the owner's logger too, and no further if it could be several users'.
func (h *Handler) Hear(origin Origin, n Notification) {
	isLog, hosts := n.Method == jsonrpc.LogMessage, h.ownersOf(origin)
	switch n.Method {
	case jsonrpc.ToolsChanged, jsonrpc.PromptsChanged, jsonrpc.ResourcesChanged, jsonrpc.ResourceUpdated:
		hosts = h.Hosts()
	case jsonrpc.LogMessage:
		for _, host := range hosts {
			h.log(host.Logger, n.Params)
		}
	}
	if n.Params != nil && !Fits(n.Params) {
		n.Params, n.Missed = nil, true
	}
	n.Params = bytes.Clone(n.Params) // so that it does not pin the buffer that it was read into
	switch {
	case isLog && origin.Ambiguous:
	case isLog && origin.Peer != nil && origin.Peer.Hear != nil:
		origin.Peer.Hear(n)
	default:
		for _, host := range hosts {
			host.Hear(n)
		}
	}
}

// Relays reports whether the host is a relay, which passes questions on to a client of its own.
// A relay never shares a connection with another host.
func (h *Handler) Relays() bool { return h.Hosts()[0].Answer != nil }

// Fits reports whether a notification's params are well formed, and small enough to be passed on.
func Fits(params json.RawMessage) bool {
	return len(params) <= maxNotificationBytes && fastjson.Valid(params)
}

func (h *Handler) log(logger *slog.Logger, params json.RawMessage) {
	ctx := context.Background()
	level := slogLevel(rawjson.TextAt(params, "level"))
	if !logger.Enabled(ctx, level) {
		return
	}
	data := rawjson.Get(params, "data")
	text, isText := rawjson.Text(data)
	if !isText {
		text = string(data)
	}
	name := h.Secrets.Excerpt(rawjson.TextAt(params, "logger"), 100)
	logger.Log(ctx, level, "server log", "logger", name, "text", h.Secrets.Excerpt(text, maxLogCharacters))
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
// that any host's logger would keep, or "". A relay's logger does not count, since the messages are for its client.
func (h *Handler) LogLevel(ctx context.Context) string {
	if chosen := h.Hosts()[0].SessionState().LogLevel; chosen != "" || h.Relays() {
		return chosen
	}
	for _, name := range []string{"debug", "info", "warning", "error"} {
		if slices.ContainsFunc(h.Hosts(), func(host *Host) bool { return host.Logger.Enabled(ctx, slogLevel(name)) }) {
			return name
		}
	}
	return ""
}
