package mcpkeep

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/catalog/listing"
	"github.com/mcpkeep/mcpkeep/internal/machines"
)

// Request sends a server any request, and returns its result as the server wrote it. params is as the
// args of [Supervisor.Call], and so are the gates, the errors and the following of questions and tasks.
//
// Some methods are special, and work alike in both protocol eras:
//
//   - tools/call passes the entry's filters, pins and trust policy, but not [Options.Intercept].
//     Its result may gain [StateLostKey] in its _meta.
//   - resources/subscribe and logging/setLevel last across reconnects. [Options.OnNotification] hears
//     what they bring.
//   - One that begins with notifications/ is sent as a notification, and has a nil result.
//   - initialize and subscriptions/listen are refused, since the connection is the supervisor's.
func (s *Supervisor) Request(ctx context.Context, server, method string, params any, opts ...CallOption) (json.RawMessage, error) {
	r, err := s.newRawRequest(method, params, opts)
	if err != nil {
		return nil, (&Error{Server: server, Cause: fault.BadArguments, Err: err}).notSent("")
	}
	outcome, failed := s.send(ctx, server, r)
	if failed != nil {
		return nil, failed
	}
	result := outcome.Result
	if result != nil && !fastjson.Valid(result) {
		return nil, r.entry.badReply(r.tool, "it is not valid JSON")
	}
	isToolResult := method == methodCallTool && r.conversation.isBehind(server, outcome.Connection) &&
		(rawjson.Get(result, "content") != nil || rawjson.Get(result, "structuredContent") != nil)
	if isToolResult && r.conversation.advance(server, outcome.Connection) {
		meta := rawjson.With(rawjson.Get(result, "_meta"), StateLostKey, []byte("true"))
		result = rawjson.With(result, "_meta", meta)
	}
	return result, nil
}

// ownMethods open, keep or end a connection's own state.
var ownMethods = []string{"", "initialize", "subscriptions/listen", "notifications/initialized", "notifications/cancelled"}

func (s *Supervisor) newRawRequest(method string, params any, opts []CallOption) (*request, error) {
	if slices.Contains(ownMethods, method) {
		return nil, fmt.Errorf("the method %q is not the host's to send", method)
	}
	r := s.newRequest(method, opts)
	r.isRaw = true
	encoded, err := encodeObject("params", params)
	if err != nil {
		return nil, err
	}
	if r.params, r.rawMeta, err = splitParams(encoded); err != nil {
		return nil, err
	}
	if method == methodCallTool {
		r.tool = rawjson.TextAt(r.params, "name")
	}
	return r, r.encodeMeta()
}

func (e *entry) badReply(tool, why string) *Error {
	failure := fault.New(fault.Request, fault.BadReply, "the reply could not be used: %s", why)
	return e.callError(tool, failure, nil, machines.Unknown)
}

// Describe returns what a server said of itself in its latest handshake, as it wrote it: the result of
// initialize, or on protocol 2026-07-28 that of server/discover. If there has been no handshake yet,
// it waits for one as a call would.
func (s *Supervisor) Describe(ctx context.Context, server string) (json.RawMessage, error) {
	e, err := s.running(server)
	if err != nil {
		return nil, err
	}
	hello := e.lease.Connector.Info().Hello
	if hello == nil {
		outcome, err := s.send(ctx, server, s.newRequest(methodDescribe, nil))
		if err != nil {
			return nil, err
		}
		hello = outcome.Result
	}
	return bytes.Clone(hello), nil
}

// Resources returns all of a server's resources, always from the server. It reads 50 pages at most.
func (s *Supervisor) Resources(ctx context.Context, server string) ([]*mcp.Resource, error) {
	return listAll[mcp.Resource](ctx, s, server, "resources/list", "resources")
}

// ResourceTemplates is [Supervisor.Resources] for the templates.
func (s *Supervisor) ResourceTemplates(ctx context.Context, server string) ([]*mcp.ResourceTemplate, error) {
	return listAll[mcp.ResourceTemplate](ctx, s, server, "resources/templates/list", "resourceTemplates")
}

// Prompts is [Supervisor.Resources] for the prompts.
func (s *Supervisor) Prompts(ctx context.Context, server string) ([]*mcp.Prompt, error) {
	return listAll[mcp.Prompt](ctx, s, server, "prompts/list", "prompts")
}

// ReadResource reads one resource, always from the server.
func (s *Supervisor) ReadResource(ctx context.Context, server, uri string, opts ...CallOption) (*mcp.ReadResourceResult, error) {
	return requestInto[mcp.ReadResourceResult](ctx, s, server, "resources/read", &mcp.ReadResourceParams{URI: uri}, opts)
}

// GetPrompt returns a prompt, filled in with its arguments.
func (s *Supervisor) GetPrompt(
	ctx context.Context, server, name string, arguments map[string]string, opts ...CallOption,
) (*mcp.GetPromptResult, error) {
	params := &mcp.GetPromptParams{Name: name, Arguments: arguments}
	return requestInto[mcp.GetPromptResult](ctx, s, server, "prompts/get", params, opts)
}

func requestInto[T any](ctx context.Context, s *Supervisor, server, method string, params any, opts []CallOption) (*T, error) {
	raw, err := s.Request(ctx, server, method, params, opts...)
	if err != nil {
		return nil, err
	}
	result := new(T)
	if json.Unmarshal(raw, result) != nil {
		return nil, unusable(server, fault.BadReply, errors.New("the reply could not be used: it is not in the protocol's shape"))
	}
	return result, nil
}

func unusable(server, cause string, err error) *Error {
	return &Error{Server: server, Cause: cause, Err: err, outcome: ErrOutcomeUnknown}
}

// listAll leaves out an item that is malformed, and logs that, so that it does not cost the others.
func listAll[T any](ctx context.Context, s *Supervisor, server, method, key string) ([]*T, error) {
	const maxItems = 100_000
	var items []*T
	var params json.RawMessage
	seen := map[string]bool{}
	for len(seen) < listing.MaxPages && len(items) <= maxItems {
		page, err := s.Request(ctx, server, method, params)
		if err != nil {
			return nil, err
		}
		rawjson.Elements(rawjson.Get(page, key), func(raw []byte) {
			item := new(T)
			switch {
			case len(items) > maxItems:
			case !rawjson.IsObject(raw) || json.Unmarshal(raw, item) != nil:
				s.logs.Logger.Warn("a malformed item was left out of a list", "server", server, "method", method)
			default:
				items = append(items, item)
			}
		})
		cursor := rawjson.TextAt(page, "nextCursor")
		if (cursor == "" || seen[cursor]) && len(items) <= maxItems {
			return items, nil
		}
		seen[cursor] = true
		params = rawjson.With(nil, "cursor", rawjson.Quote(cursor))
	}
	return nil, unusable(server, fault.TooLarge,
		fmt.Errorf("the list is longer than the limit of %d pages or %d items", listing.MaxPages, maxItems))
}
