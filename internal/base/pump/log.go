package pump

import (
	"context"
	"log/slog"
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
	queue := New(logLimit, func(l logged, missed int) {
		if missed > 0 {
			logger.Warn("log records were dropped because the handler is slow", "count", missed)
		}
		_ = l.handler.Handle(context.Background(), l.record) // as in slog, a log's error has nowhere to go
	})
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

func (q queued) WithAttrs(attrs []slog.Attr) slog.Handler {
	return queued{q.Handler.WithAttrs(attrs), q.queue}
}

func (q queued) WithGroup(name string) slog.Handler {
	return queued{q.Handler.WithGroup(name), q.queue}
}
