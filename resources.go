package mcpkeep

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
	"github.com/mcpkeep/mcpkeep/internal/server"
)

const (
	maxListItems = 100_000
	maxListBytes = 256 << 20
	// updateBacklog is the capacity of a subscriber's channel.
	updateBacklog = 64
)

// Resources returns all of a server's resources: from the server, or from its record while it is lazy and dormant.
// More than 50 pages, 100,000 items or 256 MiB once decoded are an error.
func (s *Supervisor) Resources(ctx context.Context, server string, opts ...CallOption) ([]*mcp.Resource, error) {
	return listAll[mcp.Resource](ctx, s, server, jsonrpc.ListResources, opts)
}

// ResourceTemplates is [Supervisor.Resources] for the templates.
func (s *Supervisor) ResourceTemplates(
	ctx context.Context, server string, opts ...CallOption,
) ([]*mcp.ResourceTemplate, error) {
	return listAll[mcp.ResourceTemplate](ctx, s, server, jsonrpc.ListTemplates, opts)
}

// Prompts is [Supervisor.Resources] for the prompts.
func (s *Supervisor) Prompts(ctx context.Context, server string, opts ...CallOption) ([]*mcp.Prompt, error) {
	return listAll[mcp.Prompt](ctx, s, server, jsonrpc.ListPrompts, opts)
}

// ReadResource reads one resource, always from the server.
func (s *Supervisor) ReadResource(
	ctx context.Context, server, uri string, opts ...CallOption,
) (*mcp.ReadResourceResult, error) {
	return requestInto[mcp.ReadResourceResult](ctx, s, server, jsonrpc.ReadResource, jsonrpc.URIParams(uri), opts)
}

// GetPrompt returns a prompt, filled in with its arguments.
func (s *Supervisor) GetPrompt(
	ctx context.Context, server, name string, arguments map[string]string, opts ...CallOption,
) (*mcp.GetPromptResult, error) {
	params := &mcp.GetPromptParams{Name: name, Arguments: arguments}
	return requestInto[mcp.GetPromptResult](ctx, s, server, jsonrpc.GetPrompt, params, opts)
}

func requestInto[T any](
	ctx context.Context, s *Supervisor, server, method string, params any, opts []CallOption,
) (*T, error) {
	r := newRequest(server, method, opts)
	r.Proxy = nil // T has no room for a question or a task
	r.refuseFor(r.set(method, params))
	decoded := new(T)
	_, err := s.send(ctx, r, func(response *Response) *fault.Error {
		if failure := jsonrpc.CheckDensity(response.Result); failure != nil {
			return failure
		}
		if json.Unmarshal(response.Result, decoded) != nil {
			return badReply("it is not in the protocol's shape")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return decoded, nil
}

// listAll leaves out an item that is malformed, and logs that, so that it does not cost the others.
func listAll[T any](ctx context.Context, s *Supervisor, server, method string, opts []CallOption) (all []*T, _ error) {
	fetch := func(params json.RawMessage) (json.RawMessage, error) {
		return s.Request(ctx, server, method, params, opts...)
	}
	size := 0
	for page, err := range jsonrpc.Pages(maxListBytes, fetch) {
		var items []json.RawMessage
		var malformed int
		if size += len(page) + jsonrpc.Overhead(page); size <= maxListBytes {
			items, malformed = jsonrpc.Items(method, page)
		}
		if errors.Is(err, jsonrpc.ErrTooManyPages) || size > maxListBytes || len(all)+len(items) > maxListItems {
			return nil, unusable(server, "", &Response{}, fault.New(fault.Request, fault.TooLarge,
				"the list is longer than the limit of %d pages, %d items or %d MiB",
				jsonrpc.MaxPages, maxListItems, maxListBytes>>20))
		}
		if err != nil {
			return nil, err
		}
		for _, raw := range items {
			if item := new(T); json.Unmarshal(raw, item) == nil {
				all = append(all, item)
			} else {
				malformed++
			}
		}
		if malformed > 0 {
			s.logs.Logger.Warn("a malformed item was left out of a list", "server", server, "method", method, "count", malformed)
		}
	}
	return all, nil
}

// Notification is a notification from a server.
type Notification struct {
	// Instance is as in [Status].
	Server, Instance, Method string
	// Params is as the server wrote it. It is nil if there were none, or if they were over 64 KiB.
	Params json.RawMessage
	// URI is the resource that has changed, in an update.
	URI string
	// Missed is set if notifications may have been lost around this one: the connection was made anew,
	// or the listener fell behind. A subscription then gets such an update of mcpkeep's own.
	Missed bool
}

// hearing adapts a function of the host's to the registry's type of notification. It returns nil for nil.
func hearing(hear func(Notification)) func(server.Notification) {
	if hear == nil {
		return nil
	}
	return func(n server.Notification) { hear(Notification(n)) }
}

// Subscribe returns the updates of a resource, and of those beneath it. The subscription lasts across
// reconnects, recycling and changes to the entry, and keeps the server from being recycled as idle.
// The channel holds 64, and is closed when ctx ends, the server is removed, or the caller's own instance ends.
// A conversation can subscribe to 256 resources of one server. Errors are as for [Supervisor.Call].
func (s *Supervisor) Subscribe(ctx context.Context, name, uri string, opts ...CallOption) (<-chan Notification, error) {
	life, end := context.WithCancel(ctx)
	sub := &subscription{updates: make(chan Notification, updateBacklog), end: end}
	r := newRequest(name, jsonrpc.Subscribe, opts)
	r.Params.Rest = jsonrpc.URIParams(uri)
	r.Subscriber = &server.Subscriber{Life: life, Offer: sub.offer, Close: sub.close}
	if _, err := s.send(ctx, r, nil); err != nil {
		end() // an interceptor may have failed one that was made
		return nil, err
	}
	context.AfterFunc(life, sub.close) // or answered one that was not
	return sub.updates, nil
}

// A subscription is the sending end of Subscribe's channel. It is safe for concurrent use.
type subscription struct {
	updates chan Notification
	end     context.CancelFunc

	mu     sync.Mutex
	closed bool
}

// offer never waits. The channel's last place is for word of a gap, which stays unread for as long as
// the channel is full, and so covers every update that finds no room.
func (s *subscription) offer(n server.Notification, subscribed string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	isLastPlace := len(s.updates) >= cap(s.updates)-1
	if isLastPlace || n.Params == nil {
		n.Params, n.URI, n.Missed = jsonrpc.URIParams(subscribed), subscribed, true
	}
	select {
	case s.updates <- Notification(n):
	default:
	}
}

func (s *subscription) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.closed = true
		s.end()
		close(s.updates)
	}
}
