package server

import (
	"sync"
	"time"

	"github.com/mcpkeep/mcpkeep/states"
)

// lasting is how long a connection that is never proven must last, for its loss to begin a new outage.
const lasting = 30 * time.Second

// Outages is what a person wants to know of an instance's past, however short its history has become.
type Outages struct {
	// DownSince is the first failure since the server last proved itself or came to rest, or zero. A handshake does
	// not end an outage, since many broken servers can give one, unless its connection lasts.
	DownSince time.Time
	// Restarts counts the connections that replaced one that was lost or dropped, and not those that ended a rest.
	Restarts int
}

// outageCounter is told of each step by the loop, and anyone may read it.
type outageCounter struct {
	mu         sync.Mutex
	outages    Outages
	restarting bool
	enteredAt  time.Time
}

func (c *outageCounter) note(r *Record) {
	from, to := r.Before.State, r.Outcome.State
	if from == to {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	hasLasted := from.Serving() && r.At.Sub(c.enteredAt) >= lasting
	if c.enteredAt = r.At; hasLasted || to == states.Proven || to == states.Dormant {
		c.outages.DownSince = time.Time{}
	}
	if !to.Serving() && r.Failure != nil && c.outages.DownSince.IsZero() {
		c.outages.DownSince = r.At
	}
	switch {
	case from.Serving() && !to.Serving():
		c.restarting = to != states.Dormant
	case to.Serving() && c.restarting:
		c.outages.Restarts, c.restarting = c.outages.Restarts+1, false
	}
}

// Outages returns what has been counted so far.
func (in *Instance) Outages() Outages {
	in.outages.mu.Lock()
	defer in.outages.mu.Unlock()
	return in.outages.outages
}
