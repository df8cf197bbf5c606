package filewatch

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/testing/assert"
)

func save(t *testing.T, dir, name, text string) {
	t.Helper()
	path := filepath.Join(dir, name)
	assert.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	assert.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func TestWhatPatternsMatch(t *testing.T) {
	dir := t.TempDir()
	for name := range strings.FieldsSeq(`a.py a.py~ .env .a.py src/b.py src/c.ts src/deep/d.py src/__pycache__/b.pyc
		.venv/e.py node_modules/f.py app/[id]/g.ts`) {
		save(t, dir, name, "")
	}
	_ = os.Symlink(dir, filepath.Join(dir, "src", "circle")) // not every Windows allows it
	for pattern, want := range map[string]string{
		"*.py": "a.py", "./a.p?": "a.py", ".env": ".env", ".*.py": ".a.py", "**/*.py": "a.py src/b.py src/deep/d.py",
		"src": "src/b.py src/c.ts src/deep/d.py", "src/**": "src/b.py src/c.ts src/deep/d.py",
		"src/*.{py,t{s,sx}}": "src/b.py src/c.ts", "**/deep/**/*.py": "src/deep/d.py", "node_modules/*": "node_modules/f.py",
		"app/[id]/*": "app/[id]/g.ts", filepath.Join(dir, "[a-c].py"): "a.py", "*.go": "", "a.py/*": "",
	} {
		assert.NoError(t, Validate([]string{pattern}))
		files, warnings := look(dir, []string{pattern})
		got := strings.ReplaceAll(strings.Join(slices.Sorted(maps.Keys(files)), " "), dir+string(filepath.Separator), "")
		if filepath.ToSlash(got) != want || (len(warnings) > 0) != (want == "") {
			t.Errorf("%s: got %q and %q, want %q", pattern, got, warnings, want)
		}
	}
}

func TestBadPatterns(t *testing.T) {
	for want, patterns := range map[string][]string{
		"is not a path": {""}, "cannot exclude": {"!x"}, "no partner": {"*.{a,b"}, "not a valid pattern": {"src/[a"},
		"more than 64": {strings.Repeat("{a,b}", 30)}, "limit is 64": make([]string, 65), "longer than": {strings.Repeat("a", 5000)},
	} {
		assert.Contains(t, fmt.Sprint(Validate(patterns)), want)
	}
}

func TestTheFilesAreBounded(t *testing.T) {
	dir := t.TempDir()
	for i := range maxFiles + 1 {
		assert.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), nil, 0o600))
	}
	files, warnings := look(dir, []string{"**"})
	assert.Contains(t, fmt.Sprint(len(files), warnings), `10000 ["**" passes the limit of 10000 files`)
	w := walk{files: view{}, names: maxNames - 1}
	w.visit(dir, []string{"*.py"})
	assert.Contains(t, w.overLimit, "100000 names")
}

// following returns a folder whose *.py are followed twice over, and a check on the changes that each follower hears of.
func following(t *testing.T) (dir string, after func(wait time.Duration, want int32)) {
	dir = t.TempDir()
	save(t, dir, "a.py", "")
	var group Group
	var heard [2]atomic.Int32
	for i := range heard {
		t.Cleanup(group.Follow(dir, []string{"**/*.py"}, slog.New(slog.DiscardHandler), func() { heard[i].Add(1) }))
	}
	if len(group.watches) != 1 {
		t.Errorf("%d watchers for one set of patterns", len(group.watches))
	}
	synctest.Wait()
	return dir, func(wait time.Duration, want int32) {
		t.Helper()
		time.Sleep(wait)
		synctest.Wait()
		for i := range heard {
			if got := heard[i].Swap(0); got != want {
				t.Fatalf("heard of %d changes, want %d", got, want)
			}
		}
	}
}

func TestABurstIsOneChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, after := following(t)
		save(t, dir, "notes.txt", "")
		after(time.Second, 0)
		for i := range 20 {
			save(t, dir, "a.py", strings.Repeat("x", i+1))
			after(SettleTime/2, 0)
		}
		after(time.Minute, 1)
		save(t, dir, "new/b.py", "")
		after(time.Minute, 1)
		assert.NoError(t, os.Remove(filepath.Join(dir, "a.py")))
		after(time.Minute, 1)
	})
}

func TestAFileThatIsStillOpenWaitsButNotForEver(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("not every system shows a file's writers")
	}
	synctest.Test(t, func(t *testing.T) {
		dir, after := following(t)
		file, err := os.Create(filepath.Join(dir, "b.py"))
		assert.NoError(t, err)
		defer file.Close()
		after(longestBurst-time.Second, 0)
		after(time.Minute, 1)
	})
}

func TestEndlessChangesAreSlowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, after := following(t)
		for i := range restlessRun + 1 {
			save(t, dir, "a.py", strings.Repeat("x", i+1))
			after(time.Second, 1)
		}
		save(t, dir, "a.py", "")
		after(restlessRest-time.Second, 0)
		after(2*time.Second, 1)
	})
}
