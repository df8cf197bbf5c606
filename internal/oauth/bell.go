package oauth

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// These belong to the process, so that its supervisors hear of each other's logins, and share one watch
// on a folder. A ring means only "look again", so one that was meant for another store does no harm.
var (
	logins        bells // by a record's key
	folderChanges bells // by a folder's path
)

// bells wake those who wait on a topic. A topic, and its source's goroutine, last while it has a listener.
type bells struct {
	mu     sync.Mutex
	topics map[string]*topic
}

type topic struct {
	listeners  map[chan struct{}]struct{}
	stopSource context.CancelFunc
}

// A source rings a topic until its context ends.
type source func(ctx context.Context, topic string, ring func())

// subscribe returns a channel that hears the topic's rings until ctx ends. The first listener starts
// from, unless it is nil.
func (b *bells) subscribe(ctx context.Context, name string, from source) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.topics == nil {
		b.topics = map[string]*topic{}
	}
	t := b.topics[name]
	if t == nil {
		life, stop := context.WithCancel(context.Background())
		t = &topic{listeners: map[chan struct{}]struct{}{}, stopSource: stop}
		b.topics[name] = t
		if from != nil {
			go from(life, name, func() { b.ring(name) })
		}
	}
	listener := make(chan struct{}, 1)
	t.listeners[listener] = struct{}{}
	context.AfterFunc(ctx, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(t.listeners, listener)
		if len(t.listeners) == 0 {
			t.stopSource()
			delete(b.topics, name)
		}
	})
	return listener
}

func (b *bells) ring(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.topics[name]
	if t == nil {
		return
	}
	for listener := range t.listeners {
		select {
		case listener <- struct{}{}:
		default: // it has yet to hear the last ring
		}
	}
}

// folderPoll is the gap between two looks at a folder that the system will not watch.
const folderPoll = 2 * time.Second

// watchFolder rings when a file in dir may have been replaced, until ctx ends. Where the system cannot
// tell it, it looks at the folder's own time, which is one system call however many servers wait.
func watchFolder(ctx context.Context, dir string, ring func()) {
	var seen time.Time
	for {
		notifyOfChanges(ctx, dir, ring)
		info, err := os.Stat(dir)
		if err == nil && !info.ModTime().Equal(seen) {
			seen = info.ModTime()
			ring()
		}
		if !timing.Sleep(ctx, folderPoll) {
			return
		}
	}
}
