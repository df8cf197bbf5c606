package mcpkeep

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/pump"
	"github.com/mcpkeep/mcpkeep/internal/server"
	"github.com/mcpkeep/mcpkeep/states"
)

const (
	hookBacklog    = 4096
	channelBacklog = 1024
)

// Transition is one row of the table that fired for one instance. From and To may be equal.
type Transition struct {
	Server string `json:"server"`
	// Instance is as in [Status].
	Instance string          `json:"instance,omitempty"`
	At       time.Time       `json:"at"`
	From     states.State    `json:"from"`
	To       states.State    `json:"to"`
	Event    states.Event    `json:"event"`
	Guard    states.Guard    `json:"guard,omitempty"`
	Effects  []states.Effect `json:"effects"`
	// Cause, Error and NextAttempt are as in [Status], for this event.
	Cause       string    `json:"cause,omitempty"`
	Error       string    `json:"error,omitempty"`
	NextAttempt time.Time `json:"next_attempt,omitzero"`
	// Missed counts the transitions, of any server, that this observer lost just before this one
	// by falling behind.
	Missed int `json:"missed,omitempty"`
}

func transitionOf(l *server.Lease, r server.Record) Transition {
	t := Transition{
		Server: l.Definition.Name, Instance: l.Name, At: r.At, From: r.Before.State, To: r.Outcome.State,
		Event: r.Input.Event, Guard: r.Outcome.Guard, Effects: slices.Clone(r.Outcome.Effects),
		Cause: r.Input.Cause, NextAttempt: r.NextAttempt,
	}
	if r.Failure != nil {
		t.Error = r.Failure.Error()
	}
	return t
}

// Transitions returns every server's transitions from now on. The channel holds 1,024, and is closed
// when ctx ends or the supervisor has closed. A slow reader delays nothing; see [Transition.Missed].
// To see a server's very first transitions too, use [Options.OnTransition].
func (s *Supervisor) Transitions(ctx context.Context) <-chan Transition {
	return s.observers.watch(ctx)
}

// History returns up to 64 of a server's transitions, oldest first. Routine ones, such as keepalives, are
// the first to be forgotten, so that the last incident stays however long ago it was.
// An unknown server, or one that never started, has none. A [Status.Label] names one instance.
func (s *Supervisor) History(server string) (transitions []Transition) {
	if l := s.servers.Find(server); l != nil {
		for _, r := range l.Instance.History() {
			if !r.Outcome.Ignored {
				transitions = append(transitions, transitionOf(l, r))
			}
		}
	}
	return transitions
}

// Trace returns the same steps in the trace format, for a bug report or `mcpkeep replay`. It holds
// cause codes, and never an error's text. It is empty where History is.
func (s *Supervisor) Trace(server string) string {
	l := s.servers.Find(server)
	if l == nil {
		return ""
	}
	text := l.Instance.Trace().String()
	if l.Name != "" {
		text = strings.Replace(text, "\n", "\n# instance "+l.Name+"\n", 1)
	}
	return text
}

// observers fans transitions out without ever blocking a server's loop.
type observers struct {
	hook *pump.Pump[Transition]

	mu       sync.Mutex
	closed   bool
	watchers map[*watcher]struct{}
}

type watcher struct {
	channel chan Transition
	missed  int
	stop    func() bool
}

func (o *observers) start(hook func(Transition), panicked func(error)) {
	o.watchers = map[*watcher]struct{}{}
	if hook == nil {
		return
	}
	tell := func(t Transition, missed int) {
		t.Missed = missed
		hook(t)
	}
	o.hook = pump.New(hookBacklog, pump.Guarded(tell, panicked))
}

func (o *observers) publish(t Transition) {
	if o.hook != nil {
		o.hook.Push(t)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for w := range o.watchers {
		t.Missed = w.missed
		select {
		case w.channel <- t:
			w.missed = 0
		default:
			w.missed++
		}
	}
}

func (o *observers) watch(ctx context.Context) <-chan Transition {
	w := &watcher{channel: make(chan Transition, channelBacklog)}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		close(w.channel)
		return w.channel
	}
	o.watchers[w] = struct{}{}
	w.stop = context.AfterFunc(ctx, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.remove(w)
	})
	return w.channel
}

func (o *observers) remove(w *watcher) {
	if _, open := o.watchers[w]; open {
		w.stop()
		delete(o.watchers, w)
		close(w.channel)
	}
}

// close reports whether the hook has heard everything.
func (o *observers) close(ctx context.Context) bool {
	o.mu.Lock()
	o.closed = true
	for w := range o.watchers {
		o.remove(w)
	}
	o.mu.Unlock()
	return o.hook == nil || o.hook.Flush(ctx.Done())
}
