package server

import (
	"context"
	"log/slog"
	"time"

	"github.com/mcpkeep/mcpkeep/states"
)

// A journal logs steps: trouble warns once, retries are debug, and a revival is announced once.
type journal struct {
	logger    *slog.Logger
	troubled  bool
	parkedFor string
	unwanted  bool
}

func (j *journal) note(r Record) {
	level, message := j.rate(r)
	if ctx := context.Background(); j.logger.Enabled(ctx, level) {
		attrs := []slog.Attr{slog.String("event", string(r.Input.Event)), slog.String("state", string(r.Outcome.State))}
		if r.Failure != nil {
			attrs = append(attrs, slog.String("cause", r.Failure.Cause), slog.String("error", r.Failure.Error()))
		}
		if !r.NextAttempt.IsZero() {
			attrs = append(attrs, slog.Duration("retry_in", r.NextAttempt.Sub(r.At).Round(time.Millisecond)))
		}
		j.logger.LogAttrs(ctx, level, message, attrs...)
	}
}

func (j *journal) rate(r Record) (slog.Level, string) {
	state, entered := r.Outcome.State, r.Outcome.State != r.Before.State
	isWakeUp := r.Input.Event == states.SelfProbe || r.Input.Event == states.Login
	isRetrying := (state == states.Degraded || state == states.Suspect) && !r.NextAttempt.IsZero()
	unwantedBefore := j.unwanted
	j.unwanted = isWakeUp && !entered
	switch {
	case j.unwanted && !unwantedBefore:
		return slog.LevelInfo, "probes are paused: the config's source no longer enables the server"
	case !entered:
	case state == states.Parked && j.parkedFor != r.Input.Cause:
		j.troubled, j.parkedFor = true, r.Input.Cause
		return slog.LevelWarn, "server parked; its tools are withdrawn until a probe succeeds"
	case isRetrying && !j.troubled:
		j.troubled = true
		return slog.LevelWarn, "server is not connected; retrying"
	case state == states.Proven && j.troubled:
		j.troubled, j.parkedFor = false, ""
		return slog.LevelInfo, "server is back"
	case r.Outcome.Guard == states.Unheard:
		j.troubled = true
		return slog.LevelWarn, "server answers neither a call nor a keepalive; it may be busy"
	case state == states.Connected && !j.troubled:
		return slog.LevelInfo, "server connected"
	}
	return slog.LevelDebug, "lifecycle step"
}
