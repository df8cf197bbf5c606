package statefile

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

var must = assert.NoError

// Files on disk are found by these, so no release may change them.
func TestDigestAndNameAreStable(t *testing.T) {
	if got := Digest("a", "bc"); got != "5310a58788781ab25d5ad7c3f85035824b4eb7bdfa394e0ac2186271472b5492" || got == Digest("ab", "c") || got == Digest("a", "bc", "") {
		t.Error(got)
	}
	if got := Name("my.server"); got != "my_server-7980e7bcaaca" {
		t.Error(got)
	}
}

func TestNamesAreSafeAndDistinct(t *testing.T) {
	safe := regexp.MustCompile(`^[\w-]{0,40}-[0-9a-f]{12}$`)
	long, seen := strings.Repeat("é", 300), map[string]bool{}
	for _, text := range []string{"", ".", "..", "../../x", `C:\x`, "a/b", "a_b", "A_B", "NUL", "a\x00b", "\xff", long, long + "2"} {
		name := strings.ToLower(Name(text)) // as some file systems see it
		if !safe.MatchString(name) || seen[name] {
			t.Errorf("%q is named %q", text, name)
		}
		seen[name] = true
	}
}

func TestAReaderFindsOneWholeVersion(t *testing.T) {
	const size = 64 << 10
	path := filepath.Join(t.TempDir(), "new", "file")
	must(t, Write(path, make([]byte, size)))
	must(t, os.Chmod(path, 0o644))
	var all sync.WaitGroup
	for writer := range byte(3) {
		all.Go(func() {
			for range 10 {
				if err := Write(path, bytes.Repeat([]byte{writer}, size)); err != nil {
					t.Error(err)
				}
				for range 20 {
					if data, err := Read(path); err != nil || len(data) != size || bytes.Count(data, data[:1]) != size {
						t.Errorf("a torn read of %d bytes: %v", len(data), err)
					}
				}
			}
		})
	}
	all.Wait()
	if runtime.GOOS == "windows" {
		return // it has no such modes
	}
	for path, want := range map[string]os.FileMode{path: 0o600, filepath.Dir(path): 0o700} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%v, %v", info, err)
		}
	}
}

func TestAFailedWriteLeavesNothingBehind(t *testing.T) {
	dir := t.TempDir()
	must(t, Write(filepath.Join(dir, "folder", "file"), nil))
	err := Write(filepath.Join(dir, "folder"), []byte("x"))
	if entries, _ := os.ReadDir(dir); err == nil || len(entries) != 1 {
		t.Errorf("%v, %v", entries, err)
	}
}

func TestALockIsWaitedForUntilTheContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "locks", "s.lock")
		unlock, err := Lock(t.Context(), path)
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		if _, err := Lock(ctx, path); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != time.Second {
			t.Errorf("%v after %v", err, time.Since(start))
		}
		time.AfterFunc(time.Second, unlock)
		again, err := Lock(t.Context(), path)
		must(t, err)
		again()
		if time.Since(start) < 2*time.Second {
			t.Error("two held the lock at once")
		}
	})
}
