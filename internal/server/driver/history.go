package driver

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/machines/lifecycle"
	"github.com/mcpkeep/mcpkeep/internal/machines/trace"
	"github.com/mcpkeep/mcpkeep/states"
)

const historySteps = 64

// Record is one step of the machine.
type Record struct {
	At          time.Time
	Before      lifecycle.Checkpoint
	Input       lifecycle.Input
	Outcome     lifecycle.Outcome
	Failure     *fault.Error
	NextAttempt time.Time
}

// history is a ring of the latest steps.
type history struct {
	mu    sync.Mutex
	ring  []Record
	total int
}

func (h *history) add(r Record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.total < historySteps {
		h.ring = append(h.ring, r)
	} else {
		h.ring[h.total%historySteps] = r
	}
	h.total++
}

// History returns the latest steps, oldest first, and how many came before them.
func (s *Server) History() (records []Record, earlier int) {
	h := &s.history
	h.mu.Lock()
	defer h.mu.Unlock()
	earlier = h.total - len(h.ring)
	oldest := earlier % historySteps
	return slices.Concat(h.ring[oldest:], h.ring[:oldest]), earlier
}

// Trace returns the latest steps as a trace that replays by itself.
func (s *Server) Trace() *trace.Trace {
	records, earlier := s.History()
	t := &trace.Trace{Policy: s.policy}
	if earlier > 0 {
		t.From = &records[0].Before
	}
	for _, r := range records {
		t.Steps = append(t.Steps, trace.Step{Input: r.Input, Outcome: r.Outcome})
	}
	return t
}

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
	unwantedBefore := j.unwanted
	j.unwanted = r.Input.Event == states.SelfProbe && !entered
	switch {
	case j.unwanted && !unwantedBefore:
		return slog.LevelInfo, "probes are paused: the config's source no longer enables the server"
	case !entered:
	case state == states.Parked && j.parkedFor != r.Input.Cause:
		j.troubled, j.parkedFor = true, r.Input.Cause
		return slog.LevelWarn, "server parked; its tools are withdrawn until a probe succeeds"
	case (state == states.Degraded || state == states.Suspect) && !j.troubled && !r.NextAttempt.IsZero():
		j.troubled = true
		return slog.LevelWarn, "server is not connected; retrying"
	case state == states.Proven && j.troubled:
		j.troubled, j.parkedFor = false, ""
		return slog.LevelInfo, "server is back"
	case state == states.Connected && !j.troubled:
		return slog.LevelInfo, "server connected"
	}
	return slog.LevelDebug, "lifecycle step"
}
