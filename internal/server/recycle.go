package server

import (
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/states"
)

// recycleAt returns the nearer of the idle and the lifetime limit, or the zero time. The caller holds mu.
func (conn *connection) recycleAt() (due time.Time) {
	cfg := &conn.instance.cfg.Server
	if cfg.MaxLifetime > 0 {
		due = conn.born.Add(cfg.MaxLifetime)
	}
	idleAt := conn.lastEnd.Add(cfg.IdleTimeout)
	if cfg.IdleTimeout > 0 && (due.IsZero() || idleAt.Before(due)) {
		due = idleAt
	}
	return due
}

func (in *Instance) armExpiry(conn *connection) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	due := conn.recycleAt()
	expire := func() { in.expire(conn) }
	switch {
	case due.IsZero():
	case time.Now().Before(due):
		in.after(states.Expire, time.Until(due), expire)
	default:
		conn.whenQuiet(func() { conn.onLoop(expire) })
	}
}

func (in *Instance) expire(conn *connection) {
	subscribed := in.cfg.World.Subscribed()
	conn.mu.Lock()
	if subscribed { // which is as good as a call, to the idle limit
		conn.lastEnd = time.Now()
	}
	isDue := !time.Now().Before(conn.recycleAt())
	quiet := isDue && conn.shutIfQuiet()
	conn.mu.Unlock()
	if isDue {
		in.step(event{name: states.Expire, facts: fact(states.Quiet, quiet)})
	} else {
		in.armExpiry(conn) // a call has moved the idle limit since the timer was set
	}
}

// hold makes new calls wait. Before a stop, whoever asked for the drain bounds it.
func (in *Instance) hold(conn *connection, cause string) {
	conn.mu.Lock()
	conn.gate = held
	conn.mu.Unlock()
	in.next.waitIsFree = true
	if cause == fault.Recycled {
		in.after(states.DrainExpired, in.cfg.Waits.Drain, func() { in.step(event{name: states.DrainExpired}) })
	} else {
		in.epoch.disarm(states.DrainExpired)
	}
}

// release lets calls through for as long as they were held, and until those that were waited for have
// ended, before the next drain.
func (in *Instance) release(conn *connection) {
	conn.mu.Lock()
	conn.gate, conn.drainAt = open, time.Now().Add(in.cfg.Waits.Drain)
	for a := range conn.attempts {
		a.outlasted = true
	}
	conn.longCalls = len(conn.attempts)
	conn.mu.Unlock()
	in.next.waitIsFree = false
}
