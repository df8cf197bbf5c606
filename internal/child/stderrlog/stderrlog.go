// Package stderrlog keeps the tail of a child's stderr, and with a state directory a capped log of it.
// It can also pass the stream on as it comes.
package stderrlog

import (
	"io"
	"slices"
	"sync"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

// keptBytes is more than is shown, since the line that a cut splits is not.
const keptBytes = 16 << 10

// Log is an io.Writer that never fails. It is safe for concurrent use.
//
// mu guards the tail and the aside. The file has its own lock, and the two are never held together, so
// that a slow disk does not hold up Tail.
type Log struct {
	secrets *redact.Redactor
	file    logFile
	echo    echo
	queue   *Queue // nil unless there is an echo

	mu    sync.Mutex
	tail  tail
	aside *tail // the tail as it was when the open aside began
}

// New returns a log that keeps only the tail, until LogTo or EchoTo is called.
func New(secrets *redact.Redactor) *Log {
	return &Log{secrets: secrets, file: logFile{secrets: secrets}}
}

// LogTo has the stream written to the file at path too, unless that is empty. It must come before the first Write.
func (l *Log) LogTo(path string) { l.file.path = path }

// EchoTo has the stream passed on to out, redacted, even a line that has no end yet. It must come before the first Write.
func (l *Log) EchoTo(out io.Writer) {
	l.queue = NewQueue(out)
	l.echo.secrets, l.echo.out = l.secrets, l.queue
}

// Close gives the echo a second to deliver the last words.
func (l *Log) Close() {
	if l.queue != nil {
		l.echo.flush()
		l.queue.Drain()
	}
}

func (l *Log) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, keptBytes) { // one huge write must not pass the caps
		l.mu.Lock()
		l.tail.write(piece)
		l.mu.Unlock()
		l.echo.write(piece)
		l.file.write(piece)
	}
	return len(data), nil
}

// Flush writes out a last line that had no newline.
func (l *Log) Flush() {
	l.echo.flush()
	l.file.flush()
}

// Reset forgets the tail, for a new child.
func (l *Log) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail, l.aside = tail{}, nil
}

// Aside begins a span that may turn out to be noise. end(false) takes the span out of the tail, and
// brings back what came before it; end(true) keeps it. The file has it either way. After a Reset or
// another Aside, end does nothing.
func (l *Log) Aside() (end func(keep bool)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.tail.clone()
	l.aside = before
	return func(keep bool) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.aside != before {
			return
		}
		l.aside = nil
		if !keep {
			l.tail.rewind(before, l.secrets)
		}
	}
}

// Tail returns the last 2 KiB, redacted.
func (l *Log) Tail() string {
	l.mu.Lock()
	snapshot := l.tail.clone()
	l.mu.Unlock()
	return snapshot.show(l.secrets)
}
