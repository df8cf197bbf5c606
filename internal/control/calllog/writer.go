package calllog

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	maxFileBytes = 4 << 20
	// gather is how long a record waits for others to be written with, and so what a crash can lose.
	gather = 100 * time.Millisecond
	// While the disk is slower than the calls, this much waits, and the rest is only counted.
	maxWaiting, maxWaitingBytes = 16 << 10, 16 << 20
)

// A Writer is one process's log. It has no timer or goroutine while nothing waits to be written.
type Writer struct {
	base string

	mu           sync.Mutex
	waiting      []Call
	waitingBytes int
	dropped      int
	timer        *time.Timer
	idle         chan struct{} // nil unless a write is due or under way

	// These belong to the write under way.
	file, size, unwritten int
}

// NewWriter creates nothing until it has a call to write. id must end in 12 or more hex digits, for the sweeper.
func NewWriter(stateDir, id string) *Writer {
	return &Writer{base: filepath.Join(stateDir, folder, id)}
}

// Add never waits for the disk.
func (w *Writer) Add(call Call) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) >= maxWaiting || w.waitingBytes >= maxWaitingBytes {
		w.dropped++
		return
	}
	call.Missed, w.dropped = w.dropped, 0
	w.waiting = append(w.waiting, call)
	w.waitingBytes += len(call.Params) + len(call.Result)
	if w.idle == nil {
		w.idle, w.timer = make(chan struct{}), time.AfterFunc(gather, w.writeWaiting)
	}
}

// Flush returns when every call so far has been written, or given up.
func (w *Writer) Flush(ctx context.Context) error {
	w.mu.Lock()
	idle := w.idle
	if idle != nil && w.timer.Stop() {
		go w.writeWaiting()
	}
	w.mu.Unlock()
	if idle == nil {
		return nil
	}
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the call log is still being written: %w", ctx.Err())
	}
}

func (w *Writer) writeWaiting() {
	w.mu.Lock()
	calls := w.waiting
	w.waiting, w.waitingBytes = nil, 0
	w.mu.Unlock()

	w.write(calls)

	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) > 0 {
		w.timer.Reset(gather)
		return
	}
	close(w.idle)
	w.idle = nil
}

func (w *Writer) write(calls []Call) {
	var lines []byte
	count := 0 // of the calls that lines tell of
	for _, call := range calls {
		call.Missed, w.unwritten = call.Missed+w.unwritten, 0
		encoded, _ := json.Marshal(line{version, call}) // strings, finite numbers and a time of today
		if w.size+len(lines)+len(encoded) >= maxFileBytes {
			w.append(lines, count)
			w.beginNextFile()
			lines, count = nil, 0
		}
		lines, count = append(append(lines, encoded...), '\n'), count+1+call.Missed
	}
	w.append(lines, count)
}

// append opens the file each time, since a sweep or a person may have removed it.
func (w *Writer) append(lines []byte, count int) {
	if len(lines) == 0 {
		return
	}
	_ = os.MkdirAll(filepath.Dir(w.base), 0o700) // the opening says if this failed
	file, err := os.OpenFile(w.path(w.file), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		w.unwritten += count
		return
	}
	written, err := file.Write(lines)
	w.size += written
	if cmp.Or(err, file.Close()) != nil {
		w.unwritten += count
		if written > 0 { // or the next line would be joined to half of this one
			w.beginNextFile()
		}
	}
}

func (w *Writer) beginNextFile() {
	_ = os.Remove(w.path(w.file - 1)) // or else a sweep will
	w.file, w.size = w.file+1, 0
}

func (w *Writer) path(file int) string { return fmt.Sprintf("%s-%d%s", w.base, file, suffix) }
