package gateway

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/states/sessions"
)

const (
	// maxSessions bounds the legacy sessions and the named conversations on HTTP. A new one takes the place of the one
	// that has been unused the longest.
	maxSessions = 1024
	// sessionLife is how long one lasts with no request and no stream. An editor that is open keeps a stream.
	sessionLife = 24 * time.Hour
)

// A sessionKey is a legacy session's id, or else the name that modern clients give their conversation.
type sessionKey struct{ id, name string }

// A session is a legacy client on HTTP, or stands for the modern requests that give one name.
type session struct {
	key    sessionKey
	client *client
	// queue holds the messages that belong to no request, until a GET takes them.
	queue *queue
	// expiry runs from the end of each request.
	expiry *time.Timer

	streams atomic.Int32

	// The lock of the table guards these two.
	openRequests int
	lastUsed     time.Time

	mu        sync.Mutex
	endStream context.CancelFunc
	// named is the conversation of a name, from its first request on.
	named *conversation
}

func (s *session) push(line []byte) {
	limit := parkedBytes
	if s.streams.Load() > 0 {
		limit = queuedBytes
	}
	s.queue.push(line, limit)
}

// serveStream answers a GET. It takes over from an earlier one, whose connection may be dead unnoticed.
func (s *session) serveStream(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	s.mu.Lock()
	if s.endStream != nil {
		s.endStream()
	}
	s.endStream = cancel
	s.mu.Unlock()
	s.streams.Add(1)
	defer s.streams.Add(-1)
	keepalive := time.NewTicker(keepaliveInterval)
	defer keepalive.Stop()
	out := events{w: w}
	out.write(nil)
	for out.err == nil {
		select {
		case <-s.queue.ready:
			out.writeNext(s.queue)
		case <-keepalive.C:
			out.write(nil)
		case <-ctx.Done():
			return
		case <-s.client.life.Done():
			return
		}
	}
}

// sessionTable is safe for concurrent use, and its zero value is ready. Whoever gets a session must release it.
type sessionTable struct {
	mu    sync.Mutex
	byKey map[sessionKey]*session
}

// open returns the session with that key, which it adds if need be. It returns nil if there is no room.
func (t *sessionTable) open(u *upstream, key sessionKey) *session {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.byKey[key]; s != nil {
		s.openRequests++
		return s
	}
	if len(t.byKey) == maxSessions && !t.evict() {
		return nil
	}
	if t.byKey == nil {
		t.byKey = map[sessionKey]*session{}
	}
	s := &session{key: key, queue: newQueue(), openRequests: 1}
	join := func(c *client, as introduction) (*conversation, error) { return u.begin(c.life, as, c), nil }
	s.client = newClient(u.g, join, s.push)
	s.client.isListening = func() bool { return s.streams.Load() > 0 }
	s.expiry = time.AfterFunc(sessionLife, func() { t.expire(s) })
	context.AfterFunc(s.client.life, func() { s.expiry.Stop() })
	t.byKey[key] = s
	return s
}

// conversationFor returns the conversation that modern clients have named. Its instances are told what its first request
// said of the client.
func (s *session) conversationFor(u *upstream, m *message) *conversation {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.named == nil {
		s.named = u.begin(s.client.life, m.introduction(), nil)
	}
	return s.named
}

// evict offers each session's place, beginning with the one that was used the longest ago.
func (t *sessionTable) evict() (found bool) {
	byLastUse := func(a, b *session) int { return a.lastUsed.Compare(b.lastUsed) }
	for _, s := range slices.SortedFunc(maps.Values(t.byKey), byLastUse) {
		if t.offerToEnd(s, sessions.Evict) {
			return true
		}
	}
	return false
}

// offerToEnd raises an event that ends a session which is unused, and reports whether the session has ended.
func (t *sessionTable) offerToEnd(s *session, event sessions.Event) (ended bool) {
	var facts []sessions.Guard
	if s.openRequests == 0 {
		facts = append(facts, sessions.Unused)
	}
	_ = s.client.fire(event, nil, facts...) // only a request is refused
	if ended = s.client.life.Err() != nil; ended && t.byKey[s.key] == s {
		delete(t.byKey, s.key)
	}
	return ended
}

func (t *sessionTable) expire(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(s.lastUsed) >= sessionLife { // it may have been used as the timer ran out
		t.offerToEnd(s, sessions.Expire)
	}
}

// acquire returns nil for an unknown id.
func (t *sessionTable) acquire(id string) *session {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.byKey[sessionKey{id: id}]
	if s != nil {
		s.openRequests++
	}
	return s
}

func (t *sessionTable) release(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.openRequests--
	s.lastUsed = time.Now()
	if s.client.life.Err() == nil {
		s.expiry.Reset(sessionLife)
	}
}

func (t *sessionTable) remove(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byKey, s.key)
	s.client.close()
}
