package keeptest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/oauth"
)

// CheckTokenStore holds a store to the contract of [mcpkeep.TokenStore], and returns the first breach.
// a and b stand for two replicas: give each its own connections to the same data. It uses keys of its own,
// and deletes them. A sound store passes in about a second, and a part that hangs fails after 20 s.
//
// It cannot show that a lock is freed when its holder dies.
func CheckTokenStore(ctx context.Context, a, b mcpkeep.TokenStore) error {
	limit := timing.Default().TokenRequest
	s := storeCheck{a: oauth.HostStore(a, limit), b: oauth.HostStore(b, limit), prefix: "keeptest-" + rand.Text(), bare: b}
	for _, part := range []struct {
		promise string
		check   func(context.Context) error
	}{
		{"a record comes back as it was saved, until it is deleted", s.records},
		{"a lock excludes others from its key, and from no other", s.locks},
		{"20 users can refresh at once, with Load and Save called while a lock is held", s.refreshes},
	} {
		ctx, cancel := context.WithTimeout(ctx, limit)
		err := part.check(ctx)
		cancel()
		if err != nil {
			return fmt.Errorf("keeptest: the token store fails the check that %s: %w", part.promise, err)
		}
	}
	return nil
}

type storeCheck struct {
	// a and b are called as a supervisor calls them. bare is b without the limit on this process's locks.
	a, b, bare oauth.Store
	prefix     string
}

func expectRecord(ctx context.Context, store oauth.Store, key string, want []byte) error {
	got, err := store.Load(ctx, key)
	if err == nil && (!bytes.Equal(got, want) || (got == nil) != (want == nil)) {
		return fmt.Errorf("got %d bytes (nil: %t) from Load, in place of the record's %d", len(got), got == nil, len(want))
	}
	return err
}

func (s storeCheck) records(ctx context.Context) error {
	key, neighbour := s.prefix+"-record", s.prefix+"-record.pending"
	long, short := bytes.Repeat([]byte("{ \"é\": \"'\\\\\" }\n"), 1<<12), []byte(`{"z": 1,  "a": 2}`)
	return errors.Join(
		expectRecord(ctx, s.a, key, nil), s.a.Delete(ctx, key),
		s.a.Save(ctx, key, long), expectRecord(ctx, s.b, key, long), expectRecord(ctx, s.b, neighbour, nil),
		s.b.Save(ctx, key, short), expectRecord(ctx, s.a, key, short),
		s.b.Delete(ctx, key), expectRecord(ctx, s.a, key, nil),
	)
}

func (s storeCheck) locks(ctx context.Context) error {
	key := s.prefix + "-lock"
	unlock, err := s.a.Lock(ctx, key)
	if err != nil {
		return err
	}
	err = errors.Join(s.expectRefusal(ctx, key), s.lockBriefly(ctx, key+".other"))
	unlock()
	if err != nil {
		return err
	}
	return s.lockBriefly(ctx, key)
}

// lockBriefly does not wait for a store that ignores ctx.
func (s storeCheck) lockBriefly(ctx context.Context, key string) error {
	return awaitLock(ctx, s.tryLock(ctx, key))
}

func (s storeCheck) tryLock(ctx context.Context, key string) <-chan error {
	done := make(chan error, 1)
	go func() {
		unlock, err := s.bare.Lock(ctx, key)
		if err == nil {
			unlock()
		}
		done <- err
	}()
	return done
}

var errLockHangs = errors.New("a call of Lock has not returned")

func awaitLock(ctx context.Context, done <-chan error) error {
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return errLockHangs
	}
}

func (s storeCheck) expectRefusal(ctx context.Context, key string) error {
	const patience = 500 * time.Millisecond
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	switch err := awaitLock(ctx, s.tryLock(brief, key)); {
	case err == nil:
		return errors.New("two replicas held one lock")
	case errors.Is(err, errLockHangs):
		return fmt.Errorf("%w, though its context has ended", err)
	case brief.Err() == nil:
		return fmt.Errorf("a call of Lock did not wait for its turn: %w", err)
	}
	return nil
}

func (s storeCheck) refreshes(ctx context.Context) error {
	const users, servers = 20, 4
	replicas := []oauth.Store{s.a, s.a, s.b}
	failures := make([]error, users)
	var all sync.WaitGroup
	for user := range users {
		all.Go(func() {
			key := fmt.Sprintf("%s-%d-%d", s.prefix, user%servers, user)
			errs := make([]error, len(replicas))
			var own sync.WaitGroup
			for i, store := range replicas {
				own.Go(func() { errs[i] = refresh(ctx, store, key) })
			}
			own.Wait()
			if failures[user] = cmp.Or(errs...); failures[user] == nil {
				want := bytes.Repeat([]byte("1"), len(replicas))
				failures[user] = errors.Join(expectRecord(ctx, s.b, key, want), s.b.Delete(ctx, key))
			}
		})
	}
	all.Wait()
	err := cmp.Or(failures...)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w; if each lock holds a connection, the pool needs one more than there are locks: "+
			"see mcpkeep.TokenLockLimiter", err)
	}
	return err
}

// refresh makes a record one digit longer.
func refresh(ctx context.Context, store oauth.Store, key string) error {
	unlock, err := store.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	const issuer = 10 * time.Millisecond
	timing.Sleep(ctx, issuer) // so that the other locks are taken meanwhile
	record, err := store.Load(ctx, key)
	if err != nil {
		return err
	}
	return store.Save(ctx, key, append(slices.Clone(record), '1'))
}
