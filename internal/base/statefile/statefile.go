// Package statefile writes the files of a state directory: private, atomic, and shared between processes.
package statefile

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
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

// Write replaces the file at path, with mode 0600. A reader, or a crash, finds the old content or the new.
func Write(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".partial-*")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	err = errors.Join(err, f.Sync(), f.Close())
	if err == nil {
		err = whenFree(func() error { return os.Rename(f.Name(), path) })
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return nil
}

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
	lock := flock.New(path, flock.SetPermissions(0o600))
	const retry = 20 * time.Millisecond
	if _, err := lock.TryLockContext(ctx, retry); err != nil {
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return func() { _ = lock.Unlock() }, nil // closing the file frees the lock even if this fails
}
