package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/mcpkeep/mcpkeep/internal/child/stderrlog"
)

// A sharedStderr is a gateway's stderr, to which it and its children write. A client need not read it, so no write waits.
type sharedStderr struct {
	out io.Writer
	// named is set if a child's lines begin with its server's name.
	named bool

	mu sync.Mutex
	// midLine is whoever has begun a line and not ended it, or nil.
	midLine *stderrWriter
}

// shareStderr sends all that this process writes to stderr the same way, since the children may now fill the pipe.
// restore gives what is left a second to be read.
func (a *app) shareStderr(named bool) (_ *sharedStderr, restore func(), _ error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, nil, fmt.Errorf("making a pipe for stderr: %w", err)
	}
	original := os.Stderr
	queue := stderrlog.NewQueue(original)
	shared := &sharedStderr{out: queue, named: named}
	var copying sync.WaitGroup
	copying.Go(func() {
		defer reader.Close()
		onlyReader := struct{ io.Reader }{reader} // or the file would bring a buffer of 32 KiB
		_, _ = io.CopyBuffer(&stderrWriter{to: shared}, onlyReader, make([]byte, 4<<10))
	})
	redirect := func(to *os.File) {
		a.errs.mu.Lock()
		defer a.errs.mu.Unlock()
		os.Stderr, a.errs.file = to, to
	}
	redirect(writer)
	return shared, func() {
		redirect(original)
		_ = writer.Close() // a pipe has nothing to flush
		copying.Wait()
		queue.Drain()
	}, nil
}

// ofChild is Options.Stderr.
func (s *sharedStderr) ofChild(server string) io.Writer {
	if s.named {
		return &stderrWriter{to: s, prefix: "[" + cell(server) + "] "}
	}
	return &stderrWriter{to: s}
}

// A stderrWriter is one child's, or our own. It never shares a line with another: once interrupted, it goes on in a new line.
type stderrWriter struct {
	to     *sharedStderr
	prefix string
	// interrupted is set if another has ended its line for it. The lock of to guards it.
	interrupted bool
}

func (w *stderrWriter) Write(data []byte) (int, error) {
	s := w.to
	s.mu.Lock()
	defer s.mu.Unlock()
	var text []byte
	for line := range bytes.Lines(data) {
		isEndedAlready := w.interrupted && line[0] == '\n'
		if w.interrupted = false; isEndedAlready {
			continue
		}
		if s.midLine != nil && s.midLine != w {
			text, s.midLine.interrupted = append(text, '\n'), true
		}
		if s.midLine != w {
			text = append(text, w.prefix...)
		}
		text, s.midLine = append(text, line...), w
		if line[len(line)-1] == '\n' {
			s.midLine = nil
		}
	}
	_, err := s.out.Write(text)
	return len(data), err
}
