package textfile

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
)

func TestRead(t *testing.T) {
	const want = "aé\n😀"
	for name, data := range map[string]string{
		"UTF-8":        want,
		"BOM and CRLF": "\uFEFFaé\r\n😀",
		"CR":           "aé\r😀",
		"UTF-16 LE":    "\xff\xfea\x00\xe9\x00\r\x00\n\x00\x3d\xd8\x00\xde",
		"UTF-16 BE":    "\xfe\xff\x00a\x00\xe9\x00\n\xd8\x3d\xde\x00",
	} {
		if got, err := Read(strings.NewReader(data), len(data)); err != nil || string(got) != want {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestReadRefuses(t *testing.T) {
	for _, c := range []struct {
		data  string
		limit int
		want  string
	}{
		{"a\ncaf\xe9", 99, "line 2: " + Advice},
		{"ab\r\n\x00", 99, "line 2: " + Advice},
		{"\xff\xfe\x00\x00a\x00\x00\x00", 99, "line 1: " + Advice}, // UTF-32
		{"a\x00b\x00", 99, "line 1: " + Advice},                    // UTF-16 with no mark
		{"\uFEFFcaf\xe9", 99, "line 1: " + Advice},
		{"abc", 2, "limit of 2 bytes"},
		{strings.Repeat("a", 64<<10+1), 64 << 10, "limit of 64 KiB"},
		{strings.Repeat("a", 1<<20+1), 1 << 20, "limit of 1 MiB"},
	} {
		if _, err := Read(strings.NewReader(c.data), c.limit); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.20q: got %v, want %q", c.data, err, c.want)
		}
	}
}

func TestReadFileKeepsTheCause(t *testing.T) {
	if _, err := ReadFile(filepath.Join(t.TempDir(), "absent"), 1); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
