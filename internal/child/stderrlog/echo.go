package stderrlog

import (
	"bytes"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

const (
	// lineWait is how long the start of a line waits for its end. A prompt has none.
	lineWait      = 200 * time.Millisecond
	maxEchoedLine = 64 << 10
)

// An echo passes the stream on as it comes, redacted. A line is always redacted from its start, even if that has been
// shown, since the rest of a secret cannot be recognised alone. With no out, it does nothing.
type echo struct {
	secrets *redact.Redactor
	out     io.Writer // never blocks

	mu          sync.Mutex
	line        []byte // so far
	shown       string // of that line
	overlong    bool   // the rest of it is left out
	afterReturn bool
	timer       *time.Timer // nil unless some of the line is waiting
}

func (e *echo) write(data []byte) {
	if e.out == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	var whole []byte // the lines of which nothing has been shown, to be redacted together
	for len(data) > 0 {
		end := bytes.IndexAny(data, "\r\n") // a progress bar ends its lines with a return
		if end < 0 {
			e.extend(data)
			break
		}
		e.extend(data[:end])
		isReturn := data[end] == '\r'
		switch {
		case len(e.line) == 0 && (isReturn || e.afterReturn):
		case e.shown == "" && !e.overlong:
			whole = append(append(whole, e.line...), '\n')
		default: // it began in an earlier write, so it is the first
			e.showEnd(e.secrets.Text)
		}
		e.afterReturn = isReturn && (len(e.line) > 0 || e.afterReturn)
		e.forgetLine()
		data = data[end+1:]
	}
	e.send(e.secrets.Text(string(whole)))
	if len(e.line) > 0 && e.timer == nil {
		e.timer = time.AfterFunc(lineWait, e.showStart)
	}
}

func (e *echo) extend(data []byte) {
	room := maxEchoedLine - len(e.line)
	e.line, e.overlong = append(e.line, data[:min(len(data), room)]...), e.overlong || len(data) > room
}

func (e *echo) forgetLine() {
	if e.timer != nil {
		e.timer.Stop()
	}
	e.line, e.shown, e.overlong, e.timer = nil, "", false, nil
}

func (e *echo) showStart() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.timer = nil
	if len(e.line) > 0 {
		e.show(e.secrets.Unfinished(string(e.line)))
	}
}

func (e *echo) showEnd(mask func(string) string) {
	if e.overlong {
		e.show(e.secrets.Unfinished(string(e.line)) + "[the rest of a line over 64 KiB was left out]\n")
	} else {
		e.show(mask(string(e.line)) + "\n")
	}
}

// show sends what is new in the line. If more text has changed how its start is redacted, the line begins again.
func (e *echo) show(line string) {
	news, goesOn := strings.CutPrefix(line, e.shown)
	if !goesOn {
		news = "\n" + line
	}
	e.shown = line
	e.send(news)
}

func (e *echo) send(text string) {
	if text != "" {
		_, _ = io.WriteString(e.out, text) // it never fails
	}
}

// flush ends the last line of a child that has gone.
func (e *echo) flush() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.line) > 0 {
		e.showEnd(e.secrets.Unfinished)
	}
	e.forgetLine()
}
