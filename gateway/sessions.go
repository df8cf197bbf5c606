package gateway

import (
	"context"
	"crypto/rand"
	"net/http"
	"sync"
	"time"
)

// maxSessions bounds the legacy sessions on HTTP. None expires, since an editor may be idle for days, but a
// new one takes the place of the one that has been unused the longest.
const maxSessions = 1024

// A session is a legacy client on HTTP.
type session struct {
	id     string
	client *client
	// queue holds the messages that belong to no request, until a GET takes them.
	queue chan []byte

	// The lock of sessions guards these two.
	openRequests int
	lastUsed     time.Time

	mu        sync.Mutex
	endStream context.CancelFunc
}

// push makes room by dropping the oldest message.
func (s *session) push(line []byte) {
	for {
		select {
		case s.queue <- line:
			return
		default:
		}
		select {
		case <-s.queue:
		default:
		}
	}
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
	keepalive := time.NewTicker(keepaliveInterval)
	defer keepalive.Stop()
	out := events{w: w}
	out.write(nil)
	for out.err == nil {
		select {
		case line := <-s.queue:
			out.write(line)
		case <-keepalive.C:
			out.write(nil)
		case <-ctx.Done():
			return
		case <-s.client.life.Done():
			return
		}
	}
}

// sessions is safe for concurrent use, and its zero value is ready. Whoever gets a session must release it.
type sessions struct {
	mu   sync.Mutex
	byID map[string]*session
}

// add returns nil if there is no room.
func (t *sessions) add(g *Gateway) *session {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.byID) == maxSessions && !t.evict() {
		return nil
	}
	if t.byID == nil {
		t.byID = map[string]*session{}
	}
	s := &session{id: rand.Text(), queue: make(chan []byte, queueLength), openRequests: 1}
	s.client = newClient(g.life, g, s.push)
	t.byID[s.id] = s
	return s
}

func (t *sessions) evict() (found bool) {
	var oldest *session
	for _, s := range t.byID {
		if s.openRequests == 0 && (oldest == nil || s.lastUsed.Before(oldest.lastUsed)) {
			oldest = s
		}
	}
	if oldest == nil {
		return false
	}
	delete(t.byID, oldest.id)
	oldest.client.end()
	return true
}

// acquire returns nil for an unknown id.
func (t *sessions) acquire(id string) *session {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.byID[id]
	if s != nil {
		s.openRequests++
	}
	return s
}

func (t *sessions) release(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.openRequests--
	s.lastUsed = time.Now()
}

func (t *sessions) remove(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, s.id)
	s.client.end()
}
