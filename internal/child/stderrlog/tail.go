package stderrlog

import (
	"bytes"
	"slices"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

const shownBytes = 2 << 10

// A tail is the end of the stream as the child wrote it. It is redacted only when it is shown, and it
// never shows a line that has lost its start, since half of a secret cannot be recognised.
type tail struct {
	raw      []byte
	cut      bool // raw has lost its start
	skipping bool // the start of the current line was left out, so its rest is too
	written  int  // bytes offered so far
}

func (t *tail) write(data []byte) {
	t.written += len(data)
	if t.skipping {
		var lineEnded bool
		_, data, lineEnded = bytes.Cut(data, []byte("\n"))
		t.skipping = !lineEnded
	}
	t.raw = append(t.raw, data...)
	if len(t.raw) > keptBytes {
		t.raw = append(t.raw[:0], t.raw[len(t.raw)-keptBytes/2:]...)
		t.cut = true
	}
}

func (t *tail) clone() *tail {
	snapshot := *t
	snapshot.raw = slices.Clone(t.raw)
	return &snapshot
}

func (t *tail) endsInMidLine() bool {
	return len(t.raw) > 0 && t.raw[len(t.raw)-1] != '\n'
}

// rewind leaves out all that was written since the snapshot.
func (t *tail) rewind(snapshot *tail, secrets *redact.Redactor) {
	if t.written == snapshot.written {
		return
	}
	t.skipping = t.skipping || t.endsInMidLine()
	t.raw, t.cut = snapshot.raw, snapshot.cut
	if t.endsInMidLine() { // this line will never be whole
		start := bytes.LastIndexByte(t.raw, '\n') + 1
		t.raw = append(t.raw[:start], secrets.Unfinished(string(t.raw[start:]))+"\n"...)
	}
}

func (t *tail) show(secrets *redact.Redactor) string {
	raw := string(t.raw)
	if raw == "" {
		return ""
	}
	if t.cut {
		raw = raw[strings.IndexAny(raw+"\n", "\r\n"):]
	}
	text := strings.TrimSpace(secrets.Unfinished(raw))
	if t.cut && text == "" {
		return "[a line over 8 KiB was left out]"
	}
	if len(text) > shownBytes {
		return "…" + strings.ToValidUTF8(text[len(text)-shownBytes:], "")
	}
	return text
}
