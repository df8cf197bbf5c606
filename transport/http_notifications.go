package transport

import (
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/protocol/wire"
)

// notifications is the standalone GET of an older Streamable HTTP session. To the SDK it is one
// stream that never ends: left to itself, the SDK ends a healthy session over a few idle closes.
type notifications struct {
	*roundTripper
	req *http.Request

	opening chan struct{} // closed when the first attempt is over
	late    bool          // the dial did not wait for that
	resp    *http.Response
	err     error

	events   *wire.EventReader
	openedAt time.Time
	lastID   string
	pause    time.Duration
	asked    time.Duration // by the server's retry field
}

func (t *roundTripper) openNotifications(req *http.Request) *http.Response {
	n := &notifications{roundTripper: t, req: req, opening: make(chan struct{})}
	go func() {
		defer close(n.opening)
		n.resp, n.err = t.openStream(req) //nolint:bodyclose // next closes it
	}()
	// Some servers hold back the headers until they have something to say.
	if n.late = !timing.Await(n.opening, t.hooks.Waits.StreamOpen); !n.late && notOffered(n.err) {
		return &http.Response{StatusCode: http.StatusMethodNotAllowed, Body: http.NoBody, Request: req}
	}
	return streamResponse(req, &eventBody{next: n.next, close: func() error { return nil }})
}

func notOffered(err error) bool {
	if err == nil {
		return false
	}
	f := httpnet.NetworkFailure(err)
	return f.Cause == fault.NotMCP || f.Cause == fault.Redirected || f.Status == http.StatusNotImplemented ||
		f.Status >= 400 && f.Status < 500 && f.Status != http.StatusTooManyRequests
}

// next runs on the SDK's goroutine, and fails only when the session is closed.
func (n *notifications) next() (wire.Event, error) {
	<-n.opening
	for {
		if n.resp == nil && !n.reopen() {
			return wire.Event{}, io.EOF
		}
		if n.events == nil {
			if n.events, n.openedAt = wire.NewEventReader(n.resp.Body, n.limit), time.Now(); n.late {
				n.hooks.Reopened()
			}
		}
		event, _, err := n.nextMessage(n.events)
		if err == nil {
			n.note(event)
			return wire.Event{Name: event.Name, Data: event.Data}, nil
		}
		discard(n.resp)
		if n.resp, n.events, n.late = nil, nil, true; time.Since(n.openedAt) > n.hooks.Waits.StreamRetry {
			n.pause = 0 // it was a healthy stream, and its end may be the first sign of a dead server
		}
	}
}

func (n *notifications) note(event wire.Event) {
	if event.ID != "" {
		n.lastID = event.ID
	}
	if ms, err := strconv.ParseUint(event.Retry, 10, 32); err == nil {
		n.asked = min(time.Duration(ms)*time.Millisecond, n.hooks.Waits.StreamRetryMax)
	}
}

func (n *notifications) reopen() bool {
	ctx, waits := n.req.Context(), n.hooks.Waits
	for wait := max(n.pause, n.asked); timing.Sleep(ctx, wait); {
		n.pause = min(max(2*n.pause, waits.StreamRetry), waits.StreamRetryMax)
		req := n.req.Clone(ctx)
		if n.lastID != "" {
			req.Header.Set("Last-Event-ID", n.lastID)
		}
		resp, err := n.openStream(req) //nolint:bodyclose // next closes it
		if err == nil {
			n.resp, n.late = resp, true
			return true
		}
		// Only a keepalive can tell a lost session from a stream that is merely refused.
		failure := httpnet.NetworkFailure(err)
		switch {
		case ctx.Err() != nil:
		case failure.Cause == fault.ConnectionRefused:
			n.hooks.Lost(failure)
		case n.pause < waits.StreamRetryMax:
			n.hooks.Doubt()
		}
		if wait = max(n.pause, failure.RetryAfter); notOffered(err) {
			n.lastID = ""
		}
	}
	return false
}
