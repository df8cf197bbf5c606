package stderrlog

import (
	"context"
	"io"
	"strings"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/pump"
)

const (
	maxQueuedBytes  = 1 << 20
	maxQueuedWrites = 16 << 10
	// drainWait is how long the last words may take to be read.
	drainWait = time.Second
)

// Queue is an io.Writer that never blocks or fails, in front of one that may. When 1 MiB is waiting the oldest
// text goes, and a line says so. It is safe for concurrent use.
type Queue struct{ pump *pump.Pump[string] }

// NewQueue returns a queue in front of out. What out cannot take, by an error or a panic, is lost.
func NewQueue(out io.Writer) *Queue {
	midLine := false
	write := func(text string, missed int) {
		if missed > 0 {
			text = "[some of stderr was left out, since it was not read in time]\n" + text
		}
		if missed > 0 && midLine {
			text = "\n" + text
		}
		midLine = !strings.HasSuffix(text, "\n")
		_, _ = io.WriteString(out, text)
	}
	size := func(text string) int { return len(text) }
	return &Queue{pump.NewSized(maxQueuedWrites, maxQueuedBytes, size, pump.Guarded(write, func(error) {}))}
}

func (q *Queue) Write(data []byte) (int, error) {
	if len(data) > 0 {
		q.pump.Push(string(data))
	}
	return len(data), nil
}

// Drain waits until all has been written, for a second at most.
func (q *Queue) Drain() {
	ctx, cancel := context.WithTimeout(context.Background(), drainWait)
	defer cancel()
	q.pump.Flush(ctx.Done())
}
