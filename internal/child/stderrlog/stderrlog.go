// Package stderrlog keeps the tail of a child's stderr, and with a state directory a capped log of it.
package stderrlog

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

const (
	keptBytes    = 16 << 10 // more than is shown, since the line that the cut splits is not
	shownBytes   = 2 << 10
	maxFileBytes = 1 << 20 // and as much again in the previous file
)

// Log is an io.Writer that never fails. It is safe for concurrent use.
type Log struct {
	path    string
	secrets *redact.Redactor

	file sync.Mutex // apart from mu, so that a slow disk does not hold up Tail

	mu      sync.Mutex
	tail    []byte
	cut     bool   // tail has lost its start
	partial []byte // a line that the file is waiting for the end of
	skip    bool   // the rest of an overlong line
}

// New returns a log that also writes to the file at path, unless that is empty.
func New(path string, secrets *redact.Redactor) *Log { return &Log{path: path, secrets: secrets} }

func (l *Log) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, keptBytes) { // one huge write must not pass the caps
		l.mu.Lock()
		if l.tail = append(l.tail, piece...); len(l.tail) > keptBytes {
			l.tail, l.cut = append(l.tail[:0], l.tail[len(l.tail)-keptBytes/2:]...), true
		}
		lines := l.wholeLines(piece)
		l.mu.Unlock()
		if len(lines) > 0 {
			l.append(l.secrets.Text(string(lines)))
		}
	}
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
func (l *Log) append(text string) {
	l.file.Lock()
	defer l.file.Unlock()
	if os.MkdirAll(filepath.Dir(l.path), 0o700) != nil {
		return
	}
	if info, err := os.Stat(l.path); err == nil && info.Size()+int64(len(text)) > maxFileBytes && os.Rename(l.path, l.path+".1") != nil {
		return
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
		l.append(l.secrets.Unfinished(strings.TrimSuffix(string(partial), "\n")) + "\n")
	}
}

// Reset forgets the tail, for a new child.
func (l *Log) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail, l.cut = nil, false
}

// Tail returns the last 2 KiB, redacted.
func (l *Log) Tail() string {
	l.mu.Lock()
	raw, cut := string(l.tail), l.cut
	l.mu.Unlock()
	if raw == "" {
		return ""
	}
	if cut { // without its start, a secret cannot be recognised
		raw = raw[strings.IndexAny(raw+"\n", "\r\n"):]
	}
	text := strings.TrimSpace(l.secrets.Unfinished(raw))
	if cut && text == "" {
		return "[a line over 8 KiB was left out]"
	}
	if len(text) > shownBytes {
		text = "…" + strings.ToValidUTF8(text[len(text)-shownBytes:], "")
	}
	return text
}
