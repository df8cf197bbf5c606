package main

import (
	"context"
	"log/slog"
	"slices"
)

// printedElsewhere are the log's messages about a config's problems, which every command prints itself, and a server's own
// log, which goes to the gateway's client.
var printedElsewhere = []string{"config", "server not started", "server log"}

// warnings prints the supervisor's warnings without -v: that a pin withholds a tool, say, or that a token was not revoked.
type warnings struct {
	to     *console
	server string // with its colon
}

func (warnings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (w warnings) WithGroup(string) slog.Handler { return w }

func (w warnings) WithAttrs(details []slog.Attr) slog.Handler {
	for _, detail := range details {
		if detail.Key == "server" {
			w.server = cell(detail.Value.String()) + ": "
		}
	}
	return w
}

func (w warnings) Handle(_ context.Context, record slog.Record) error {
	text, isNews := w.server+record.Message, !slices.Contains(printedElsewhere, record.Message)
	record.Attrs(func(detail slog.Attr) bool {
		switch detail.Key {
		case "event": // a change of state, which reportTrouble prints
			isNews = false
		case "server":
		default:
			text += ": " + detail.Value.String()
		}
		return isNews
	})
	if isNews {
		w.to.warn(block(text))
	}
	return nil
}
