package wire

import (
	"bytes"
	"errors"
	"io"
	"regexp"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

const (
	smallBuffer = 2 << 10
	edgeBytes   = 128
	// An overlong line is skipped up to this many times the limit, and is then taken to be endless.
	skipFactor = 16
)

// ErrEndless reports a line that was too long even to skip.
var ErrEndless = errors.New("a line has no end")

// Overlong reports a line over the limit, which has been skipped.
type Overlong struct{ head, tail []byte }

func (*Overlong) Error() string { return "a line is over the limit" }

var (
	leadingID  = regexp.MustCompile(`^\s*\{(?:\s*"jsonrpc"\s*:\s*"2.0"\s*,)?\s*"id"\s*:\s*(\d+)\s*,(?:\s*"jsonrpc"\s*:\s*"2.0"\s*,)?\s*"(?:result|error)"`)
	leadingKey = regexp.MustCompile(`^\s*\{(?:\s*"jsonrpc"\s*:\s*"2.0"\s*,)?\s*"(?:result|error)"`)
	trailingID = regexp.MustCompile(`,\s*"id"\s*:\s*(\d+)\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$`)
)

// ResponseID returns the id of the response that the line held, if its edges show one.
func (o *Overlong) ResponseID() (jsonrpc.ID, bool) {
	found := leadingID.FindSubmatch(o.head)
	if found == nil && leadingKey.Match(o.head) {
		found = trailingID.FindSubmatch(o.tail)
	}
	if found == nil {
		return jsonrpc.ID{}, false
	}
	return parseID(found[1])
}

// LineReader splits a stream at newlines. Between lines it keeps only a small buffer.
type LineReader struct {
	source  io.Reader
	limit   int
	small   []byte
	pending []byte // read but not returned; the room after it is for the next read
	err     error
}

// NewLineReader returns a reader of lines of up to limit bytes.
func NewLineReader(source io.Reader, limit int) *LineReader {
	return &LineReader{source: source, limit: limit, small: make([]byte, smallBuffer)}
}

// Next returns a line without its newline, which the caller owns. A last line needs no newline.
// After an *Overlong, reading can go on.
func (r *LineReader) Next() ([]byte, error) {
	var overlong *Overlong
	for searched, skipped := 0, 0; ; r.fill() {
		i := bytes.IndexByte(r.pending[searched:], '\n')
		if i >= 0 || r.err != nil {
			return r.take(searched, i, overlong)
		}
		if searched = len(r.pending); searched > r.limit {
			if overlong == nil {
				overlong = &Overlong{head: bytes.Clone(r.pending[:min(searched, edgeBytes)])}
			}
			if skipped += searched; skipped/skipFactor > r.limit {
				return nil, ErrEndless
			}
			searched = copy(r.pending, r.pending[max(searched-edgeBytes, 1):])
			r.pending = r.pending[:searched]
		}
	}
}

func (r *LineReader) take(searched, newline int, overlong *Overlong) ([]byte, error) {
	line, rest := r.pending, []byte(nil)
	if newline >= 0 {
		line, rest = r.pending[:searched+newline], r.pending[searched+newline+1:]
	} else if len(line) == 0 {
		return nil, r.err
	}
	if len(line) <= smallBuffer {
		line = append([]byte{}, line...)
	}
	if r.pending = rest; len(rest) < smallBuffer {
		r.pending = r.small[:copy(r.small, rest)]
	}
	if overlong == nil && len(line) > r.limit {
		overlong = &Overlong{head: line[:min(len(line), edgeBytes)]}
	}
	if overlong != nil {
		overlong.tail = line[max(len(line)-edgeBytes, 0):]
		return nil, overlong
	}
	return line[:len(line):len(line)], nil
}

func (r *LineReader) fill() {
	if r.pending == nil {
		r.pending = r.small[:0]
	}
	if n := len(r.pending); n == cap(r.pending) {
		const growth = 4
		r.pending = append(make([]byte, 0, min(n*growth, r.limit)+smallBuffer), r.pending...)
	}
	n, err := r.source.Read(r.pending[len(r.pending):cap(r.pending)])
	r.pending, r.err = r.pending[:len(r.pending)+n], err
}
