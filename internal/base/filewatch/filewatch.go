// Package filewatch tells when the files that some patterns match have changed, and then held still.
//
// Like the watcher of a config file, it looks rather than listening for events, so renames, folders that do not exist
// yet and network mounts all work. It compares sizes and times, since there may be too many files to read.
package filewatch

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/base/writers"
)

const (
	// SettleTime is how long a change must hold still to count, and the least time between two looks.
	SettleTime = 250 * time.Millisecond
	// restFactor keeps looking to a twentieth of the time, until the rest is longestRest.
	restFactor, longestRest = 19, 5 * time.Second
	// longestBurst keeps one file that never holds still from hiding the others' changes.
	longestBurst = 10 * time.Second
	// After restlessRun changes, each within restlessGap of the one before, the next ones wait for restlessRest.
	restlessRun, restlessGap, restlessRest = 10, 3 * time.Second, 10 * time.Second
	// writersAsked bounds the changed files of which it is asked whether a program is still writing them.
	writersAsked = 16
)

// Group has all who follow the same patterns share one watcher. Its zero value is ready, and runs nothing.
type Group struct {
	mu      sync.Mutex
	watches map[string]*watch
}

type watch struct {
	followers map[*func()]struct{}
	stop      context.CancelFunc
}

// Follow calls changed once for each burst of changes from now on, until stop is called. A call may still be under way
// then. Relative patterns start from dir. The first follower's logger is told of the changes, and of Warnings.
func (g *Group) Follow(dir string, patterns []string, logger *slog.Logger, changed func()) (stop func()) {
	key := dir + "\x00" + strings.Join(patterns, "\x00")
	g.mu.Lock()
	defer g.mu.Unlock()
	w := g.watches[key]
	if w == nil {
		ctx, cancel := context.WithCancel(context.Background())
		w = &watch{followers: map[*func()]struct{}{}, stop: cancel}
		if g.watches == nil {
			g.watches = map[string]*watch{}
		}
		g.watches[key] = w
		p := &poller{dir: dir, patterns: patterns, logger: logger, began: time.Now()}
		go p.run(ctx, func() { g.tell(w) })
	}
	w.followers[&changed] = struct{}{}
	return sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if delete(w.followers, &changed); len(w.followers) == 0 {
			w.stop()
			delete(g.watches, key)
		}
	})
}

func (g *Group) tell(w *watch) {
	g.mu.Lock()
	followers := slices.Collect(maps.Keys(w.followers))
	g.mu.Unlock()
	for _, changed := range followers {
		(*changed)()
	}
}

type poller struct {
	dir      string
	patterns []string
	logger   *slog.Logger
	began    time.Time

	rest   time.Duration
	warned []string
}

func (p *poller) run(ctx context.Context, changed func()) {
	reported := p.look()
	for path, info := range reported { // the first look may have come after a save
		if at := info.ModTime(); at.After(p.began) && at.Before(time.Now()) {
			delete(reported, path)
		}
	}
	for run := 0; ; run++ {
		calmSince := time.Now()
		now, paths := p.awaitChange(ctx, reported)
		if paths == nil {
			return
		}
		if time.Since(calmSince) > restlessGap {
			run = 0
		}
		if run == restlessRun {
			p.logger.Warn("watch: the files keep changing, so restarts are slowed; does the server write this one?", "file", paths[0])
		}
		p.logger.Info("watch: files have changed", "first", paths[0], "count", len(paths))
		reported = now
		changed()
		if run >= restlessRun && !timing.Sleep(ctx, restlessRest) {
			return
		}
	}
}

// awaitChange returns once the files differ from those reported, and hold still. paths is nil if ctx ends first.
func (p *poller) awaitChange(ctx context.Context, reported view) (now view, paths []string) {
	previous, sameAt := reported, time.Now()
	for timing.Sleep(ctx, p.rest) {
		now = p.look()
		paths = now.changedSince(reported)
		switch {
		case paths == nil:
			sameAt = time.Now()
		case now.changedSince(previous) == nil && !beingWritten(paths), time.Since(sameAt) >= longestBurst+p.rest:
			return now, paths
		}
		previous = now
	}
	return nil, nil
}

func beingWritten(paths []string) bool {
	return slices.ContainsFunc(paths[:min(len(paths), writersAsked)], func(path string) bool { return writers.Of(path) == writers.Some })
}

func (p *poller) look() view {
	began := time.Now()
	files, warnings := look(p.dir, p.patterns)
	p.rest = min(max(restFactor*time.Since(began), SettleTime), longestRest)
	for _, warning := range warnings {
		if !slices.Contains(p.warned, warning) {
			p.warned = append(p.warned, warning)
			p.logger.Warn("watch: " + warning)
		}
	}
	return files
}
