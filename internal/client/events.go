package client

import (
	"cmp"
	"context"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/transport"
)

// Events are what a live connection reports besides replies. None of the methods may block.
type Events interface {
	// Failed says that the connection has ended.
	Failed(*fault.Error)
	// Doubt says that something failed that a keepalive should look into.
	Doubt()
	// Throttled passes on a Retry-After.
	Throttled(time.Duration)
	// ToolsChanged says that the server announced a change, or that its announcement may have been missed.
	ToolsChanged()
	// LateAnswer says that a request that had been given up was answered.
	LateAnswer()
}

// Serve starts reporting to events, beginning with what happened since the dial last looked.
func (c *Client) Serve(events Events) {
	c.mu.Lock()
	c.events = events
	failure, changed := c.failure, c.changed
	c.mu.Unlock()
	if failure != nil {
		events.Failed(failure)
	} else if changed {
		events.ToolsChanged()
	}
}

func (c *Client) tell(report func(Events)) {
	c.mu.Lock()
	events := c.events
	c.mu.Unlock()
	if events != nil {
		report(events)
	}
}

func (c *Client) toolsChanged() {
	c.mu.Lock()
	c.changed = true
	c.mu.Unlock()
	c.tell(Events.ToolsChanged)
}

// A sink is the client as its transport sees it. transport.Sink documents the methods.
type sink struct{ client *Client }

func (s sink) Noise()                    { s.client.cfg.DialHooks.Noise() }
func (s sink) Doubt()                    { s.client.tell(Events.Doubt) }
func (s sink) Throttled(d time.Duration) { s.client.tell(func(e Events) { e.Throttled(d) }) }

func (s sink) Ended(failure *fault.Error) {
	c := s.client
	c.mu.Lock()
	c.failure = cmp.Or(c.failure, failure)
	c.mu.Unlock()
	c.tell(func(e Events) { e.Failed(failure) }) // first, so that a sender that wakes finds the connection known to be gone
	c.failAll(failure)
}

func (s sink) Reopened() {
	s.client.toolsChanged()
	for _, uri := range s.client.subscribed() {
		s.client.tellMissed(uri)
	}
}

// Blocked has the transport try the server with a ping, with and without the stream.
func (s sink) Blocked() {
	c := s.client
	c.Background(func(ctx context.Context) {
		ctx, cancel := context.WithCancel(ctx)
		answered := make(chan struct{})
		go func() {
			defer close(answered)
			c.Send(ctx, Request{Method: jsonrpc.Ping, Uncancelled: true})
		}()
		c.transport.(*transport.Streamable).TestStream(answered)
		cancel()
		<-answered
	})
}
