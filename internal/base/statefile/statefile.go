// Package statefile writes the files of a state directory: private, atomic, and shared between processes.
package statefile

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Digest returns the SHA-256 of parts, in hex. No two lists of parts share an encoding.
func Digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(h.Sum(nil))
}

// Name returns a file name that is safe on every system, recognisable, and distinct for each text.
func Name(text string) string {
	const readable, hashed = 40, 12
	safe := strings.Map(func(r rune) rune {
		if r == '-' || r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' {
			return r
		}
		return '_'
	}, text)
	return safe[:min(len(safe), readable)] + "-" + Digest(text)[:hashed]
}

// partialPrefix begins the name of a file that is still being written.
const partialPrefix = ".partial-"

// Write replaces the file at path, with mode 0600. A reader, or a crash, finds the old content or the new.
func Write(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), partialPrefix+"*")
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	_, err = f.Write(data)
	err = cmp.Or(err, f.Sync(), f.Close())
	if err == nil {
		err = whenFree(func() error { return os.Rename(f.Name(), path) })
	}
	if err != nil {
		_ = os.Remove(f.Name()) // or else a sweep will
		if failed, ok := errors.AsType[*fs.PathError](err); ok {
			err = failed.Err // the partial file's name would help nobody
		}
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

// Create is Write for a file that must never be replaced. If there is one, the error is [fs.ErrExist].
// Of several processes that create it at once, one succeeds, and the others then find it whole.
func Create(ctx context.Context, path string, data []byte) error {
	exists := &fs.PathError{Op: "create", Path: path, Err: fs.ErrExist}
	if _, err := os.Lstat(path); err == nil { // which needs no right to write in the folder
		return exists
	}
	unlock, err := Lock(ctx, path+".lock")
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := os.Lstat(path); err == nil {
		return exists
	}
	return Write(path, data)
}

// Touch notes that a file is still in use, so that a sweep keeps it.
func Touch(path string) { _ = os.Chtimes(path, time.Time{}, time.Now()) }

// Read returns the content of a file that another process may be replacing.
func Read(path string) (data []byte, err error) {
	err = whenFree(func() error {
		data, err = os.ReadFile(path)
		return err
	})
	return data, err
}

// whenFree repeats an operation, for up to 2 s, while its file is in use. Windows refuses to replace a
// file that is being read or scanned, and to open one that is being replaced.
func whenFree(operation func() error) error {
	const patience, longestPause = 2 * time.Second, 20 * time.Millisecond
	deadline := time.Now().Add(patience)
	for {
		err := operation()
		if !isInUse(err) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(rand.N(longestPause))
	}
}

// Lock takes an advisory lock, waiting until ctx ends. The system frees it if the process dies.
func Lock(ctx context.Context, path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	for {
		lock := flock.New(path, flock.SetPermissions(0o600))
		const retry = 20 * time.Millisecond
		if _, err := lock.TryLockContext(ctx, retry); err != nil {
			return nil, fmt.Errorf("locking %s: %w", path, err)
		}
		unlock = func() { _ = lock.Unlock() } // closing the file frees the lock even if this fails
		if !wasSwept(lock) {
			Touch(path)
			return unlock, nil
		}
		unlock()
	}
}

// wasSwept reports whether a lock's file was removed between its opening and its locking. Such a lock excludes nobody.
func wasSwept(lock *flock.Flock) bool {
	held, err := lock.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(lock.Path())
	return errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(held, named)
}

// RealPath follows a path's links, so that a project's files have one name by whatever route it was reached.
// A path that is empty, or leads nowhere, stays as it is.
func RealPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil && path != "" {
		return resolved
	}
	return path
}
