package jsonrpc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

// Stream reads a child's stdout. It holds what one line needs to know of those before it.
type Stream struct {
	lines   *LineReader
	limit   int
	receive func(Message)
	noise   func()

	frame framing
	// indented holds the lines so far of an object that is spread over several.
	indented []byte
	// opening holds the last lines that were skipped, until the first message has come.
	opening   []string
	hasSpoken bool
}

// NewStream returns a stream that calls receive for each message, and noise for each other line that is not blank.
func NewStream(source io.Reader, limit int, receive func(Message), noise func()) *Stream {
	s := &Stream{lines: NewLineReader(source, limit, &SizeHint{}), limit: limit, noise: noise}
	s.receive = func(m Message) {
		s.opening, s.hasSpoken = nil, true
		receive(m)
	}
	return s
}

// Explain adds to the failure that ended a stream what the child printed, if that was never a message: Python
// programs often print their error on stdout. The text has not been redacted.
func (s *Stream) Explain(end *fault.Error) *fault.Error {
	if len(s.opening) == 0 {
		return end
	}
	explained := *end
	explained.Err = fmt.Errorf("%w; stdout: %s", end.Err, strings.Join(s.opening, "\n"))
	return &explained
}

// keep leaves out a long line, since half of a secret could not be redacted.
func (s *Stream) keep(line []byte) {
	const mostLines, longestLine = 4, 400
	if !s.hasSpoken && len(line) <= longestLine {
		s.opening = append(s.opening[max(len(s.opening)+1-mostLines, 0):], string(bytes.TrimSpace(line)))
	}
}

// ReadLine deals with one line. An error is the stream's end, and every later call returns it too.
func (s *Stream) ReadLine() error {
	line, err := s.lines.nextSized(s.frame.bodyLength() - len(s.indented))
	overlong, isOverlong := errors.AsType[*Overlong](err)
	switch {
	case err == nil:
		s.read(line)
	case isOverlong:
		s.skip(overlong)
	default:
		s.dropIndented()
		return err
	}
	return nil
}

func (s *Stream) skip(overlong *Overlong) {
	s.dropIndented()
	s.frame = framing{}
	if failed, known := overlong.Failure(s.limit); known {
		s.receive(failed)
	} else {
		s.noise()
	}
}

func (s *Stream) read(line []byte) {
	if s.gathers(line) {
		return
	}
	receive := s.receive
	if s.frame.bodyLength() > 0 {
		receive = s.receiveFramed
	}
	if !s.frame.takes(line) && !Decode(line, receive) {
		s.keep(line)
		s.noise()
	}
}

func (s *Stream) receiveFramed(m Message) {
	m.Deviations |= LengthHeader
	s.receive(m)
}

// gathers reports whether a line is part of an indented object, which has a brace alone on its first and
// last lines. Any line that is not indented ends it, so a log that never closes one hides no message.
func (s *Stream) gathers(line []byte) bool {
	text := bytes.TrimRight(line, "\r")
	isIndented := len(text) > 0 && (text[0] == ' ' || text[0] == '\t')
	switch {
	case string(text) == "{":
		s.dropIndented()
	case s.indented == nil:
		return false
	case string(text) == "}":
		s.readIndented()
		return true
	case !isIndented || len(s.indented)+len(line) > s.limit:
		s.dropIndented()
		return false
	}
	s.indented = append(append(s.indented, line...), '\n')
	return true
}

// readIndented takes only a response, and with the doubt of a quoted one: logs are indented far more
// often than replies are.
func (s *Stream) readIndented() {
	s.indented = append(s.indented, '}')
	m, isMessage := decodeOne(s.indented)
	isFramed := s.frame.bodyLength() > 0
	s.frame = framing{}
	m.Deviations |= ManyLines
	switch {
	case isMessage && isFramed:
		s.receiveFramed(m)
	case isMessage && m.IsResponse() && m.Deviations&NoVersion == 0:
		m.Quoted = true
		s.receive(m)
	default:
		s.indented = append(s.indented, '\n')
		s.dropIndented()
	}
	s.indented = nil
}

func (s *Stream) dropIndented() {
	for range bytes.Lines(s.indented) {
		s.noise()
	}
	s.indented = nil
}

// A framing follows the headers that some servers put before a message, as language servers do.
type framing struct {
	length int
	ended  bool // the blank line after the headers has been read
}

var frameHeader = regexp.MustCompile(`(?i)^content-(?:length: *(\d{1,10})|type:.*?)\s*$`)

func (f *framing) bodyLength() int {
	if f.ended {
		return f.length
	}
	return 0
}

// takes reports whether a line is blank or a header, and so no message.
func (f *framing) takes(line []byte) bool {
	line = bytes.TrimSpace(line)
	if len(line) == 0 {
		f.ended = f.length > 0
		return true
	}
	var header [][]byte
	if line[0] != '{' {
		header = frameHeader.FindSubmatch(line)
	}
	switch {
	case header == nil:
		*f = framing{}
	case header[1] != nil:
		length, _ := strconv.Atoi(string(header[1])) // the pattern allows only digits
		*f = framing{length: length}
	}
	return header != nil
}
