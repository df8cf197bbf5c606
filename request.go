package mcpkeep

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	fastjson "github.com/segmentio/encoding/json"

	"github.com/mcpkeep/mcpkeep/internal/base/fault"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/states/calls"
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
//   - initialize, subscriptions/listen, notifications/initialized and notifications/cancelled are
//     refused, since the connection is the supervisor's.
func (s *Supervisor) Request(
	ctx context.Context, server, method string, params any, opts ...CallOption,
) (json.RawMessage, error) {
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
var ownMethods = []string{
	"", "initialize", "subscriptions/listen", "notifications/initialized", "notifications/cancelled",
}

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
	split, err := splitParams(encoded)
	if err != nil {
		return nil, err
	}
	r.params, r.rawMeta = split.rest, split.meta
	if method == methodCallTool {
		r.tool = split.name
	}
	return r, r.encodeMeta()
}

func (e *entry) badReply(tool, why string) *Error {
	failure := fault.New(fault.Request, fault.BadReply, "the reply could not be used: %s", why)
	return e.callError(tool, failure, nil, calls.Unknown)
}

// Describe returns what a server said of itself in its latest handshake, as it wrote it: the result of
// initialize, or on protocol 2026-07-28 that of server/discover. If there has been no handshake yet,
// it waits for one as a call would.
func (s *Supervisor) Describe(ctx context.Context, server string) (json.RawMessage, error) {
	e, err := s.running(server)
	if err != nil {
		return nil, err.notSent("")
	}
	info := e.lease.Connector.Info().ServerInfo
	if info == nil {
		outcome, err := s.send(ctx, server, s.newRequest(methodDescribe, nil))
		if err != nil {
			return nil, err
		}
		info = outcome.Result
	}
	return bytes.Clone(info), nil
}
