package oauth

import (
	"context"
	"reflect"
	"slices"
	"sync"
)

// defaultMaxLocks leaves one connection of four for Load and Save, in a store whose locks each hold one.
const defaultMaxLocks = 3

// A lockLimiter is a Store that says how many locks it can give. The public TokenLockLimiter documents it.
type lockLimiter interface{ MaxLocks() int }

// gates has one gate for each type of store, and not for each store, since a host often gives each of its
// supervisors another value over one pool of connections.
var gates sync.Map // from gateKey to *lockGate

type gateKey struct {
	store reflect.Type
	limit int
}

func gateOf(store Store) *lockGate {
	limit := defaultMaxLocks
	if limiter, ok := store.(lockLimiter); ok {
		limit = max(limiter.MaxLocks(), 1)
	}
	gate, _ := gates.LoadOrStore(gateKey{reflect.TypeOf(store), limit}, &lockGate{limit: limit})
	return gate.(*lockGate)
}

// A lockGate bounds the locks that this process holds or waits for in a host's store. One server never has
// them all, so that its slow issuer delays no other, and one key has one, since a second could only wait.
type lockGate struct {
	limit int

	mu      sync.Mutex
	inside  []*turn
	waiting []*turn // the oldest first
}

type turn struct {
	key      string
	admitted chan struct{}
}

func (g *lockGate) enter(ctx context.Context, key string) (leave func(), err error) {
	t := &turn{key: key, admitted: make(chan struct{})}
	g.mu.Lock()
	g.waiting = append(g.waiting, t)
	g.admit()
	g.mu.Unlock()
	leave = func() {
		isThis := func(other *turn) bool { return other == t }
		g.mu.Lock()
		defer g.mu.Unlock()
		g.inside, g.waiting = slices.DeleteFunc(g.inside, isThis), slices.DeleteFunc(g.waiting, isThis)
		g.admit()
	}
	select {
	case <-t.admitted:
		return leave, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}

// admit needs mu.
func (g *lockGate) admit() {
	g.waiting = slices.DeleteFunc(g.waiting, func(t *turn) bool {
		if !g.hasRoomFor(t.key) {
			return false
		}
		g.inside = append(g.inside, t)
		close(t.admitted)
		return true
	})
}

func (g *lockGate) hasRoomFor(key string) bool {
	if len(g.inside) >= g.limit {
		return false
	}
	ofServer := 0
	for _, t := range g.inside {
		if t.key == key {
			return false
		}
		if serverOf(t.key) == serverOf(key) {
			ofServer++
		}
	}
	return ofServer < max(g.limit-1, 1)
}
