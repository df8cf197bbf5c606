package wrap

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mcpkeep/mcpkeep/internal/base/writers"
)

// maxBytes is more than the loader takes, so that it is the loader that names the limit.
const maxBytes = 16 << 20

// A File is a config as it was when it was read.
type File struct {
	Content []byte

	path   string
	target string // with symbolic links followed
	info   os.FileInfo
}

// Read reads the file at path, or the one that it links to.
func Read(path string) (*File, error) {
	target, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", path, fs.ErrNotExist)
	}
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(target)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(target)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxBytes))
	return &File{Content: content, path: path, target: target, info: info}, err
}

// Replace gives the file new content, with the same mode and owner. A reader, or a crash, finds the old content
// or the new. It writes nothing if the file has changed since it was read.
func (f *File) Replace(content []byte) error {
	temporary, err := os.CreateTemp(filepath.Dir(f.target), ".mcpkeep-*")
	if err != nil {
		return fmt.Errorf("%s is left as it is: %w", f.path, err)
	}
	_, err = temporary.Write(content)
	err = errors.Join(err, takeOver(temporary, f.info), temporary.Chmod(f.info.Mode()), temporary.Sync(), temporary.Close())
	if err == nil {
		err = f.checkUnchanged() // last, since the rest is slow
	}
	if err == nil {
		err = os.Rename(temporary.Name(), f.target)
	}
	if err != nil {
		return fmt.Errorf("%s is left as it is: %w", f.path, errors.Join(err, os.Remove(temporary.Name())))
	}
	return nil
}

func (f *File) checkUnchanged() error {
	now, err := Read(f.path)
	switch {
	case err != nil:
		return err
	case now.target != f.target || now.info.Mode() != f.info.Mode() || !bytes.Equal(now.Content, f.Content):
		return errors.New("it has changed since it was read; run the command again")
	case writers.Of(f.target) == writers.Some:
		return errors.New("another program has it open for writing; run the command again when that has finished")
	}
	return nil
}
