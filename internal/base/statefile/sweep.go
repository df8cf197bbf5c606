package statefile

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

const day = 24 * time.Hour

// A bound limits one folder of a state directory. Past it, the files that were used longest ago go.
type bound struct {
	age   time.Duration
	bytes int64
}

// bounds has every folder of a state directory. One with no bound loses only the partial files of a crashed writer.
var bounds = map[string]bound{
	"logs":        {30 * day, 128 << 20},
	"calls":       {30 * day, 256 << 20},
	"attachments": {30 * day, 512 << 20},
	"locks":       {30 * day, 16 << 20},
	"tools":       {90 * day, 128 << 20},
	"eras":        {90 * day, 16 << 20},
	"seen":        {365 * day, 64 << 20},
	".":           {},
	"pins":        {},
	"tokens":      {},
}

const (
	// leastCharge is what even an empty file costs, so a bound in bytes is one on the number of files too.
	leastCharge = 4 << 10
	sweepEvery  = time.Hour
	// sweptFile tells other processes when the last sweep was. A folder with few files is quicker to sweep again.
	sweptFile, fewFiles = ".swept", 500
)

// ours matches a name that has a digest in it, as Name's do. Nothing else is ever removed, since a state
// directory may be a folder in which the user has logs or tools of their own.
var ours = regexp.MustCompile(`(?:^|-)[0-9a-f]{12,}(?:[.-]|$)`)

// A Sweeper keeps a state directory within its bounds, from its start and then every hour.
// It has a goroutine only while it sweeps, and holds the one slot in busy for that long.
type Sweeper struct {
	dir   string
	busy  chan struct{}
	timer *time.Timer
	// stopped ends the timer's rounds, and abandoned the sweep that is under way.
	stopped, abandoned context.Context
	stop, abandon      context.CancelFunc
}

// StartSweeper returns at once. The caller must Stop the result.
func StartSweeper(dir string) *Sweeper {
	s := &Sweeper{dir: dir, busy: make(chan struct{}, 1)}
	s.abandoned, s.abandon = context.WithCancel(context.Background())
	s.stopped, s.stop = context.WithCancel(s.abandoned)
	s.busy <- struct{}{}
	s.timer = time.AfterFunc(sweepEvery, func() {
		s.busy <- struct{}{}
		if s.stopped.Err() != nil {
			<-s.busy
			return
		}
		s.run()
	})
	go s.run()
	return s
}

func (s *Sweeper) run() {
	sweep(s.abandoned, s.dir)
	if s.stopped.Err() == nil {
		s.timer.Reset(sweepEvery)
	}
	<-s.busy
}

// Stop gives a sweep a second to finish, or short commands would never complete one. It may be called again.
func (s *Sweeper) Stop(ctx context.Context) {
	s.stop()
	defer s.abandon()
	defer time.AfterFunc(time.Second, s.abandon).Stop()
	select {
	case s.busy <- struct{}{}:
		<-s.busy
	case <-ctx.Done():
	}
	s.timer.Stop()
}

// sweep reports nothing: what it cannot remove now it will try again.
func sweep(ctx context.Context, dir string) {
	stamp := filepath.Join(dir, sweptFile)
	if info, err := os.Stat(stamp); err == nil && time.Since(info.ModTime()).Abs() < sweepEvery/2 {
		return
	}
	count := 0
	for folder, limit := range bounds {
		files := filesIn(ctx, filepath.Join(dir, folder), folder != ".")
		count += len(files)
		limit.enforce(ctx, files)
	}
	if count > fewFiles && ctx.Err() == nil {
		_ = Write(stamp, nil)
	}
}

type storedFile struct {
	path string
	size int64
	used time.Time
}

// filesIn returns our files in a folder and, if deep, in our folders within it, the last used first.
// It follows no link.
func filesIn(ctx context.Context, folder string, deep bool) (files []storedFile) {
	_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return ctx.Err()
		}
		isOurs := ours.MatchString(entry.Name()) || strings.HasPrefix(entry.Name(), partialPrefix)
		if (!isOurs || !deep) && entry.IsDir() && path != folder {
			return fs.SkipDir
		}
		if info, err := entry.Info(); err == nil && isOurs && info.Mode().IsRegular() {
			files = append(files, storedFile{path, max(info.Size(), leastCharge), info.ModTime()})
		}
		return ctx.Err()
	})
	slices.SortFunc(files, func(a, b storedFile) int { return b.used.Compare(a.used) })
	return files
}

func (b bound) enforce(ctx context.Context, files []storedFile) {
	var total int64
	for _, file := range files {
		if ctx.Err() != nil {
			return
		}
		age := time.Since(file.used)
		if strings.HasPrefix(filepath.Base(file.path), partialPrefix) {
			if age > sweepEvery {
				remove(file.path)
			}
			continue
		}
		if total += file.size; b != (bound{}) && (age > b.age || total > b.bytes) {
			remove(file.path)
		}
	}
}

// remove leaves a lock that is held. Windows does so by itself, since it removes no file that is open.
func remove(path string) {
	if strings.HasSuffix(path, ".lock") && runtime.GOOS != "windows" {
		lock := flock.New(path, flock.SetFlag(os.O_RDWR))
		if free, _ := lock.TryLock(); !free {
			return
		}
		defer func() { _ = lock.Unlock() }()
		if wasSwept(lock) {
			return
		}
	}
	if os.Remove(path) == nil && ours.MatchString(filepath.Base(filepath.Dir(path))) {
		_ = os.Remove(filepath.Dir(path)) // if that was its last file
	}
}
