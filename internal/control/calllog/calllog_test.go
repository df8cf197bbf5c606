package calllog

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

const id = "0123456789abcdef"

var must = assert.NoError

func next(t *testing.T, r *Reader, limit int) []Call {
	t.Helper()
	calls, err := r.Next(limit, func(Call) bool { return true })
	must(t, err)
	return calls
}

func tools(calls []Call) (names string) {
	for _, call := range calls {
		names += call.Tool
	}
	return names
}

func TestVersion1OpensWhole(t *testing.T) {
	at := time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)
	want := []Call{{
		At: at.Add(250 * time.Millisecond), Gateway: 4211, Folder: "/home/ann/shop", Client: "editor", Server: "files",
		Method: "tools/call", Tool: "read", Seconds: 0.012, ParamsBytes: 42, ResultBytes: 1800, Outcome: "ok",
	}, {
		At: at.Add(time.Second), Gateway: 4211, Folder: "/home/ann/shop", Client: "editor", Server: "db", Instance: "editor-2",
		Method: "tools/call", Tool: "query", Seconds: 1.5, ParamsBytes: 16, ResultBytes: 2, Outcome: "server_error",
		Cause: "server_error", Code: -32602, Params: `{"name":"query"}`, Result: "{}", Missed: 3,
	}}
	if got := next(t, NewReader("testdata/v1"), 10); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestACallIsOnDiskInAMomentAndThenNothingIsLeftRunning(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		w := NewWriter(dir, id)
		w.Add(Call{Tool: "a"})
		time.Sleep(gather)
		synctest.Wait()
		if got := tools(next(t, NewReader(dir), 10)); got != "a" || w.timer.Stop() {
			t.Errorf("the log has %q, or the timer is still set", got)
		}
	})
}

func TestTheLogIsBoundedAndAFollowerMissesNothing(t *testing.T) {
	dir := t.TempDir()
	w, follower := NewWriter(dir, id), NewReader(dir)
	const rounds, each = 7, 30
	for range rounds {
		for range each {
			w.Add(Call{Result: strings.Repeat("x", 64<<10)})
		}
		must(t, w.Flush(t.Context()))
		if got := len(next(t, follower, 1000)); got != each {
			t.Fatalf("the follower got %d calls of %d", got, each)
		}
	}
	files, err := os.ReadDir(filepath.Join(dir, folder))
	must(t, err)
	for _, file := range files {
		if info, _ := file.Info(); len(files) != 2 || info.Size() > maxFileBytes {
			t.Errorf("one of %d files has %d bytes", len(files), info.Size())
		}
	}
}

func TestAStuckDiskHoldsUpNoCallAndTheLossIsCounted(t *testing.T) {
	dir := t.TempDir()
	w := NewWriter(dir, id)
	w.idle, w.timer = make(chan struct{}), time.AfterFunc(time.Hour, w.writeWaiting)
	w.timer.Stop() // as it is while a write is under way
	for range maxWaiting + 5 {
		w.Add(Call{})
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := w.Flush(ended); !errors.Is(err, context.Canceled) {
		t.Errorf("Flush returned %v", err)
	}
	w.timer.Reset(0)
	must(t, w.Flush(t.Context()))
	w.Add(Call{At: time.Now()})
	must(t, w.Flush(t.Context()))
	if last := next(t, NewReader(dir), 1)[0]; last.Missed != 5 {
		t.Errorf("got %+v", last)
	}
}

func TestCallsThatCouldNotBeWrittenAreCounted(t *testing.T) {
	dir := t.TempDir()
	inTheWay := filepath.Join(dir, folder)
	must(t, os.WriteFile(inTheWay, nil, 0o600))
	w := NewWriter(dir, id)
	for i := range 3 {
		if i == 2 {
			must(t, os.Remove(inTheWay))
		}
		w.Add(Call{})
		must(t, w.Flush(t.Context()))
	}
	if got := next(t, NewReader(dir), 10); len(got) != 1 || got[0].Missed != 2 {
		t.Errorf("got %+v", got)
	}
}

func TestProcessesAreMergedByTimeAndOddLinesArePassedOver(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	writers := []*Writer{NewWriter(dir, id), NewWriter(dir, "fedcba9876543210")}
	for i, tool := range strings.Split("abcde", "") {
		writers[i%2].Add(Call{At: now.Add(time.Duration(i)), Tool: tool})
		must(t, writers[i%2].Flush(t.Context()))
	}
	odd, lines := filepath.Join(dir, folder, "odd.jsonl"), "\x00\x00\n{}\n"+`{"version":2,"at":7}`+"\n"+`{"version":1,"tool":`
	must(t, os.WriteFile(odd, []byte(lines), 0o600))
	r := NewReader(dir)
	if got := tools(next(t, r, 3)); got != "cde" || r.Newer != 1 {
		t.Errorf("got %q, and %d newer lines", got, r.Newer)
	}
	must(t, os.WriteFile(odd, []byte(lines+`"f"}`+"\n"), 0o600))
	if got := tools(next(t, r, 3)); got != "f" {
		t.Errorf("once the last line was whole, got %q", got)
	}
}
