package jsonrpc

import (
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// chunks gives its text in pieces of random sizes.
type chunks struct {
	text   string
	random *rand.Rand
}

func (c *chunks) Read(buffer []byte) (int, error) {
	if c.text == "" {
		return 0, io.EOF
	}
	n := copy(buffer, c.text[:min(len(c.text), 1+c.random.IntN(12))])
	c.text = c.text[n:]
	return n, nil
}

func TestEventsAreTheSameHoweverLinesEndAndArrive(t *testing.T) {
	lines := []string{
		"\uFEFF: a comment", "event: endpoint", "data: /inbox", "",
		"id: 1", `data: {"a":{}`, `data:}`, "",
		`data: {"b":"}"}`, "id: 2", "",
		"id: 3\x00", `data: {}`, "",
		"id", "",
	}
	want := []string{"/inbox", "{\"a\":{}\n}", `{"b":"}"}`, `{}`}
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		ending := []string{"\n", "\r", "\r\n"}[random.IntN(3)]
		events := NewEventReader(&chunks{strings.Join(lines, ending) + ending, random}, 100, &SizeHint{})
		var data, ids []string
		for event, err := events.Next(); err == nil; event, err = events.Next() {
			if event.Data != nil {
				data = append(data, string(event.Data))
			}
			if event.HasID {
				ids = append(ids, event.ID)
			}
		}
		if !slices.Equal(data, want) || !slices.Equal(ids, []string{"1", "2", ""}) {
			t.Fatalf("with %q: the data %q, and the ids %q", ending, data, ids)
		}
	}
}
