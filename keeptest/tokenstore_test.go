package keeptest_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/oauth"
	"github.com/mcpkeep/mcpkeep/keeptest"
)

// A pooledStore is the obvious one on a database: each call takes a connection, and a lock keeps its own.
type pooledStore struct {
	*oauth.MemoryStore
	pool chan struct{}
}

func (s pooledStore) connect(ctx context.Context) (release func(), err error) {
	select {
	case s.pool <- struct{}{}:
		return func() { <-s.pool }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s pooledStore) Load(ctx context.Context, key string) ([]byte, error) {
	release, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	return s.MemoryStore.Load(ctx, key)
}

func (s pooledStore) Lock(ctx context.Context, key string) (func(), error) {
	release, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	unlock, err := s.MemoryStore.Lock(ctx, key)
	if err != nil {
		release()
		return nil, err
	}
	return func() {
		unlock()
		release()
	}, nil
}

type oneLockStore struct{ pooledStore }

func (oneLockStore) MaxLocks() int { return 1 }

type noLockStore struct{ *oauth.MemoryStore }

func (noLockStore) Lock(context.Context, string) (func(), error) { return func() {}, nil }

type deafLockStore struct{ *oauth.MemoryStore }

func (s deafLockStore) Lock(ctx context.Context, key string) (func(), error) {
	return s.MemoryStore.Lock(context.WithoutCancel(ctx), key)
}

type noRowsStore struct{ *oauth.MemoryStore }

func (noRowsStore) Load(context.Context, string) ([]byte, error) { return nil, errors.New("no rows") }

func TestCheckTokenStore(t *testing.T) {
	type data = *oauth.MemoryStore
	pool := func(d data, size int) pooledStore { return pooledStore{d, make(chan struct{}, size)} }
	for name, c := range map[string]struct {
		open   func(data) mcpkeep.TokenStore
		breach string
	}{
		"in memory":               {func(d data) mcpkeep.TokenStore { return d }, ""},
		"a pool of four":          {func(d data) mcpkeep.TokenStore { return pool(d, 4) }, ""},
		"a pool of two":           {func(d data) mcpkeep.TokenStore { return pool(d, 2) }, "TokenLockLimiter"},
		"a pool of two, declared": {func(d data) mcpkeep.TokenStore { return oneLockStore{pool(d, 2)} }, ""},
		"no lock":                 {func(d data) mcpkeep.TokenStore { return noLockStore{d} }, "two replicas held one lock"},
		"a lock with no deadline": {func(d data) mcpkeep.TokenStore { return deafLockStore{d} }, "its context has ended"},
		"an error for no record":  {func(d data) mcpkeep.TokenStore { return noRowsStore{d} }, "no rows"},
		"not shared":              {func(data) mcpkeep.TokenStore { return &oauth.MemoryStore{} }, "got 0 bytes"},
	} {
		synctest.Test(t, func(t *testing.T) {
			shared := &oauth.MemoryStore{}
			err := keeptest.CheckTokenStore(t.Context(), c.open(shared), c.open(shared))
			if (err == nil) != (c.breach == "") || err != nil && !strings.Contains(err.Error(), c.breach) {
				t.Errorf("%s: got %v, want %q", name, err, c.breach)
			}
		})
	}
}

func TestCheckTokenStorePassesTheFiles(t *testing.T) {
	dir := oauth.FileStore(t.TempDir())
	if err := keeptest.CheckTokenStore(t.Context(), dir, dir); err != nil {
		t.Error(err)
	}
}
