package wire

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
)

// ReadStream reads a child's stdout to its end, which it returns. It calls receive for each message,
// and noise for each other line that is not blank.
func ReadStream(source io.Reader, limit int, receive func(Message), noise func()) error {
	lines := NewLineReader(source, limit, &SizeHint{})
	var frame framing
	receiveFramed := func(m Message) {
		m.Deviations |= LengthHeader
		receive(m)
	}
	for {
		length := frame.bodyLength()
		line, err := lines.NextSized(length)
		if overlong, ok := errors.AsType[*Overlong](err); ok {
			frame = framing{}
			if id, known := overlong.ResponseID(); known {
				receive(Message{ID: strconv.AppendInt(nil, id, 10), Number: id, Failure: TooLarge(fault.Request, limit)})
			} else {
				noise()
			}
			continue
		}
		if err != nil {
			return err
		}
		if frame.takes(line) {
			continue
		}
		to := receive
		if length > 0 {
			to = receiveFramed
		}
		if !Decode(line, to) {
			noise()
		}
	}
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
