package jsonrpc

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"sync/atomic"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
)

const (
	smallBuffer = 1 << 10
	edgeBytes   = 128
	// An overlong line is skipped up to this many times the limit, and is then taken to be endless.
	skipFactor = 16
	// maxGuess bounds the buffer that is made for a line on the strength of the one before it.
	maxGuess = 8 << 20
)

// ErrEndless reports a line that was too long even to skip.
var ErrEndless = errors.New("a line has no end")

// Overlong reports a line over the limit, which has been skipped.
type Overlong struct{ head, tail []byte }

func (*Overlong) Error() string { return "a line is over the limit" }

// ID is [IDAtEdges] for the line.
func (o *Overlong) ID() (id json.RawMessage, isResponse bool) { return IDAtEdges(o.head, o.tail) }

// Failure returns a failed response in place of the one that the line held, if its edges show one to a request of ours.
func (o *Overlong) Failure(limit int) (m Message, known bool) {
	id, isResponse := o.ID()
	m = Message{ID: id, Failure: TooLarge(fault.Request, limit)}
	m.readNumber()
	return m, isResponse && m.Number != 0
}

const (
	plainValue  = `(?:"[^"\\]*"|-?\d+)`
	plainMember = `\s*"\w+"\s*:\s*` + plainValue + `\s*`
)

var (
	idInHead     = regexp.MustCompile(`^\s*\{(?:` + plainMember + `,)*?\s*"id"\s*:\s*(` + plainValue + `)\s*,`)
	idInTail     = regexp.MustCompile(`,\s*"id"\s*:\s*(` + plainValue + `)\s*(?:,` + plainMember + `)*\}\s*$`)
	responseHead = regexp.MustCompile(`^\s*\{(?:` + plainMember + `,)*\s*"(?:result|error)"\s*:`)
)

// IDAtEdges returns the id of a message that is too large to read, if its first or last bytes show one.
func IDAtEdges(head, tail []byte) (id json.RawMessage, isResponse bool) {
	found := idInHead.FindSubmatch(head)
	if found == nil {
		found = idInTail.FindSubmatch(tail)
	}
	if found != nil && len(found[1]) <= MaxIDBytes && json.Valid(found[1]) {
		id = bytes.Clone(found[1])
	}
	return id, responseHead.Match(head)
}

// SizeHint remembers how long a connection's last long line was. The next is often as long, and a
// buffer of that size spares growing one in steps. Readers may share it.
type SizeHint struct{ bytes atomic.Int64 }

// LineReader splits a stream at newlines. Between lines it keeps only a small buffer.
type LineReader struct {
	source  io.Reader
	limit   int
	hint    *SizeHint
	small   []byte
	pending []byte // read but not returned; the room after it is for the next read
	err     error
	// overlong is set while a line is being skipped, and skipped is how much of it has been.
	overlong *Overlong
	skipped  int
	// isWhole, if not nil, may end a line that has no newline yet, before the reader waits for more.
	isWhole func(line []byte) bool
}

// NewLineReader returns a reader of lines of up to limit bytes.
func NewLineReader(source io.Reader, limit int, hint *SizeHint) *LineReader {
	small := make([]byte, 0, smallBuffer)
	return &LineReader{source: source, limit: limit, hint: hint, small: small, pending: small}
}

// Next returns a line without its newline, which the caller owns. A last line needs no newline.
// After an *Overlong, reading can go on.
func (r *LineReader) Next() ([]byte, error) { return r.nextSized(0) }

// nextSized is Next for a message whose length a header has given, and that may have no newline.
// Servers also count characters for bytes, so it may be longer, and ends where its JSON does.
func (r *LineReader) nextSized(length int) ([]byte, error) {
	for searched := 0; ; {
		newline := bytes.IndexByte(r.pending[searched:], '\n')
		end := len(r.pending)
		if newline >= 0 {
			end = searched + newline
		}
		if r.overlong == nil && length > 0 && length <= end {
			if size := messageEnd(r.pending[:end], length); size > 0 {
				return r.take(size, size)
			}
		}
		switch {
		case newline >= 0:
			return r.take(end, end+1)
		case r.err != nil && end == 0:
			return nil, r.err
		case r.err != nil:
			return r.take(end, end)
		case end > r.limit:
			r.skipPending()
		case r.isWhole != nil && r.overlong == nil && end > 0 && r.isWhole(r.pending):
			return r.take(end, end)
		}
		searched = len(r.pending)
		r.fill()
	}
}

// skipPending keeps only the edges of a line that is over the limit.
func (r *LineReader) skipPending() {
	size := len(r.pending)
	if r.overlong == nil {
		r.overlong = &Overlong{head: bytes.Clone(r.pending[:min(size, edgeBytes)])}
	}
	r.skipped += size
	if r.skipped/skipFactor > r.limit {
		r.pending, r.err = nil, ErrEndless
		return
	}
	kept := copy(r.pending, r.pending[max(size-edgeBytes, 1):])
	r.pending = r.pending[:kept]
}

// messageEnd returns where a message of about that length ends in a line, or -1.
func messageEnd(line []byte, length int) int {
	if line[0] == '}' && length == 1 { // the last line of an indented one
		return 1
	}
	const mostBytesPerCharacter = 4
	start := rawjson.SkipSpace(line, 0)
	end, depth := rawjson.ValueEnd(line[:min(len(line), mostBytesPerCharacter*length)], start)
	if depth == 0 || end < length {
		return -1
	}
	return end
}

// take returns the bytes before end, and keeps those from next on.
func (r *LineReader) take(end, next int) ([]byte, error) {
	overlong := r.overlong
	r.overlong, r.skipped = nil, 0
	line, rest := r.pending[:end:end], r.pending[next:]
	if len(line) <= smallBuffer {
		line = append([]byte{}, line...) // so that it neither shares the small buffer nor pins a large one
	} else {
		r.hint.bytes.Store(int64(min(len(line), maxGuess)))
	}
	r.pending = rest
	if len(rest) < smallBuffer {
		r.pending = r.small[:copy(r.small[:smallBuffer], rest)]
	}
	if overlong == nil && len(line) > r.limit {
		overlong = &Overlong{head: line[:min(len(line), edgeBytes)]}
	}
	if overlong != nil {
		overlong.tail = line[max(len(line)-edgeBytes, 0):]
		return nil, overlong
	}
	return line, nil
}

// fill reads once more, unless the stream has ended.
func (r *LineReader) fill() {
	if r.err != nil {
		return
	}
	if full := len(r.pending); full == cap(r.pending) {
		const growth = 4
		size := max(full*growth, int(r.hint.bytes.Load()))
		r.pending = append(make([]byte, 0, min(size, r.limit)+smallBuffer), r.pending...)
	}
	n, err := r.source.Read(r.pending[len(r.pending):cap(r.pending)])
	r.pending = r.pending[:len(r.pending)+n]
	r.err = err
}
