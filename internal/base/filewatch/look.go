package filewatch

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Limits on one look, for all the patterns together.
const (
	maxFiles = 10_000
	maxNames = 100_000 // read from folders
)

// A view is the files that matched, by path.
type view map[string]fs.FileInfo

// Untouched reports whether two looks at one path saw the same file, with no sign of a write between them.
func Untouched(was, now fs.FileInfo) bool {
	return was != nil && now != nil && was.Size() == now.Size() && was.ModTime().Equal(now.ModTime()) &&
		was.Mode() == now.Mode() && os.SameFile(was, now)
}

// changedSince returns the paths that were written, added or removed, in order.
func (v view) changedSince(before view) (paths []string) {
	for path, info := range v {
		if !Untouched(before[path], info) {
			paths = append(paths, path)
		}
	}
	for path := range before {
		if v[path] == nil {
			paths = append(paths, path)
		}
	}
	slices.Sort(paths)
	return paths
}

// Warnings says which patterns match nothing now, or too much. Relative ones start from dir.
func Warnings(dir string, patterns []string) []string {
	_, warnings := look(dir, patterns)
	return warnings
}

// Stamps returns a line for each file that matches, which differs once the file has been written.
func Stamps(dir string, patterns []string) (stamps []string) {
	files, _ := look(dir, patterns)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		stamps = append(stamps, fmt.Sprintln(path, files[path].Size(), files[path].ModTime().UnixNano()))
	}
	return stamps
}

func look(dir string, patterns []string) (_ view, warnings []string) {
	w := walk{files: view{}}
	for _, pattern := range patterns {
		w.matched = false
		all, _ := spellings(pattern) // Validate has reported any error
		for _, spelling := range all {
			w.visit(split(dir, spelling))
		}
		switch {
		case w.overLimit != "":
			return w.files, append(warnings, fmt.Sprintf("%q passes the limit of %s, so the rest is not watched", pattern, w.overLimit))
		case !w.matched && filepath.IsAbs(pattern):
			warnings = append(warnings, fmt.Sprintf("%q matches no file", pattern))
		case !w.matched:
			start, _ := filepath.Abs(dir) // only to be shown
			warnings = append(warnings, fmt.Sprintf("%q matches no file in %s", pattern, start))
		}
	}
	return w.files, warnings
}

// A walk goes in the order of names, so that one that reaches a limit stops at the same place each time.
type walk struct {
	files     view
	names     int
	matched   bool
	overLimit string
}

// visit finds what parts match below path.
func (w *walk) visit(path string, parts []string) {
	switch {
	case w.overLimit != "":
	case len(parts) == 0:
		w.take(path)
	case parts[0] == "**":
		w.descend(path, parts[1:])
	case !hasWildcard(parts[0]):
		w.visit(filepath.Join(path, parts[0]), parts[1:])
	default:
		for _, entry := range w.list(path) {
			if matches(parts[0], entry.Name()) {
				w.visit(filepath.Join(path, entry.Name()), parts[1:])
			}
		}
	}
}

// descend follows no link to a folder, which could lead in a circle.
func (w *walk) descend(folder string, parts []string) {
	if len(parts) > 0 {
		w.visit(folder, parts)
	}
	for _, entry := range w.list(folder) {
		switch path := filepath.Join(folder, entry.Name()); {
		case !matches("*", entry.Name()):
		case entry.IsDir():
			w.descend(path, parts)
		case len(parts) == 0:
			w.takeFile(path)
		}
	}
}

// take takes a folder for all that is in it.
func (w *walk) take(path string) {
	if isFolder := w.takeFile(path); isFolder {
		w.descend(path, nil)
	}
}

func (w *walk) takeFile(path string) (isFolder bool) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return false
	case !info.Mode().IsRegular():
	case len(w.files) == maxFiles && w.files[path] == nil:
		w.overLimit = fmt.Sprintf("%d files", maxFiles)
	default:
		w.files[path], w.matched = info, true
	}
	return info.IsDir()
}

// list returns nothing for what is not a folder that can be read. To open a named pipe would block.
func (w *walk) list(folder string) (entries []fs.DirEntry) {
	if info, err := os.Stat(folder); w.overLimit != "" || err != nil || !info.IsDir() {
		return nil
	}
	file, err := os.Open(folder)
	if err != nil {
		return nil
	}
	defer file.Close()
	for err == nil {
		var more []fs.DirEntry
		more, err = file.ReadDir(1024)
		entries = append(entries, more...)
		if w.names += len(more); w.names > maxNames {
			w.overLimit = fmt.Sprintf("%d names to search", maxNames)
			return nil
		}
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries
}
