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
	Data            []byte
	// Bare is set if the data was a line of JSON with no field's name: the body is no event stream at all.
	Bare bool
}

// HoldsMessage reports whether the event is meant to carry JSON-RPC.
func (e *Event) HoldsMessage() bool { return len(e.Data) > 0 && (e.Name == "" || e.Name == "message") }

// EventReader splits a text/event-stream.
type EventReader struct {
	lines *LineReader
	limit int
}

// NewEventReader returns a reader of events with up to limit bytes of data.
func NewEventReader(source io.Reader, limit int, hint *SizeHint) *EventReader {
	return &EventReader{NewLineReader(source, limit+len("data: \r"), hint), limit}
}

// Next returns the next event that has a field. One that the stream ends in is returned too.
// After an error that holds an *Overlong, reading can go on.
func (r *EventReader) Next() (Event, error) {
	var event Event
	for started := false; ; {
		line, err := r.lines.Next()
		if overlong, ok := errors.AsType[*Overlong](err); ok {
			overlong.head = bytes.TrimPrefix(overlong.head, []byte("data:"))
			return Event{}, errors.Join(ErrEventTooLarge, overlong)
		}
		if errors.Is(err, ErrEndless) {
			return Event{}, ErrEventTooLarge
		}
		line = bytes.TrimSuffix(line, []byte("\r"))
		line = bytes.TrimPrefix(line, []byte("\uFEFF"))
		endsEvent := len(line) == 0 && (err == nil || errors.Is(err, io.EOF))
		if started && endsEvent {
			if err != nil && len(event.Data) > 0 && !json.Valid(event.Data) {
				event.ID = "" // it was cut short, so a resumed stream must bring it again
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
		e.ID = string(value)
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
