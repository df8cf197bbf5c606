package pump

import (
	"context"
	"log/slog"

	"github.com/mcpkeep/mcpkeep/internal/base/guard"
)

const logLimit = 4096

// Logs puts a queue in front of a slog handler, so that a slow log never delays a server.
type Logs struct {
	*Pump[logged]
	// Logger feeds the queue.
	Logger *slog.Logger
}

type logged struct {
	handler slog.Handler
	record  slog.Record
}

// NewLogs returns a queue in front of logger. A nil logger discards.
func NewLogs(logger *slog.Logger) Logs {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	handle := func(l logged, missed int) {
		if missed > 0 {
			logger.Warn("log records were dropped because the handler is slow", "count", missed)
		}
		_ = l.handler.Handle(context.Background(), l.record) // as in slog, a log's error has nowhere to go
	}
	queue := New(logLimit, Guarded(handle, func(error) {})) // nor has its panic
	return Logs{queue, slog.New(queued{logger.Handler(), queue})}
}

type queued struct {
	slog.Handler
	queue *Pump[logged]
}

func (q queued) Handle(_ context.Context, r slog.Record) error {
	q.queue.Push(logged{q.Handler, r.Clone()})
	return nil
}

// The rest run on the goroutine that logs, which may be a server's loop.

func (q queued) Enabled(ctx context.Context, level slog.Level) bool {
	enabled, _ := guard.Call(func() (bool, error) { return q.Handler.Enabled(ctx, level), nil })
	return enabled
}

func (q queued) WithAttrs(attrs []slog.Attr) slog.Handler {
	return q.derive(func() slog.Handler { return q.Handler.WithAttrs(attrs) })
}

func (q queued) WithGroup(name string) slog.Handler {
	return q.derive(func() slog.Handler { return q.Handler.WithGroup(name) })
}

func (q queued) derive(with func() slog.Handler) slog.Handler {
	derived, err := guard.Call(func() (slog.Handler, error) { return with(), nil })
	if err != nil {
		return q
	}
	return queued{derived, q.queue}
}
