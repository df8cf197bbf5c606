package statefile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// plant makes a sparse file that was last used so long ago.
func plant(t *testing.T, path string, size int64, age time.Duration) string {
	t.Helper()
	err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600),
		os.Truncate(path, size), os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func isThere(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestASweepTakesOnlyWhatIsOursAndCanBeLost(t *testing.T) {
	dir, name := t.TempDir(), Name("s")
	stays := map[string]bool{
		"logs/" + name + ".log": false, "logs/" + name + ".log.1": false, "tools/" + Digest() + ".json": false,
		"locks/" + name + "-0123456789abcdef.lock": false, "seen/" + name + "/" + name + ".json": false,
		"eras/" + Digest(): false, "calls/" + name + ".jsonl": false, "tokens/.partial-1": false, ".partial-3": false,
		"tokens/" + name + ".json": true, "tokens/" + name + ".lock": true, "pins/" + name + "/" + name + ".json": true,
		"gateway-token": true, "logs/app.log": true, "tools/mine/" + Digest(): true, "locks/" + name + ".lock": true,
	}
	held := filepath.Join(dir, "locks", name+".lock")
	for path := range stays {
		plant(t, filepath.Join(dir, path), 0, 400*day)
	}
	unlock, err := Lock(t.Context(), held)
	if err != nil {
		t.Fatal(err)
	}
	defer unlock()
	_ = os.Chtimes(held, time.Time{}, time.Now().Add(-400*day))
	for _, path := range []string{"logs/" + Name("new") + ".log", "tools/.partial-2"} {
		plant(t, filepath.Join(dir, path), 0, time.Minute)
		stays[path] = true
	}
	stays["seen/"+name] = false
	sweep(t.Context(), dir)
	for path, want := range stays {
		if isThere(filepath.Join(dir, path)) != want {
			t.Errorf("%s should be there: %t", path, want)
		}
	}
}

func TestPastTheSizeTheLeastRecentlyUsedGo(t *testing.T) {
	dir := t.TempDir()
	var paths []string
	for i := range 4 {
		path := filepath.Join(dir, "eras", Name(fmt.Sprint(i)))
		paths = append(paths, plant(t, path, bounds["eras"].bytes/2, time.Duration(i+1)*time.Hour))
	}
	Touch(paths[3])
	sweep(t.Context(), dir)
	for i, want := range []bool{true, false, false, true} {
		if isThere(paths[i]) != want {
			t.Errorf("file %d should be there: %t", i, want)
		}
	}
}

func TestASweeperSweepsUntilItIsStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		log := filepath.Join(dir, "logs", Name("s")+".log")
		plant(t, log, 0, 400*day)
		StartSweeper(dir).Stop(t.Context())
		if isThere(log) {
			t.Error("a short run swept nothing")
		}
		plant(t, log, 0, 29*day)
		sweeper := StartSweeper(dir)
		time.Sleep(2 * day)
		sweeper.Stop(t.Context())
		if isThere(log) {
			t.Error("a long run swept only once")
		}
		plant(t, log, 0, 400*day)
		time.Sleep(2 * day)
		sweeper.Stop(t.Context())
		if !isThere(log) {
			t.Error("it swept after Stop")
		}
	})
}

func TestALockExcludesWhileItsFileIsBeingSwept(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.lock")
	var holders atomic.Int32
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 50 {
				remove(path)
				unlock, err := Lock(t.Context(), path)
				if err != nil {
					continue // Windows cannot open a file that is being removed
				}
				if holders.Add(1) > 1 {
					t.Error("two hold the lock")
				}
				Touch(path)
				holders.Add(-1)
				unlock()
			}
		})
	}
	all.Wait()
}

func TestOfManyCreatorsOneWinsAndAllReadItsFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "folder", "token")
	var wins atomic.Int32
	var all sync.WaitGroup
	for i := range 8 {
		all.Go(func() {
			mine := Digest(fmt.Sprint(i))
			err := Create(t.Context(), path, []byte(mine))
			if err == nil {
				wins.Add(1)
			} else if !errors.Is(err, fs.ErrExist) {
				t.Error(err)
			}
			if stored, _ := Read(path); len(stored) != len(mine) || (string(stored) == mine) != (err == nil) {
				t.Errorf("%q after %v", stored, err)
			}
		})
	}
	all.Wait()
	if wins.Load() != 1 {
		t.Error(wins.Load(), "won")
	}
}
