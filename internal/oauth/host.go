package oauth

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// An answer is what one of the host's functions returned.
type answer[T any] struct {
	value T
	err   error
}

// callHost runs a function of the host's on a goroutine of its own, so that nobody has to wait for it,
// and turns a panic into an error. Exactly one answer comes, if it ever ends.
func callHost[T any](name string, call func() (T, error)) <-chan answer[T] {
	answers := make(chan answer[T], 1)
	go func() {
		result := answer[T]{err: fmt.Errorf("%s ended its goroutine", name)}
		defer func() {
			if problem := recover(); problem != nil {
				result.err = fmt.Errorf("%s panicked: %v", name, problem)
			}
			answers <- result
		}()
		result.value, result.err = call()
	}()
	return answers
}

// maxStuck bounds the goroutines that a store which ignores its contexts can hold.
const maxStuck = 64

// A hostStore is a host's store whose methods cannot panic, or keep anyone waiting beyond a limit.
type hostStore struct {
	store Store
	limit time.Duration
	gate  *lockGate
	// stuck counts the calls that were given up on, and have still not returned.
	stuck atomic.Int32
}

// HostStore guards a store that the host wrote. Each call may take limit, and a wait for a lock twice that.
func HostStore(store Store, limit time.Duration) Store {
	return &hostStore{store: store, limit: limit, gate: gateOf(store)}
}

// await waits for call until ctx ends. If it succeeds after that, its result goes to undo, unless that is nil.
func await[T any](ctx context.Context, h *hostStore, method string, call func() (T, error), undo func(T)) (T, error) {
	var none T
	name := "TokenStore." + method
	if h.stuck.Load() >= maxStuck {
		return none, fmt.Errorf("%s was not called, since %d earlier calls have not returned", name, maxStuck)
	}
	answers := callHost(name, call)
	select {
	case answer := <-answers:
		return answer.value, answer.err
	case <-ctx.Done():
	}
	h.stuck.Add(1)
	go func() {
		late := <-answers
		h.stuck.Add(-1)
		if late.err == nil && undo != nil {
			undo(late.value)
		}
	}()
	return none, fmt.Errorf("%s has not returned: %w", name, ctx.Err())
}

func (h *hostStore) Load(ctx context.Context, key string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, h.limit)
	defer cancel()
	return await(ctx, h, "Load", func() ([]byte, error) { return h.store.Load(ctx, key) }, nil)
}

func (h *hostStore) Save(ctx context.Context, key string, record []byte) error {
	return h.change(ctx, "Save", func(ctx context.Context) error { return h.store.Save(ctx, key, record) })
}

func (h *hostStore) Delete(ctx context.Context, key string) error {
	return h.change(ctx, "Delete", func(ctx context.Context) error { return h.store.Delete(ctx, key) })
}

func (h *hostStore) change(ctx context.Context, method string, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, h.limit)
	defer cancel()
	_, err := await(ctx, h, method, func() (struct{}, error) { return struct{}{}, call(ctx) }, nil)
	return err
}

// Lock passes ctx on as it is, since a store may tie the lock's life to it. The caller sets the limit.
func (h *hostStore) Lock(ctx context.Context, key string) (func(), error) {
	leave, err := h.gate.enter(ctx, key)
	if err != nil {
		return nil, fmt.Errorf("other locks of this process, which may have %d, took all the time: %w", h.gate.limit, err)
	}
	unlock, err := await(ctx, h, "Lock", func() (func(), error) { return h.store.Lock(ctx, key) }, h.unlock)
	if err != nil {
		leave()
		return nil, err
	}
	return func() {
		defer leave()
		h.unlock(unlock)
	}, nil
}

// unlock is always tried, however many calls are stuck. If it fails, the next Lock reports that.
func (h *hostStore) unlock(unlock func()) {
	done := callHost("unlock", func() (struct{}, error) {
		unlock()
		return struct{}{}, nil
	})
	select {
	case <-done:
	case <-time.After(h.limit):
	}
}

func (h *hostStore) Watch(ctx context.Context, key string) (<-chan struct{}, error) {
	watcher, ok := h.store.(storeWatcher)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	patience, cancel := context.WithTimeout(ctx, h.limit)
	defer cancel()
	return await(patience, h, "Watch", func() (<-chan struct{}, error) { return watcher.Watch(ctx, key) }, nil)
}
