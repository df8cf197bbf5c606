// Package stderrlog keeps the tail of a child's stderr, and with a state directory a capped log of it.
package stderrlog

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/mcpkeep/mcpkeep/internal/redact"
)

const (
	keptBytes    = 16 << 10 // more than is shown, so that the cut splits no secret
	shownBytes   = 2 << 10
	maxFileBytes = 1 << 20 // and as much again in the previous file
)

// Log is an io.Writer that never fails. It is safe for concurrent use.
type Log struct {
	path    string
	secrets *redact.Redactor

	mu      sync.Mutex
	tail    []byte
	partial []byte // a line that the file is waiting for the end of
	skip    bool   // the rest of an overlong line
}

// New returns a log that also writes to the file at path, unless that is empty.
func New(path string, secrets *redact.Redactor) *Log { return &Log{path: path, secrets: secrets} }

func (l *Log) Write(data []byte) (int, error) {
	l.mu.Lock()
	if l.tail = append(l.tail, data...); len(l.tail) > keptBytes {
		l.tail = append(l.tail[:0], l.tail[len(l.tail)-keptBytes/2:]...)
	}
	lines := l.wholeLines(data)
	l.mu.Unlock()
	l.append(lines)
	return len(data), nil
}

// wholeLines holds back a line's start, since only a whole line can be redacted.
func (l *Log) wholeLines(data []byte) (lines []byte) {
	if l.path == "" {
		return nil
	}
	for piece := range bytes.Lines(data) {
		if !l.skip {
			l.partial = append(l.partial, piece...)
		}
		if len(l.partial) > keptBytes {
			l.partial, l.skip = []byte("[a line over 16 KiB was left out]\n"), true
		}
		if piece[len(piece)-1] == '\n' {
			lines, l.partial, l.skip = append(lines, l.partial...), nil, false
		}
	}
	return lines
}

// append gives up quietly: a full disk must not stop stderr from being drained.
func (l *Log) append(lines []byte) {
	if len(lines) == 0 || os.MkdirAll(filepath.Dir(l.path), 0o700) != nil {
		return
	}
	text := l.secrets.Text(string(lines))
	if info, err := os.Stat(l.path); err == nil && info.Size()+int64(len(text)) > maxFileBytes {
		_ = os.Rename(l.path, l.path+".1")
	}
	if f, err := os.OpenFile(l.path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600); err == nil {
		_, _ = f.WriteString(text)
		_ = f.Close()
	}
}

// Flush writes out a last line that had no newline.
func (l *Log) Flush() {
	l.mu.Lock()
	partial := l.partial
	l.partial, l.skip = nil, false
	l.mu.Unlock()
	if len(partial) > 0 {
		l.append(append(bytes.TrimSuffix(partial, []byte("\n")), '\n'))
	}
}

// Reset forgets the tail, for a new child.
func (l *Log) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail = nil
}

// Tail returns the last 2 KiB, redacted.
func (l *Log) Tail() string {
	l.mu.Lock()
	raw := string(l.tail)
	l.mu.Unlock()
	if raw == "" {
		return ""
	}
	text := strings.TrimSpace(l.secrets.Text(raw))
	if len(text) > shownBytes {
		text = "…" + strings.ToValidUTF8(text[len(text)-shownBytes:], "")
	}
	return text
}
