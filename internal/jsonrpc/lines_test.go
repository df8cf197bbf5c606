package jsonrpc

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// chunked gives its text a few bytes at a time.
type chunked struct {
	text string
	size int
}

func (c *chunked) Read(p []byte) (int, error) {
	if c.text == "" {
		return 0, io.EOF
	}
	n := copy(p[:min(len(p), c.size)], c.text)
	c.text = c.text[n:]
	return n, nil
}

// FuzzLineReader compares it with strings.Split, however the reads fall.
func FuzzLineReader(f *testing.F) {
	f.Add("a\n\nbb\r\nlast", uint16(1), uint16(0), uint8(0))
	f.Add("short\n0123456789*\nshort\n*\n", uint16(700), uint16(3000), uint8(200))
	f.Fuzz(func(t *testing.T, text string, chunk, extra uint16, stretch uint8) {
		text = strings.Replace(text, "*", strings.Repeat("x", 20*int(stretch)), 4)
		limit := 2*edgeBytes + int(extra)
		reader := NewLineReader(&chunked{text, int(chunk) + 1}, limit, &SizeHint{})
		var got, want [][]byte
		for line := range strings.Lines(text) {
			line = strings.TrimSuffix(line, "\n")
			next, err := reader.Next()
			_, overlong := errors.AsType[*Overlong](err)
			switch {
			case errors.Is(err, ErrEndless) && len(line) > 4*limit:
				return
			case overlong != (len(line) > limit), err != nil && !overlong:
				t.Fatalf("a line of %d bytes, with a limit of %d, gave %v", len(line), limit, err)
			case !overlong:
				got, want = append(got, next), append(want, []byte(line))
			}
		}
		_, err := reader.Next()
		if !errors.Is(err, io.EOF) || !slices.EqualFunc(got, want, bytes.Equal) {
			t.Fatalf("got %q and then %v, want %q", got, err, want)
		}
	})
}

func TestAnOverlongResponseShowsItsID(t *testing.T) {
	filler := `"` + strings.Repeat("x", 5000) + `"`
	for line, want := range map[string]int64{
		`{"jsonrpc":"2.0","id":7,"result":` + filler + `}`:              7,
		`{"id":"6","error":` + filler + `}`:                             6,
		`{"result":{"a":` + filler + `,"id":5}}`:                        0,
		`{"result":` + filler + `,"jsonrpc":"2.0","id":8}`:              8,
		`{"jsonrpc":"2.0","id":9,"method":"m","params":` + filler + `}`: 0,
	} {
		_, err := NewLineReader(strings.NewReader(line+"\n"), 1000, &SizeHint{}).Next()
		overlong, ok := errors.AsType[*Overlong](err)
		if !ok {
			t.Fatalf("got %v", err)
		}
		if m, known := overlong.Failure(1000); known != (want != 0) || known && m.Number != want {
			t.Errorf("%.40s: got id %v (%v), want %v", line, m.Number, known, want)
		}
	}
}

func TestNoLargeBufferOutlivesItsLine(t *testing.T) {
	reader := NewLineReader(strings.NewReader(strings.Repeat("x", 1<<20)+"\nrest"), 2<<20, &SizeHint{})
	line, err := reader.Next()
	if len(line) != 1<<20 || err != nil || cap(reader.pending) > smallBuffer {
		t.Errorf("read %d bytes, %v, and kept %d", len(line), err, cap(reader.pending))
	}
}

func readEvents(source io.Reader, limit int) (events []Event, err error) {
	for reader := NewEventReader(source, limit, &SizeHint{}); ; {
		event, err := reader.Next()
		if err != nil {
			return events, err
		}
		events = append(events, event)
	}
}

const sampleStream = "\uFEFF: comment\r\n\r\nevent: message\r\nid: 1\r\ndata: a\r\ndata:b\r\n\r\n" +
	"retry: 50\n\nunknown: x\ndata: last"

func TestEventReader(t *testing.T) {
	got, err := readEvents(iotest.OneByteReader(strings.NewReader(sampleStream)), 100)
	want := []Event{{Name: "message", ID: "1", HasID: true, Data: []byte("a\nb")}, {Retry: "50"}, {Data: []byte("last")}}
	if !errors.Is(err, io.EOF) || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	oneLine, manyLines := "data: "+strings.Repeat("x", 101)+"\n\n", strings.Repeat("data: xxxxxxxxxx\n", 11)
	for _, stream := range []string{oneLine, manyLines} {
		if _, err := readEvents(strings.NewReader(stream), 100); !errors.Is(err, ErrEventTooLarge) {
			t.Errorf("%.30q gave %v", stream, err)
		}
	}
}

// write is the plainest way to write an event.
func (e *Event) write() string {
	text := "event: " + e.Name + "\nid: " + e.ID + "\nretry: " + e.Retry + "\n"
	if e.Data != nil {
		text += "data: " + strings.ReplaceAll(string(e.Data), "\n", "\ndata: ") + "\n"
	}
	return text + "\n"
}

// FuzzEventReader checks that an event is within the limit, and is the same one event when written out again.
func FuzzEventReader(f *testing.F) {
	f.Add(sampleStream)
	f.Fuzz(func(t *testing.T, stream string) {
		const limit = 1 << 10
		same := func(a, b string) bool { return strings.ReplaceAll(a, "\r", "") == strings.ReplaceAll(b, "\r", "") }
		events, _ := readEvents(strings.NewReader(stream), limit)
		for _, event := range events {
			again, _ := readEvents(strings.NewReader(event.write()), 2*limit)
			if len(event.Data) > limit || len(again) != 1 || !same(again[0].write(), event.write()) {
				t.Fatalf("%+v came back as %+v", event, again)
			}
		}
	})
}
