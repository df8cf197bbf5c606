package config

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"maps"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/filewatch"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/base/writers"
)

// How long a change that may be half of a save is held back. The second is for a file whose writers cannot be seen.
const (
	doubtTime      = 5 * time.Second
	blindDoubtTime = 30 * time.Second
)

// A sighting is one look at a file.
type sighting struct {
	info os.FileInfo // nil if it is missing
	// text is the config's own. rules are those of any other file.
	text  []byte
	rules *node
	err   error
}

func (a sighting) same(b sighting) bool {
	return bytes.Equal(a.text, b.text) && fmt.Sprint(a.err) == fmt.Sprint(b.err) && reflect.DeepEqual(a.rules, b.rules)
}

// A view is one look at the config and at the files of rules that exist, by path.
type view map[string]sighting

// look reads the config, and those files of rules that have been touched since the last look.
func (s *source) look(last view) view {
	info, _ := os.Stat(s.absolute)
	text, err := s.reread()
	now := view{s.absolute: {info: info, text: text, err: err}}
	for _, pattern := range s.ruleFiles {
		for _, file := range pattern.list() {
			info, err := os.Stat(file.path)
			if err != nil || samePath(file.path, s.absolute) {
				continue
			}
			seen := last[file.path]
			if !filewatch.Untouched(seen.info, info) || seen.err != nil {
				seen.rules, seen.err = file.read()
			}
			seen.info = info
			now[file.path] = seen
		}
	}
	return now
}

// A change is new content that has held still for a moment, and what it loads as.
type change struct {
	view
	config *Config
	err    error
	since  time.Time
	// stalled is the file as it was while a writer had it open and wrote nothing.
	stalled  os.FileInfo
	reported bool
}

// Watch yields c's file each time that it, or another file that holds its client's rules, has changed and then
// stayed the same for a quarter of a second, until ctx ends. An unusable file is yielded as an error, once.
// Pass each new config to the supervisor's Apply. A config with no file yields one error.
//
// A change that lifts a restriction is held back while a program has the file open for writing, and for
// some seconds if nothing shows that the file is whole.
//
// It compares content rather than listening for events, so renames, symlink swaps and network
// mounts all work.
func (c *Config) Watch(ctx context.Context) iter.Seq2[*Config, error] {
	return func(yield func(*Config, error) bool) {
		if c.source == nil {
			yield(nil, Problem{Message: "this config was not loaded from a file"})
			return
		}
		w := watcher{inForce: c.source, from: c.source.view, reported: c.source.view, previous: c.source.view}
		for timing.Sleep(ctx, settleTime) {
			if news, next, err := w.poll(); news && !yield(next, err) {
				return
			}
		}
	}
}

type watcher struct {
	inForce *source
	// from is what inForce was loaded from, reported what was last yielded, and previous the last look.
	from, reported, previous view
	pending                  *change
}

func (v view) same(other view) bool { return maps.EqualFunc(v, other, sighting.same) }

func (w *watcher) poll() (news bool, _ *Config, _ error) {
	now := w.inForce.look(w.previous)
	settled := now.same(w.previous)
	w.previous = now
	if now.same(w.from) {
		w.from = now // the same content may have been saved as a new file
	}
	if !settled || now.same(w.reported) {
		w.pending = nil
		return false, nil, nil
	}
	if w.pending == nil {
		own := now[w.inForce.absolute]
		w.pending = &change{err: own.err, since: time.Now()}
		if own.err == nil {
			w.pending.config, w.pending.err = w.inForce.configFrom(own.text)
		}
	}
	c := w.pending
	c.view = now
	switch held, why := c.held(w.inForce, w.from); {
	case why != nil && !c.reported:
		c.reported, w.reported = true, nil
		return true, nil, why
	case held || !now.same(w.inForce.look(now)): // a writer may have finished since the look
		return false, nil, nil
	}
	w.reported, w.pending = now, nil
	if c.err == nil {
		w.inForce, w.from = c.config.source, now
	}
	return true, c.config, c.err
}

// held reports whether the change may be half of a save, and must wait. An error says why waiting may not help.
func (c *change) held(inForce *source, from view) (bool, error) {
	if c.err != nil {
		return false, nil
	}
	lifted, lifts := liftedServer(inForce.loaded, c.config.Servers)
	waited := time.Since(c.since)
	refuse := func(path, why string) error {
		return Problem{File: path, Server: lifted, Message: "a restriction would be lifted, but " + why}
	}
	held := false
	for _, path := range slices.Concat(slices.Sorted(maps.Keys(c.view)), slices.Collect(maps.Keys(from))) {
		was, now := from[path], c.view[path]
		if was.same(now) || now.isWholeJSON(path) {
			continue
		}
		state := writers.Of(path)
		replaced := was.info != nil && now.info != nil && !os.SameFile(was.info, now.info)
		switch {
		case state == writers.Some && waited < doubtTime:
			held, c.stalled = true, now.info
		case !lifts:
		case state == writers.Some:
			c.stalled = now.info
			return true, refuse(path, "a program still has the file open for writing")
		case c.abandoned(was, now):
			return true, refuse(path, "the file's writer stalled and never finished; if the file is whole, save it again")
		case endsMidLine(was.text, now.text):
			return true, refuse(path, "the file looks cut short; if it is whole, end its last line")
		case state == writers.Unknown && now.info != nil:
			held = held || waited < blindDoubtTime
		case !replaced:
			held = held || waited < doubtTime
		}
	}
	return held, nil
}

// abandoned reports whether a writer that stalled part of the way through the old text has gone without a word more.
func (c *change) abandoned(was, now sighting) bool {
	untouched := c.stalled != nil && now.info != nil && c.stalled.ModTime().Equal(now.info.ModTime())
	return untouched && len(now.text) < len(was.text) && bytes.HasPrefix(was.text, now.text)
}

func (a sighting) isWholeJSON(path string) bool {
	if a.rules != nil {
		return a.rules.kind == mapping && !isTOML(path, nil)
	}
	return isWholeJSON(a.text)
}

func endsMidLine(was, now []byte) bool {
	rest, shortened := bytes.CutPrefix(was, now)
	return shortened && len(now) > 0 && len(rest) > 0 && rest[0] != '\n' && now[len(now)-1] != '\n'
}
