package transport

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// maxFailedResumes bounds the attempts in a row to resume one reply that meet a passing fault.
const maxFailedResumes = 5

// Streamable carries Streamable HTTP. Each request is a POST on its sender's goroutine, which also
// reads the reply. The only goroutine of its own reads a legacy session's notification stream.
type Streamable struct {
	*web
	// session holds the value of the session's header, once the server has given one.
	session atomic.Pointer[[]string]
	// version is the one that the session agreed on, for the GET and the DELETE.
	version atomic.Pointer[string]
	stream  notifications
	// lingering counts the replies in a row whose stream stayed open after the answer.
	lingering atomic.Int32
	closeOnce sync.Once
}

func newStreamable(w *web, noStream bool) *Streamable {
	c := &Streamable{web: w}
	c.stream.init(c, noStream)
	return c
}

// SessionID returns the session's id, or "" if there is none.
func (c *Streamable) SessionID() string {
	if session := c.session.Load(); session != nil {
		return (*session)[0]
	}
	return ""
}

// Send implements Transport.
func (c *Streamable) Send(ctx context.Context, out Outgoing) SendResult {
	post := postOf(out)
	post.target = c.endpoint
	session := c.session.Load()
	hasSession := session != nil && !out.Stateless
	if hasSession {
		post.header[jsonrpc.SessionHeader] = *session
	}
	answered := c.stream.watchForBlocking()
	resp, delivery, failure := c.do(ctx, post) //nolint:bodyclose // each way of reading it closes it
	answered(failure == nil)
	if failure != nil {
		return SendResult{Delivery: delivery, Failure: failure}
	}
	if resp.StatusCode >= http.StatusBadRequest {
		return c.refusal(resp, out.ID, hasSession)
	}
	given := resp.Header[jsonrpc.SessionHeader]
	beginsSession := len(given) > 0 && session == nil && !out.Stateless
	if beginsSession {
		c.session.CompareAndSwap(nil, new(given[:1:1]))
	}
	if !out.IsRequest {
		c.finishBody(resp.Body)
		return SendResult{Delivery: MayHaveRun}
	}
	if hasSession {
		c.sessionServed.Store(true)
	}
	sent := c.readReply(ctx, resp, out)
	if beginsSession && c.version.Load() == nil && sent.Answer != nil && sent.Answer.Error != nil {
		c.session.Store(nil) // the handshake was refused, and another try must begin afresh
	}
	return sent
}

func (c *Streamable) readReply(ctx context.Context, resp *http.Response, out Outgoing) SendResult {
	sent := SendResult{Delivery: MayHaveRun}
	isEmpty := resp.StatusCode == http.StatusAccepted || resp.StatusCode == http.StatusNoContent
	reply := exchange{web: c.web, id: out.ID, elsewhere: out.Answered}
	mediaType, failure := c.kindOf(resp)
	switch mediaType {
	case jsonType:
		failure = reply.readJSON(resp)
	case streamType:
		failure = c.readStream(ctx, resp, &reply, out.Stateless)
	default:
		discard(resp)
	}
	if isEmpty && reply.answer == nil && !out.Stateless {
		sent.Unanswerable = c.stream.start() // the answer may come there
		return sent
	}
	sent.Answer, sent.Failure = reply.answer, failure
	return sent
}

// readStream reads a reply's events up to the answer. A legacy server may end the stream first, and
// expect it to be resumed from the last event's id, as often as it takes: only ctx ends that.
func (c *Streamable) readStream(
	ctx context.Context, resp *http.Response, reply *exchange, stateless bool,
) *fault.Error {
	var at position
	for idleResumes := 0; ; idleResumes++ {
		events, before := jsonrpc.NewEventReader(resp.Body, c.MaxMessage, &c.sizes), at.lastID
		var err error
		for err == nil && !reply.isOver() {
			err = c.readEvent(events, &at, reply.receive)
		}
		if err == nil {
			c.finishBody(resp.Body)
			return nil
		}
		discard(resp)
		if errors.Is(err, jsonrpc.ErrEventTooLarge) {
			return jsonrpc.TooLarge(fault.Request, c.MaxMessage)
		}
		if at.lastID != before {
			idleResumes = 0
		}
		// A server that has nothing new is soon polled no faster than by default, whatever it asks for.
		const steps = 20
		pause := max(cmp.Or(at.retry, c.Waits.StreamRetry), c.Waits.StreamRetry*time.Duration(min(idleResumes, steps))/steps)
		if at.lastID == "" || stateless || !timing.Sleep(ctx, pause) {
			return fault.New(fault.Request, fault.ConnectionBroken, "the reply ended without an answer: %w", err)
		}
		var failure *fault.Error
		resp, failure = c.resume(ctx, at.lastID) //nolint:bodyclose // the next round closes it
		if failure != nil {
			return failure
		}
	}
}

// resume asks for the rest of a reply. Asking runs nothing, so it outlasts a proxy's passing fault.
func (c *Streamable) resume(ctx context.Context, lastID string) (*http.Response, *fault.Error) {
	for tries := 1; ; tries++ {
		resp, failure := c.getStream(ctx, lastID)
		if failure == nil {
			return resp, nil
		}
		mayPass := slices.Contains([]string{fault.ConnectionBroken, fault.HTTPServerError, fault.RateLimited}, failure.Cause)
		if !mayPass || tries == maxFailedResumes || !timing.Sleep(ctx, max(c.Waits.StreamRetry, failure.RetryAfter)) {
			return nil, failure
		}
	}
}

// finishBody reads to the end of a body that holds nothing more of use, which frees its socket for
// another request. Some servers never end it, and are soon no longer waited for.
func (c *Streamable) finishBody(body io.ReadCloser) {
	const patience, mostLingering, mostBytes = 20 * time.Millisecond, 3, 64 << 10
	defer body.Close()
	if body == http.NoBody || c.lingering.Load() >= mostLingering {
		return
	}
	impatience := time.AfterFunc(patience, func() { _ = body.Close() })
	_, _ = io.CopyN(io.Discard, body, mostBytes)
	if impatience.Stop() {
		c.lingering.Store(0)
	} else {
		c.lingering.Add(1)
	}
}

func (c *Streamable) sessionHeaders() http.Header {
	header := http.Header{}
	if session := c.session.Load(); session != nil {
		header[jsonrpc.SessionHeader] = *session
	}
	if version := c.version.Load(); version != nil {
		header.Set(jsonrpc.VersionHeader, *version)
	}
	return header
}

func (c *Streamable) getStream(ctx context.Context, lastID string) (*http.Response, *fault.Error) {
	header := c.sessionHeaders()
	if lastID != "" {
		header.Set("Last-Event-ID", lastID)
	}
	return c.openStream(ctx, header, c.session.Load() != nil)
}

// OpenStream begins a legacy session's notification stream, and gives it a moment to open.
func (c *Streamable) OpenStream(version string) {
	c.version.Store(&version)
	c.stream.start()
	c.stream.awaitHead()
}

// TestStream finds out whether the notification stream keeps the server from answering, and if so closes
// it for good. answered is closed when a request that was made for this purpose has ended.
func (c *Streamable) TestStream(answered <-chan struct{}) { c.stream.test(answered) }

// Close implements Transport.
func (c *Streamable) Close() error {
	c.closeOnce.Do(func() {
		c.end()
		c.stream.stop()
		if c.session.Load() != nil {
			c.deleteSession()
		}
		c.close()
	})
	return nil
}

// deleteSession is a courtesy, so its failure is ignored: the server is often gone.
func (c *Streamable) deleteSession() {
	ctx, cancel := context.WithTimeout(context.Background(), c.Waits.Goodbye)
	defer cancel()
	resp, _, failure := c.do(ctx, webRequest{method: http.MethodDelete, target: c.endpoint, header: c.sessionHeaders()})
	if failure == nil {
		discard(resp)
	}
}
