package oauth

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/mcpkeep/mcpkeep/internal/base/statefile"
)

// Store keeps opaque records. The public TokenStore documents the contract.
type Store interface {
	Load(ctx context.Context, key string) ([]byte, error)
	Save(ctx context.Context, key string, record []byte) error
	Delete(ctx context.Context, key string) error
	Lock(ctx context.Context, key string) (unlock func(), err error)
}

// A storeWatcher is a Store that can tell of changes. The public TokenWatcher documents the contract.
type storeWatcher interface {
	Watch(ctx context.Context, key string) (<-chan struct{}, error)
}

// FileStore keeps each record in a file of its own in a folder.
type FileStore string

func (dir FileStore) path(key string) string { return filepath.Join(string(dir), key+".json") }

// Load implements Store.
func (dir FileStore) Load(_ context.Context, key string) ([]byte, error) {
	if info, err := os.Stat(dir.path(key)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err == nil && info.Size() > maxRecordBytes {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", dir.path(key), maxRecordBytes)
	}
	return statefile.Read(dir.path(key))
}

// Save implements Store.
func (dir FileStore) Save(_ context.Context, key string, record []byte) error {
	return statefile.Write(dir.path(key), record)
}

// reserve holds room on the disk for a record that is now of this size, and may grow.
func (dir FileStore) reserve(key string, size int) (release func(), err error) {
	const slack = 2 << 10
	filler, path := make([]byte, size+slack), filepath.Join(string(dir), key+".spare")
	_, _ = rand.Read(filler) // so that no file system can compress it; it never fails
	if err := statefile.Write(path, filler); err != nil {
		return nil, err
	}
	return func() { _ = os.Remove(path) }, nil // one that is left is replaced next time
}

// Delete implements Store.
func (dir FileStore) Delete(_ context.Context, key string) error {
	if err := os.Remove(dir.path(key)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Lock implements Store.
func (dir FileStore) Lock(ctx context.Context, key string) (func(), error) {
	return statefile.Lock(ctx, filepath.Join(string(dir), key+".lock"))
}

// Watch makes it a storeWatcher. It tells of a change to any record in the folder.
func (dir FileStore) Watch(ctx context.Context, _ string) (<-chan struct{}, error) {
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return nil, err
	}
	return folderChanges.subscribe(ctx, string(dir), watchFolder), nil
}

// MemoryStore keeps records for the life of a supervisor. The zero value is ready to use.
type MemoryStore struct {
	mu      sync.Mutex
	records map[string][]byte
	locks   map[string]chan struct{} // of those that are held; each is closed when it is freed
}

// Load implements Store.
func (m *MemoryStore) Load(_ context.Context, key string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.records[key], nil
}

// Save implements Store.
func (m *MemoryStore) Save(_ context.Context, key string, record []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records == nil {
		m.records = map[string][]byte{}
	}
	m.records[key] = record
	return nil
}

// Delete implements Store.
func (m *MemoryStore) Delete(_ context.Context, key string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.records, key)
	return nil
}

// Lock implements Store.
func (m *MemoryStore) Lock(ctx context.Context, key string) (func(), error) {
	for {
		freed, taken := m.tryLock(key)
		if taken {
			return func() {
				m.mu.Lock()
				defer m.mu.Unlock()
				delete(m.locks, key)
				close(freed)
			}, nil
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (m *MemoryStore) tryLock(key string) (freed chan struct{}, taken bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if other := m.locks[key]; other != nil {
		return other, false
	}
	if m.locks == nil {
		m.locks = map[string]chan struct{}{}
	}
	m.locks[key] = make(chan struct{})
	return m.locks[key], true
}
