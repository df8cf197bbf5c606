package gateway

import "sync"

const (
	// recentEntries is how many of its latest entries a recent is sure to have. It has at most twice as many.
	recentEntries = 4096
	longestKey    = 2 << 10
)

// A recent is a map of texts that forgets its old entries. It is safe for concurrent use, and its zero value is ready.
type recent struct {
	mu           sync.Mutex
	newer, older map[string]string
}

// put reports false for a key that is too long to keep.
func (r *recent) put(key, value string) (kept bool) {
	if len(key) > longestKey {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.newer == nil || len(r.newer) == recentEntries {
		r.newer, r.older = map[string]string{}, r.newer
	}
	r.newer[key] = value
	return true
}

// get returns "" for a key that it lacks.
func (r *recent) get(key string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if value, known := r.newer[key]; known {
		return value
	}
	return r.older[key]
}
