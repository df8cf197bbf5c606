package server

import (
	"context"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/states"
)

// An epoch lasts from one dial or drop to the next. Work and timers belong to the epoch that
// started them, and what they report later is stale. The loop owns all but ctx.
type epoch struct {
	ctx        context.Context
	cancel     context.CancelFunc
	dial       *Dial
	connection *connection // once its dial has succeeded
	// timers are named by the event that they lead to.
	timers map[states.Event]*timer
	// stopWatching ends the wait for a login.
	stopWatching context.CancelFunc
}

// A timer's address tells it from one that has replaced it.
type timer struct{ stop func() bool }

func newEpoch() *epoch {
	e := &epoch{timers: map[states.Event]*timer{}}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	return e
}

func (in *Instance) nextEpoch() {
	in.epoch.cancel()
	for _, armed := range in.epoch.timers {
		armed.stop()
	}
	in.epoch = newEpoch()
	in.next.NextAttempt = time.Time{}
}

// after sets the epoch's one timer of that name. fire runs on the loop, unless the timer has been
// replaced or cancelled by then.
func (in *Instance) after(name states.Event, wait time.Duration, fire func()) {
	in.afterPreparing(name, wait, func() func() { return fire })
}

// afterPreparing is after for an event whose facts need I/O: prepare runs off the loop, and returns fire.
func (in *Instance) afterPreparing(name states.Event, wait time.Duration, prepare func() (fire func())) {
	e := in.epoch
	e.disarm(name)
	armed := &timer{}
	armed.stop = timing.AfterFunc(wait, func() {
		fire := prepare()
		in.mailbox.Push(func() {
			if e == in.epoch && e.timers[name] == armed {
				delete(e.timers, name)
				fire()
			}
		})
	})
	e.timers[name] = armed
}

func (e *epoch) disarm(name states.Event) {
	if armed := e.timers[name]; armed != nil {
		armed.stop()
		delete(e.timers, name)
	}
}

// onLoop runs work on the loop, unless the connection has been dropped by then.
func (conn *connection) onLoop(work func()) {
	conn.instance.mailbox.Push(func() {
		if conn.epoch == conn.instance.epoch {
			work()
		}
	})
}
