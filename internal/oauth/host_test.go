package oauth

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// A deafStore ignores its contexts, and does nothing until it is released.
type deafStore struct {
	MemoryStore
	released chan struct{}
}

func (s *deafStore) Load(ctx context.Context, key string) ([]byte, error) {
	<-s.released
	return s.MemoryStore.Load(ctx, key)
}

func (s *deafStore) Lock(_ context.Context, key string) (func(), error) {
	<-s.released
	return s.MemoryStore.Lock(context.Background(), key)
}

func TestStuckCallsAreBoundedAndALateLockIsFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deaf := &deafStore{released: make(chan struct{})}
		c := clientOf(HostStore(deaf, time.Second))
		expect(t, c.Logout(t.Context()), "TokenStore.Lock has not returned")
		for range maxStuck - 1 {
			expect(t, c.Prepare(t.Context()), "TokenStore.Load has not returned")
		}
		expect(t, c.Prepare(t.Context()), "was not called")
		close(deaf.released)
		synctest.Wait()
		must(t, c.Logout(t.Context()))
	})
}
