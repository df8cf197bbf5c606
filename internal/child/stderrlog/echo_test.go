package stderrlog

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

// echoed returns what has been passed on after the writes, each of which is followed by a pause.
func echoed(t *testing.T, pause time.Duration, writes ...string) (text string) {
	synctest.Test(t, func(*testing.T) {
		var out strings.Builder
		l := New(redact.New("hunter2-sesame"))
		l.EchoTo(&out)
		for _, write := range writes {
			_, _ = io.WriteString(l, write)
			time.Sleep(pause)
		}
		time.Sleep(lineWait)
		synctest.Wait()
		text = out.String()
	})
	return text
}

func TestTheEchoIsWhatTheChildWrote(t *testing.T) {
	for want, writes := range map[string][]string{
		"Enter the code WDJB-MJHT: ":  {"Enter the code WDJB-MJHT: "},
		"wait... ok\n\nnext\n":        {"wait", "...", " ok\n\nnext\n"},
		"a\n\nb\n":                    {"a\r", "\n\r\n", "b\r\n"},
		"1%\n2%\n":                    {"\r1%\r2%", "\n"},
		"it is [redacted] now\n":      {"it is hunter", "2-ses", "ame now\n"},
		"token=[redacted] ok\n":       {"token=abc", "def ok\n"},
		"go [redacted]\ngo hunting\n": {"go hunt", "ing\n"},
		"red\n":                       {"\x1b[31mred\x1b[0m\n"},
	} {
		if got := echoed(t, time.Second, writes...); got != want {
			t.Errorf("%q: got %q, want %q", writes, got, want)
		}
	}
}

func TestNoCutLetsASecretThroughTheEcho(t *testing.T) {
	const line = "it is hunter2-sesame\n"
	for cut := range line {
		for _, pause := range []time.Duration{0, time.Second} {
			got := echoed(t, pause, line[:cut], line[cut:])
			assert.Lacks(t, got, "hunt", "same")
			assert.Contains(t, got, "it is [redacted]\n")
		}
	}
	got := echoed(t, 0, strings.Repeat("x", maxEchoedLine-6)+"hunter2-sesame\nnext\n")
	assert.Lacks(t, got, "hunt", "same")
	assert.Contains(t, got, "x[redacted][the rest of a line over 64 KiB was left out]\nnext\n")
}

func TestAnEchoThatIsNotReadHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		l := New(nil)
		l.EchoTo(writer)
		for range 3 * maxQueuedBytes >> 10 {
			_, _ = io.WriteString(l, strings.Repeat("x", 1023)+"\n")
		}
		_, _ = io.WriteString(l, "last words")
		l.Close()
		go func() {
			l.queue.Drain()
			_ = writer.Close()
		}()
		text, _ := io.ReadAll(reader)
		assert.Contains(t, string(text), "was left out, since it was not read", "\nlast words\n")
		if len(text) > maxQueuedBytes+2<<10 {
			t.Errorf("%d bytes were kept", len(text))
		}
	})
}
