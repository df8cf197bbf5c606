package wire

import (
	"bytes"
	"errors"
	"io"
)

// ErrEventTooLarge reports a server-sent event over the limit.
var ErrEventTooLarge = errors.New("an event is over the limit")

// Event is one server-sent event.
type Event struct {
	Name, ID, Retry string
	Data            []byte
}

// EventReader splits a text/event-stream.
type EventReader struct {
	lines *LineReader
	limit int
}

// NewEventReader returns a reader of events with up to limit bytes of data.
func NewEventReader(source io.Reader, limit int) *EventReader {
	return &EventReader{NewLineReader(source, limit+len("data: \r")), limit}
}

// Next returns the next event that has a field. One that the stream ends in is returned too.
func (r *EventReader) Next() (Event, error) {
	var e Event
	for started := false; ; {
		line, err := r.lines.Next()
		if _, overlong := errors.AsType[*Overlong](err); overlong || errors.Is(err, ErrEndless) {
			return Event{}, ErrEventTooLarge
		}
		line = bytes.TrimPrefix(bytes.TrimSuffix(line, []byte("\r")), []byte("\uFEFF"))
		switch {
		case started && len(line) == 0 && (err == nil || errors.Is(err, io.EOF)):
			return e, nil
		case err != nil:
			return Event{}, err
		}
		field, value, _ := bytes.Cut(line, []byte(":"))
		switch value = bytes.TrimPrefix(value, []byte(" ")); string(field) {
		case "event":
			e.Name = string(value)
		case "id":
			e.ID = string(value)
		case "retry":
			e.Retry = string(value)
		case "data":
			if e.Data != nil {
				value = append(append(e.Data, '\n'), value...)
			}
			if e.Data = value; len(e.Data) > r.limit {
				return Event{}, ErrEventTooLarge
			}
		default:
			continue
		}
		started = true
	}
}

// Reader returns the event in its stream form.
func (e Event) Reader() io.Reader {
	var head []byte
	for _, field := range [][2]string{{"event: ", e.Name}, {"id: ", e.ID}, {"retry: ", e.Retry}} {
		if field[1] != "" {
			head = append(append(append(head, field[0]...), field[1]...), '\n')
		}
	}
	data := e.Data
	if bytes.IndexByte(data, '\n') >= 0 {
		data = bytes.ReplaceAll(data, []byte("\n"), []byte("\ndata: "))
	}
	return io.MultiReader(bytes.NewReader(append(head, "data: "...)), bytes.NewReader(data), bytes.NewReader([]byte("\n\n")))
}
