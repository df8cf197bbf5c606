package calllog

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A Reader reads the logs of all processes, running or gone. It passes over a line that is damaged.
type Reader struct {
	// Newer counts the lines that were passed over because a later release wrote them.
	Newer int

	dir string
	// read is how far each file has been read.
	read map[string]int64
}

// NewReader returns a reader that has read nothing yet.
func NewReader(stateDir string) *Reader {
	return &Reader{dir: filepath.Join(stateDir, folder), read: map[string]int64{}}
}

// Next returns the latest calls that are wanted and have been written since the last Next: at most limit, oldest first.
func (r *Reader) Next(limit int, wanted func(Call) bool) (calls []Call, _ error) {
	// coarseClock allows for a file system that rounds a file's time down.
	const coarseClock = 2 * time.Second
	files, err := r.grownFiles()
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		if len(calls) == limit && (limit == 0 || file.ModTime().Add(coarseClock).Before(calls[0].At)) {
			r.read[file.Name()] = file.Size()
			continue
		}
		lines, err := r.newLines(file.Name())
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for text := range bytes.Lines(lines) {
			var l line
			switch err := json.Unmarshal(text, &l); {
			case l.Version > version:
				r.Newer++
			case err == nil && l.Version == version && wanted(l.Call):
				calls = append(calls, l.Call)
			}
		}
		slices.SortStableFunc(calls, func(a, b Call) int { return a.At.Compare(b.At) })
		calls = calls[max(len(calls)-limit, 0):]
	}
	return calls, nil
}

// grownFiles returns the files that have something unread, the last written first.
func (r *Reader) grownFiles() (files []fs.FileInfo, _ error) {
	entries, err := os.ReadDir(r.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	read := map[string]int64{}
	for _, entry := range entries {
		name := entry.Name()
		info, err := entry.Info()
		if err != nil || !info.Mode().IsRegular() || !strings.HasSuffix(name, suffix) {
			continue
		}
		if r.read[name] <= info.Size() { // or else it was removed, and begun again
			read[name] = r.read[name]
		}
		if info.Size() > read[name] {
			files = append(files, info)
		}
	}
	r.read = read
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	return files, nil
}

// newLines leaves a line that is still being written for the next time.
func (r *Reader) newLines(name string) ([]byte, error) {
	file, err := os.Open(filepath.Join(r.dir, name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.NewSectionReader(file, r.read[name], maxFileBytes))
	data = data[:bytes.LastIndexByte(data, '\n')+1]
	r.read[name] += int64(len(data))
	return data, err
}
