package transport

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/retry"
)

// notifications is the GET on which a legacy Streamable HTTP server speaks unasked. It is reopened
// whenever it ends, since its end says nothing of the session.
//
// One goroutine at a time runs keepOpen. mu guards starting and stopping it.
type notifications struct {
	transport *Streamable

	mu      sync.Mutex
	cancel  context.CancelFunc // nil unless keepOpen runs
	running sync.WaitGroup
	giveUp  func()        // closes absent, once
	absent  chan struct{} // closed when there will be no stream
	headIn  func()        // closes head, once
	head    chan struct{} // closed when the first attempt is over

	// late is set once the session may have been in use without the stream.
	late atomic.Bool
	// asked is set once the stream has been requested, and open while its response lasts.
	asked, open atomic.Bool
	// harmless is set once the server has answered a request that it got while the stream was open.
	harmless, testing atomic.Bool
}

func (n *notifications) init(transport *Streamable, disabled bool) {
	n.transport = transport
	n.absent, n.head = make(chan struct{}), make(chan struct{})
	n.giveUp = sync.OnceFunc(func() { close(n.absent) })
	n.headIn = sync.OnceFunc(func() { close(n.head) })
	if disabled {
		n.giveUp()
		n.headIn()
	}
}

// start opens the stream unless it is open, and returns a channel that is closed if there is none.
func (n *notifications) start() (absent <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if timing.IsClosed(n.absent) {
		return n.absent
	}
	if n.cancel == nil && n.transport.life.Err() == nil {
		var ctx context.Context
		ctx, n.cancel = context.WithCancel(n.transport.life)
		n.asked.Store(true)
		n.running.Go(func() { n.keepOpen(ctx) })
	}
	return n.absent
}

func (n *notifications) stop() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cancel != nil {
		n.cancel()
		n.running.Wait()
		n.cancel = nil
	}
	n.asked.Store(false)
	n.late.Store(true)
}

// awaitHead spares a nearby server a second listing. Some hold the headers back until they have
// something to say, so the dial does not wait long.
func (n *notifications) awaitHead() {
	timing.Await(n.head, n.transport.Waits.StreamHead)
	n.late.Store(true)
}

func (n *notifications) keepOpen(ctx context.Context) {
	c := n.transport
	var at position
	var pause time.Duration
	for everOpened := false; ; {
		resp, failure := c.getStream(ctx, at.lastID)
		wait := time.Duration(0)
		switch {
		case ctx.Err() != nil:
			n.headIn()
			if failure == nil {
				discard(resp)
			}
			return
		case failure == nil:
			everOpened = true
			openedAt := time.Now()
			n.read(resp, &at)
			if time.Since(openedAt) > c.Waits.StreamRetry {
				pause = 0 // it was a healthy stream, and its end may be the first sign of a dead server
			}
		case notOffered(failure) && !everOpened:
			n.asked.Store(false)
			n.giveUp()
			n.headIn()
			return
		default:
			n.headIn()
			n.report(failure, pause)
			wait = failure.RetryAfter
			if notOffered(failure) {
				at.lastID = ""
			}
		}
		n.late.Store(true)
		if !timing.Sleep(ctx, max(pause, wait, at.retry)) {
			return
		}
		pause = retry.Doubled(pause, c.Waits.StreamRetry, c.Waits.StreamRetryMax)
	}
}

func (n *notifications) read(resp *http.Response, at *position) {
	c := n.transport
	defer discard(resp)
	n.open.Store(true)
	defer n.open.Store(false)
	if n.late.Load() {
		c.Sink.Reopened()
	}
	n.headIn()
	events := jsonrpc.NewEventReader(resp.Body, c.MaxMessage, &c.sizes)
	receive := func(m jsonrpc.Message) {
		if m.IsResponse() {
			m.Deviations |= jsonrpc.ReplyElsewhere
		}
		c.Sink.Receive(m, 0)
	}
	for c.readEvent(events, at, receive) == nil { //nolint:revive // readEvent does the work
	}
}

// report leaves it to a keepalive to tell a lost session from a stream that is merely refused.
func (n *notifications) report(failure *fault.Error, pause time.Duration) {
	c := n.transport
	if failure.Cause == fault.ConnectionRefused {
		c.Sink.Ended(failure)
	} else if pause < c.Waits.StreamRetryMax {
		c.Sink.Doubt()
	}
}

func notOffered(f *fault.Error) bool {
	isRefusal := f.Status >= 400 && f.Status < 500 && f.Status != http.StatusTooManyRequests
	return isRefusal || f.Status == http.StatusNotImplemented || f.Cause == fault.NotMCP || f.Cause == fault.Redirected
}

// watchForBlocking comes before each POST, until one shows that the server can do two things at once.
// The caller must call what it returns, with whether the POST got a response.
func (n *notifications) watchForBlocking() (answered func(bool)) {
	if n.harmless.Load() || !n.asked.Load() {
		return func(bool) {}
	}
	wasOpen := n.open.Load()
	alarm := time.AfterFunc(n.transport.Waits.StreamBlock, func() {
		if n.testing.CompareAndSwap(false, true) {
			n.transport.Sink.Blocked()
		}
	})
	return func(ok bool) {
		alarm.Stop()
		if ok && wasOpen && n.open.Load() {
			n.harmless.Store(true)
		}
	}
}

func (n *notifications) test(answered <-chan struct{}) {
	defer n.testing.Store(false)
	patience := n.transport.Waits.StreamBlock
	if timing.Await(answered, patience) {
		n.harmless.Store(true)
		return
	}
	n.stop()
	if timing.Await(answered, patience) {
		n.transport.Tolerated.Add(jsonrpc.StreamBlocks)
		n.giveUp()
		return
	}
	n.start() // it is slow for some other reason
}
