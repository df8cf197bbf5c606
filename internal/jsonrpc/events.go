package jsonrpc

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
)

// ErrEventTooLarge reports a server-sent event over the limit.
var ErrEventTooLarge = errors.New("an event is over the limit")

// Event is one server-sent event.
type Event struct {
	Name, ID, Retry string
	// HasID tells an empty id, which clears the stream's last one, from none.
	HasID bool
	Data  []byte
	// Bare is set if the data was a line of JSON with no field's name: the body is no event stream at all.
	Bare bool
}

// HoldsMessage reports whether the event is meant to carry JSON-RPC.
func (e *Event) HoldsMessage() bool { return len(e.Data) > 0 && (e.Name == "" || e.Name == "message") }

// maxLooks bounds how often one event's data is parsed to see whether it is whole.
const maxLooks = 8

// EventReader splits a text/event-stream, as the WHATWG's HTML standard defines it. Some servers leave out the
// blank line after a message, so an event also ends when its data is whole JSON and nothing more has arrived.
type EventReader struct {
	lines *LineReader
	limit int
	looks int
}

// NewEventReader returns a reader of events with up to limit bytes of data.
func NewEventReader(source io.Reader, limit int, hint *SizeHint) *EventReader {
	r := &EventReader{lines: NewLineReader(&newlines{source: source}, limit+len("data: "), hint), limit: limit}
	r.lines.isWhole = func(line []byte) bool {
		data, isData := bytes.CutPrefix(line, []byte("data:"))
		return isData && r.isWhole(data)
	}
	return r
}

func (r *EventReader) isWhole(data []byte) bool {
	if r.looks == maxLooks || !bytes.HasSuffix(data, []byte("}")) {
		return false
	}
	if !json.Valid(data) {
		r.looks++
		return false
	}
	return true
}

// Next returns the next event that has a field. One that the stream ends in is returned too.
// After an error that holds an *Overlong, reading can go on.
func (r *EventReader) Next() (Event, error) {
	var event Event
	r.looks = 0
	for started := false; ; {
		if len(r.lines.pending) == 0 && r.isWhole(event.Data) {
			return event, nil
		}
		line, err := r.lines.Next()
		if overlong, ok := errors.AsType[*Overlong](err); ok {
			overlong.head = bytes.TrimPrefix(overlong.head, []byte("data:"))
			return Event{}, errors.Join(ErrEventTooLarge, overlong)
		}
		if errors.Is(err, ErrEndless) {
			return Event{}, ErrEventTooLarge
		}
		line = bytes.TrimPrefix(line, []byte("\uFEFF"))
		endsEvent := len(line) == 0 && (err == nil || errors.Is(err, io.EOF))
		if started && endsEvent {
			if err != nil && len(event.Data) > 0 && !json.Valid(event.Data) {
				event.ID, event.HasID = "", false // it was cut short, so a resumed stream must bring it again
			}
			return event, nil
		}
		if err != nil {
			return Event{}, err
		}
		if event.add(line) {
			started = true
		}
		if len(event.Data) > r.limit {
			return Event{}, ErrEventTooLarge
		}
	}
}

// add reads one line into the event, and reports whether it was a field.
func (e *Event) add(line []byte) bool {
	field, value, _ := bytes.Cut(line, []byte(":"))
	value = bytes.TrimPrefix(value, []byte(" "))
	switch string(field) {
	case "event":
		e.Name = string(value)
	case "id":
		if bytes.IndexByte(value, 0) < 0 {
			e.ID, e.HasID = string(value), true
		}
	case "retry":
		e.Retry = string(value)
	case "data":
		if e.Data == nil {
			e.Data = value
		} else {
			e.Data = append(append(e.Data, '\n'), value...)
		}
	default:
		if e.Data != nil || !bytes.HasPrefix(line, []byte("{")) {
			return false
		}
		e.Data, e.Bare = line, true
	}
	return true
}

// newlines turns each of an event stream's three line endings, CRLF, CR and LF, into LF.
type newlines struct {
	source  io.Reader
	afterCR bool
}

func (n *newlines) Read(buffer []byte) (int, error) {
	size, err := n.source.Read(buffer)
	kept := 0
	for rest := buffer[:size]; len(rest) > 0; {
		if n.afterCR && rest[0] == '\n' {
			rest = rest[1:]
		}
		var text []byte
		text, rest, n.afterCR = bytes.Cut(rest, []byte("\r"))
		if len(text) == size {
			return size, err // the usual case, with nothing to move
		}
		kept += copy(buffer[kept:], text)
		if n.afterCR {
			buffer[kept] = '\n'
			kept++
		}
	}
	return kept, err
}
