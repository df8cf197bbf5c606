package gateway

import (
	"bytes"
	"slices"
	"sync"
)

const (
	// queuedBytes bounds the messages that wait for a client which is reading, and parkedBytes for one that has no stream.
	queuedBytes = 4 << 20
	parkedBytes = 256 << 10
)

// A queue holds the messages that wait for a stream. It is safe for concurrent use, and never blocks.
type queue struct {
	// ready holds a token while there may be a message.
	ready chan struct{}

	mu    sync.Mutex
	lines [][]byte
	size  int
}

func newQueue() *queue { return &queue{ready: make(chan struct{}, 1)} }

// push makes room by dropping the oldest messages, and reports whether it had to. Word of a changed list goes last,
// since nothing would make up for it.
func (q *queue) push(line []byte, limit int) (dropped bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	defer q.signal()
	if isListChange(line) && slices.ContainsFunc(q.lines, func(waiting []byte) bool { return bytes.Equal(waiting, line) }) {
		return false
	}
	for len(q.lines) == queueLength || len(q.lines) > 0 && q.size+len(line) > limit {
		oldest := slices.IndexFunc(q.lines, func(waiting []byte) bool { return !isListChange(waiting) })
		q.remove(max(oldest, 0))
		dropped = true
	}
	q.lines, q.size = append(q.lines, line), q.size+len(line)
	return dropped
}

// isListChange knows a notification with no params by its end.
func isListChange(line []byte) bool { return bytes.HasSuffix(line, []byte(`/list_changed"}`)) }

// pop returns nil if there is no message.
func (q *queue) pop() []byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines) == 0 {
		return nil
	}
	q.signal()
	return q.remove(0)
}

func (q *queue) remove(i int) []byte {
	line := q.lines[i]
	q.lines, q.size = slices.Delete(q.lines, i, i+1), q.size-len(line)
	return line
}

func (q *queue) signal() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}
