package oauth

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// These belong to the process, so that its supervisors hear of each other's logins, and share one watch
// on a folder. A notification means only "look again", so one meant for another store does no harm.
var (
	logins        notifier // by a record's key
	folderChanges notifier // by a folder's path
)

// A notifier wakes those who wait on a topic. A topic, and its source's goroutine, last while it has a listener.
type notifier struct {
	mu     sync.Mutex
	topics map[string]*topic
}

type topic struct {
	listeners  map[chan struct{}]struct{}
	stopSource context.CancelFunc
}

// A source notifies a topic's listeners until its context ends.
type source func(ctx context.Context, topic string, notify func())

// subscribe returns a channel that gets the topic's notifications until ctx ends. The topic's source is from,
// which may be nil, and is started for the first listener.
func (n *notifier) subscribe(ctx context.Context, name string, from source) <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.topics == nil {
		n.topics = map[string]*topic{}
	}
	t := n.topics[name]
	if t == nil {
		life, stop := context.WithCancel(context.Background())
		t = &topic{listeners: map[chan struct{}]struct{}{}, stopSource: stop}
		n.topics[name] = t
		if from != nil {
			go from(life, name, func() { n.notify(name) })
		}
	}
	listener := make(chan struct{}, 1)
	t.listeners[listener] = struct{}{}
	context.AfterFunc(ctx, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(t.listeners, listener)
		if len(t.listeners) == 0 {
			t.stopSource()
			delete(n.topics, name)
		}
	})
	return listener
}

func (n *notifier) notify(name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	t := n.topics[name]
	if t == nil {
		return
	}
	for listener := range t.listeners {
		select {
		case listener <- struct{}{}:
		default: // it has yet to take the last one
		}
	}
}

// folderPoll is the gap between two looks at a folder that the system will not watch.
const folderPoll = 2 * time.Second

// watchFolder calls notify when a file in dir may have been replaced, until ctx ends. Where the system cannot
// tell it, it looks at the folder's own time, which is one system call however many servers wait.
func watchFolder(ctx context.Context, dir string, notify func()) {
	var seen time.Time
	for {
		notifyOfChanges(ctx, dir, notify)
		info, err := os.Stat(dir)
		if err == nil && !info.ModTime().Equal(seen) {
			seen = info.ModTime()
			notify()
		}
		if !timing.Sleep(ctx, folderPoll) {
			return
		}
	}
}
