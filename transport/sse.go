package transport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/httpnet"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

// An sse transport speaks the transport of 2024-11-05. One goroutine reads the stream, which brings every
// message and whose end is the session's. Senders POST to the address that its first event named.
type sse struct {
	*web
	// targets are the addresses that the endpoint event may mean, the likeliest first. target is the index of
	// the one in use, which is settled once it has accepted a POST.
	targets  []*url.URL
	target   atomic.Int32
	accepted atomic.Bool
	readDone chan struct{}
}

func openSSE(ctx context.Context, w *web) (Transport, *fault.Error) {
	c := &sse{web: w, readDone: make(chan struct{})}
	stillWanted := context.AfterFunc(ctx, c.end)
	defer stillWanted()
	resp, failure := c.openStream(c.life, http.Header{}, false)
	if failure != nil {
		c.close()
		return nil, failure
	}
	events := jsonrpc.NewEventReader(resp.Body, c.MaxMessage, &c.sizes)
	if failure := c.readEndpoint(events); failure != nil {
		discard(resp)
		c.close()
		return nil, failure
	}
	go c.read(resp, events)
	return c, nil
}

// readEndpoint skips whatever comes before the endpoint event. A server behind a proxy or a mapped port
// names the address that it knows itself by, so the configured origin is tried first.
func (c *sse) readEndpoint(events *jsonrpc.EventReader) *fault.Error {
	var event jsonrpc.Event
	for event.Name != "endpoint" {
		var err error
		if event, err = events.Next(); err != nil {
			return fault.New(fault.Request, fault.ConnectionBroken, "the event stream named no endpoint: %w", err)
		}
	}
	target, err := c.endpoint.Parse(strings.TrimSpace(string(event.Data)))
	if err != nil {
		return fault.New(fault.Request, fault.NotMCP, "the event stream's endpoint is not a URL")
	}
	var foreign []*url.URL
	if !c.isHome(target) {
		c.Tolerated.Add(jsonrpc.ForeignEndpoint)
		if !isDowngrade(c.endpoint, target) {
			foreign = append(foreign, new(*target)) // it gets no credentials
		}
		target.Scheme, target.Host = c.endpoint.Scheme, c.endpoint.Host
	}
	c.targets = slices.Concat([]*url.URL{target}, behindPrefixes(c.endpoint, target), foreign)
	return nil
}

// behindPrefixes returns target as it would be reached through a proxy that strips a part of the stream's path.
func behindPrefixes(stream, target *url.URL) (targets []*url.URL) {
	const mostPrefixes = 4
	prefix := path.Dir(path.Clean("/" + stream.Path))
	for ; prefix != "/" && len(targets) < mostPrefixes; prefix = path.Dir(prefix) {
		prefixed := *target
		prefixed.Path, prefixed.RawPath = prefix+target.Path, ""
		targets = append(targets, &prefixed)
	}
	return targets
}

func (c *sse) read(resp *http.Response, events *jsonrpc.EventReader) {
	defer close(c.readDone)
	defer discard(resp)
	receive := func(m jsonrpc.Message) { c.Sink.Receive(m, 0) }
	var at position
	var err error
	for err == nil {
		err = c.readEvent(events, &at, receive)
	}
	if errors.Is(err, jsonrpc.ErrEventTooLarge) {
		c.Sink.Ended(jsonrpc.TooLarge(fault.Lost, c.MaxMessage))
		return
	}
	c.Sink.Ended(fault.New(fault.Lost, fault.ConnectionBroken, "the connection ended: %w", err))
}

func (c *sse) Send(ctx context.Context, out Outgoing) SendResult {
	index := c.target.Load()
	target := c.targets[index]
	sent := c.post(ctx, out, target)
	if sent.Failure == nil {
		if index > 0 && c.isHome(target) {
			c.Tolerated.Add(jsonrpc.PrefixedEndpoint)
		}
		if c.accepted.Swap(true) && out.IsRequest { // the first is initialize
			c.sessionServed.Store(true)
		}
	}
	if sent.Failure == nil || c.accepted.Load() {
		return sent
	}
	status := sent.Failure.Status
	isNotHere := sent.Delivery == Refused && (status == http.StatusNotFound || status == http.StatusMethodNotAllowed)
	if isNotHere && int(index)+1 < len(c.targets) {
		c.target.Store(index + 1)
		return c.Send(ctx, out)
	}
	named := c.targets[0]
	if last := c.targets[len(c.targets)-1]; !c.isHome(last) {
		named = last
	}
	explained := *sent.Failure
	explained.Err = fmt.Errorf("%w; the event stream names the endpoint %s",
		explained.Err, &url.URL{Scheme: named.Scheme, Host: named.Host, Path: named.Path})
	sent.Failure = &explained
	return sent
}

func (c *sse) post(ctx context.Context, out Outgoing, target *url.URL) SendResult {
	post := postOf(out)
	post.target = target
	resp, delivery, failure := c.do(ctx, post)
	if failure != nil {
		return SendResult{Delivery: delivery, Failure: failure}
	}
	if resp.StatusCode >= http.StatusBadRequest {
		return c.refusal(resp, out.ID, true)
	}
	// Some servers answer here, and not on the stream.
	reply := exchange{web: c.web, id: out.ID, elsewhere: out.Answered}
	switch {
	case !out.IsRequest || resp.ContentLength == 0:
		discard(resp)
	case httpnet.MediaType(resp) == streamType:
		events := jsonrpc.NewEventReader(resp.Body, c.MaxMessage, &c.sizes)
		for err := error(nil); err == nil && !reply.isOver(); {
			err = c.readEvent(events, &position{}, reply.receive)
		}
		discard(resp)
	default:
		_ = reply.readJSON(resp) // most say only "Accepted"
	}
	if reply.answer != nil {
		reply.answer.Deviations |= jsonrpc.ReplyElsewhere
	}
	return SendResult{Delivery: MayHaveRun, Answer: reply.answer}
}

func (c *sse) Close() error {
	c.close()
	<-c.readDone
	return nil
}
