package stderrlog

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/mcpkeep/mcpkeep/internal/base/redact"
)

const secret = "hunter2 correct-horse-battery-staple-and-a-good-deal-more-than-that-QQQQ"

func newLog(t *testing.T) (l *Log, file func() string) {
	l = newFileLog(filepath.Join(t.TempDir(), "logs", "s.log"), redact.New(secret))
	return l, func() string {
		data, _ := os.ReadFile(l.file.path) // a missing file is an empty log
		return string(data)
	}
}

func TestASecretSplitAcrossWritesIsNeverShown(t *testing.T) {
	const line, want = "disk-full " + secret + " token=QQQQ\n", "disk-full [redacted] token=[redacted]"
	for cut := range len(line) {
		l, file := newLog(t)
		fmt.Fprint(l, line[:cut])
		if midway := l.Tail() + file(); strings.Contains(midway, "hunt") || strings.Contains(midway, "Q") {
			t.Fatalf("after %d bytes: %q", cut, midway)
		}
		if fmt.Fprint(l, line[cut:]); l.Tail() != want || file() != want+"\n" {
			t.Fatalf("cut at %d: tail %q, file %q", cut, l.Tail(), file())
		}
	}
}

func TestAChildThatDiesInMidSecret(t *testing.T) {
	l, file := newLog(t)
	fmt.Fprint(l, "using "+secret[:20])
	l.Flush()
	l.Reset()
	if fmt.Fprintln(l, "next child"); file() != "using [redacted]\nnext child\n" || l.Tail() != "next child" {
		t.Errorf("tail %q, file %q", l.Tail(), file())
	}
}

// Masking shrinks these texts so far that the place where the tail was cut would come into view.
func TestTheTailsCutExposesNoSecret(t *testing.T) {
	for _, line := range []string{secret + "\n", secret + "\r", secret, "token=" + strings.Repeat("Q", 100) + "\n"} {
		for shift := range len(line) {
			l := New(redact.New(secret))
			fmt.Fprint(l, strings.Repeat(line, keptBytes/len(line)+1), strings.Repeat(" ", shift))
			if tail := l.Tail(); strings.Contains(tail, "Q") || tail == "" {
				t.Fatalf("%q shifted by %d: %.100q", line, shift, tail)
			}
		}
	}
}

func TestTheTailAndTheLogAreBounded(t *testing.T) {
	l, file := newLog(t)
	fmt.Fprint(l, strings.Repeat(strings.Repeat("日", 333)+"\n", 2500), "the end\n")
	if tail := l.Tail(); len(tail) > 2048+len("…") || len(tail) < 2000 || !strings.HasSuffix(tail, "the end") || !utf8.ValidString(tail) {
		t.Errorf("a tail of %d bytes: %q", len(tail), tail)
	}
	paths, _ := filepath.Glob(l.file.path + "*")
	if len(paths) != 2 || !strings.HasSuffix(file(), "the end\n") {
		t.Errorf("files %q", paths)
	}
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || info.Size() > 1<<20 || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
			t.Errorf("%v, %v", info, err)
		}
	}
}

func TestTheCapHoldsWhenTheLogCannotBeRotated(t *testing.T) {
	l, file := newLog(t)
	if err := os.MkdirAll(l.file.path+".1", 0o700); err != nil {
		t.Fatal(err)
	}
	if fmt.Fprint(l, strings.Repeat(strings.Repeat("-", 999)+"\n", 1200)); len(file()) > 1<<20 {
		t.Errorf("%d bytes", len(file()))
	}
}

func TestAnOverlongLineIsLeftOutWhole(t *testing.T) {
	l, file := newLog(t)
	fmt.Fprint(l, "before\ntoken=", strings.Repeat("Q", 100_000), "\nafter\n")
	if file() != "before\n[a line over 16 KiB was left out]\nafter\n" || l.Tail() != "after" {
		t.Errorf("tail %.100q, file %.100q", l.Tail(), file())
	}
}

func TestAnUnwritableLogStillDrains(t *testing.T) {
	l := newFileLog(filepath.Join(os.Args[0], "not-a-folder", "s.log"), nil)
	if n, err := l.Write([]byte("hello\n")); n != 6 || err != nil || l.Tail() != "hello" {
		t.Errorf("%d, %v, %q", n, err, l.Tail())
	}
}

func TestAnAsideLeavesTheTailAndStaysInTheFile(t *testing.T) {
	l, file := newLog(t)
	fmt.Fprintln(l, "before")
	end := l.Aside()
	fmt.Fprint(l, strings.Repeat("noise\n", keptBytes))
	end(false)
	fmt.Fprintln(l, "after")
	end(false)
	if l.Tail() != "before\nafter" || strings.Count(file(), "noise") != keptBytes {
		t.Errorf("tail %.100q, file %.100q", l.Tail(), file())
	}
}

func TestAnAsideThatIsKeptOrOvertakenChangesNothing(t *testing.T) {
	l, _ := newLog(t)
	end := l.Aside()
	fmt.Fprintln(l, "the cause")
	end(true)
	if l.Tail() != "the cause" {
		t.Errorf("kept: %q", l.Tail())
	}
	end = l.Aside()
	l.Reset()
	fmt.Fprintln(l, "next child")
	end(false)
	if l.Tail() != "next child" {
		t.Errorf("after a reset: %q", l.Tail())
	}
}

func TestTheEdgesOfAnAsideExposeNoSecret(t *testing.T) {
	const text = secret + "\n" + secret + "\nlast\n"
	for from := range 2 * len(secret) {
		for to := from; to < 2*len(secret); to += 7 {
			l := New(redact.New(secret))
			fmt.Fprint(l, text[:from])
			end := l.Aside()
			fmt.Fprint(l, text[from:to])
			end(false)
			fmt.Fprint(l, text[to:])
			tail := l.Tail()
			if strings.Contains(tail, "hunt") || strings.Contains(tail, "Q") || !strings.HasSuffix(tail, "last") {
				t.Fatalf("without bytes %d to %d: %q", from, to, tail)
			}
		}
	}
}

func newFileLog(path string, secrets *redact.Redactor) *Log {
	l := New(secrets)
	l.LogTo(path)
	return l
}
