// Package socket lets a user's processes find and reach each other through a state directory, with no port.
//
// A process that listens holds a lock on running/ID.lock, which the system frees however the process ends.
// So a file that can be locked is what a killed process left, and whoever finds it clears it.
package socket

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/gofrs/flock"

	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
)

const folder, lockSuffix, socketSuffix = "running", ".lock", ".sock"

var lockName = regexp.MustCompile(`^\d+-[0-9a-f]{16}\.lock$`)

// ErrGone means that nobody listens under an id: the process has ended, or is just starting.
var ErrGone = errors.New("the process is not listening")

// NewID returns an id that nobody can guess. It begins with the process's own.
func NewID() string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // it never fails
	return fmt.Sprintf("%d-%x", os.Getpid(), id)
}

// PID returns the process id in an id, so that even a process that does not answer can be named.
func PID(id string) int {
	digits, _, _ := strings.Cut(id, "-")
	pid, _ := strconv.Atoi(digits)
	return pid
}

// Listen returns a listener that only this user can reach. Closing it removes its files.
func Listen(ctx context.Context, stateDir, id string) (net.Listener, error) {
	dir := filepath.Join(stateDir, folder)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if _, err := Find(stateDir); err != nil {
		return nil, err
	}
	base := filepath.Join(dir, id)
	unlock, err := statefile.Lock(ctx, base+lockSuffix)
	if err != nil {
		return nil, err
	}
	release := sync.OnceFunc(func() { remove(base, unlock) })
	inner, err := listen(ctx, dir, id)
	if err != nil {
		release()
		return nil, err
	}
	return &listener{inner, release}, nil
}

type listener struct {
	net.Listener
	release func()
}

func (l *listener) Close() error {
	defer l.release()
	return l.Listener.Close()
}

// Find returns the ids of the processes that are running, and clears the files of those that are not.
func Find(stateDir string) (ids []string, _ error) {
	dir := filepath.Join(stateDir, folder)
	err := makePrivate(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !lockName.MatchString(entry.Name()) {
			continue
		}
		id := strings.TrimSuffix(entry.Name(), lockSuffix)
		lock := flock.New(filepath.Join(dir, entry.Name()), flock.SetFlag(os.O_RDWR))
		switch isFree, err := lock.TryLock(); {
		case isFree:
			remove(filepath.Join(dir, id), func() { _ = lock.Unlock() })
		case !errors.Is(err, fs.ErrNotExist):
			ids = append(ids, id)
		}
	}
	return ids, err
}

// remove takes the lock's file away while it is still held, so that nobody is left holding a file with no name.
// Windows allows that only afterwards.
func remove(base string, unlock func()) {
	_ = os.Remove(base + socketSuffix)
	err := os.Remove(base + lockSuffix)
	unlock()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		_ = os.Remove(base + lockSuffix) // or else the next Find will
	}
}

// Dial connects to a process that Find has returned.
func Dial(ctx context.Context, stateDir, id string) (net.Conn, error) {
	return dial(ctx, filepath.Join(stateDir, folder), id)
}
