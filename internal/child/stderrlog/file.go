package stderrlog

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

const maxFileBytes = 1 << 20 // and as much again in the previous file

// A logFile holds back the start of a line, since only a whole line can be redacted. With no path, it
// does nothing. mu guards the held line, and is kept while writing so that lines stay in order.
type logFile struct {
	path    string
	secrets *redact.Redactor

	mu       sync.Mutex
	partial  []byte
	overlong bool // the rest of the current line is left out
}

func (f *logFile) write(data []byte) {
	if f.path == "" {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if lines := f.wholeLines(data); len(lines) > 0 {
		f.append(f.secrets.Text(string(lines)))
	}
}

func (f *logFile) flush() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.partial) > 0 {
		line := strings.TrimSuffix(string(f.partial), "\n")
		f.append(f.secrets.Unfinished(line) + "\n")
	}
	f.partial, f.overlong = nil, false
}

func (f *logFile) wholeLines(data []byte) (lines []byte) {
	for piece := range bytes.Lines(data) {
		if !f.overlong {
			f.partial = append(f.partial, piece...)
		}
		if len(f.partial) > keptBytes {
			f.partial = []byte("[a line over 16 KiB was left out]\n")
			f.overlong = true
		}
		if piece[len(piece)-1] == '\n' {
			lines = append(lines, f.partial...)
			f.partial, f.overlong = nil, false
		}
	}
	return lines
}

// append gives up quietly: a full disk must not stop stderr from being drained.
func (f *logFile) append(text string) {
	if err := f.makeRoom(len(text)); err != nil {
		return
	}
	file, err := os.OpenFile(f.path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return
	}
	written, err := file.WriteString(text)
	info, statErr := file.Stat()
	_ = file.Close()
	if err != nil && statErr == nil { // or the next line would be joined to half of this one
		_ = os.Truncate(f.path, info.Size()-int64(written))
	}
}

// makeRoom creates the folder, and moves the file aside if size more bytes would not fit.
func (f *logFile) makeRoom(size int) error {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o700); err != nil {
		return err
	}
	info, err := os.Stat(f.path)
	isFull := err == nil && info.Size()+int64(size) > maxFileBytes
	if isFull {
		return os.Rename(f.path, f.path+PreviousSuffix)
	}
	return nil
}
