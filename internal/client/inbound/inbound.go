package inbound

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/config"
	"github.com/mcpkeep/mcpkeep/internal/base/rawjson"
	"github.com/mcpkeep/mcpkeep/internal/base/redact"
	"github.com/mcpkeep/mcpkeep/internal/base/timing"
	"github.com/mcpkeep/mcpkeep/internal/jsonrpc"
)

const maxLogCharacters = 2000

var errAmbiguous = errors.New("several users have called on this connection, and this request could be for any of them")

// Handler serves one server, across its connections. It is safe for concurrent use.
type Handler struct {
	// Server has its defaults filled in.
	Server  config.Server
	Logger  *slog.Logger
	Secrets *redact.Redactor
	// Hosts returns the supervisors that use the server, oldest first. There is always one.
	Hosts func() []*Host

	Requests, Errors, ToolUses atomic.Int64 // of sampling

	rootsRequests rootsRequests
	// tookRelayedRoots is set once the server has been given the roots of a relay's client.
	tookRelayedRoots atomic.Bool

	open   openQuestions
	mu     sync.Mutex
	recent []time.Time // sampling requests within the last minute
}

// Capabilities returns what to advertise: only what the host handles, and the entry allows.
func (h *Handler) Capabilities() json.RawMessage {
	host := h.Hosts()[0]
	can := rawjson.Without(host.Capabilities)
	if host.Capabilities == nil && host.Sample != nil {
		sampling := `{}`
		if *h.Server.Sampling.MaxToolRounds > 0 {
			sampling = `{"tools":{}}`
		}
		can = rawjson.With(can, "sampling", []byte(sampling))
	}
	if host.Capabilities == nil && host.Elicit != nil {
		can = rawjson.With(can, "elicitation", []byte(`{"form":{},"url":{}}`))
	}
	if host.Roots() != nil {
		can = rawjson.With(can, "roots", []byte(`{"listChanged":true}`))
	}
	if h.Server.Sampling.Disabled {
		can = rawjson.Without(can, "sampling")
	}
	if h.Server.Elicitation.Disabled {
		can = rawjson.Without(can, "elicitation")
	}
	return can
}

// ownersOf returns the hosts that a message may be shown to. Until one has made a call, that is all of them.
func (h *Handler) ownersOf(origin Origin) []*Host {
	hosts := h.Hosts()
	switch {
	case origin.Peer != nil:
		return []*Host{origin.Peer.Host}
	case origin.Host == nil:
		return hosts
	case origin.AmongHosts || !slices.Contains(hosts, origin.Host):
		return nil
	}
	return []*Host{origin.Host}
}

// A question is one request of the server's, and who is to answer it.
type question struct {
	host   *Host
	party  *Party
	method string
	params json.RawMessage
	// clock is stopped while a person is asked.
	clock *timing.Pauses
}

// Answer answers one request. connection is the clock of every call on the connection, which stops while
// a person is asked on behalf of no known call. The error is fit to be sent to the server.
func (h *Handler) Answer(
	ctx context.Context, origin Origin, connection *timing.Pauses, method string, params json.RawMessage,
) (json.RawMessage, *jsonrpc.Error) {
	owners := h.ownersOf(origin)
	q := question{host: h.Hosts()[0], party: origin.Party(), method: method, params: params, clock: connection}
	if len(owners) == 1 {
		q.host = owners[0]
	}
	if origin.Exact {
		q.clock = origin.Peer.Pauses
	}
	roots := q.host.Roots()
	switch {
	case method == jsonrpc.Ping:
		return json.RawMessage("{}"), nil
	case method == jsonrpc.ListRoots && roots != nil:
		h.rootsRequests.note(connection)
		return h.forServer(rawjson.Encode(&mcp.ListRootsResult{Roots: roots}))
	case origin.Ambiguous || len(owners) != 1:
		h.Logger.Warn("a server's request was refused, since it could be meant for more than one user; "+
			"`instance: conversation` in its entry gives each their own copy",
			"method", h.Secrets.Excerpt(method, 100))
		return h.forServer(nil, errAmbiguous)
	case method == jsonrpc.Sample && !h.Server.Sampling.Disabled:
		return h.forServer(h.sample(ctx, q))
	case method == jsonrpc.Elicit && !h.Server.Elicitation.Disabled:
		return h.forServer(h.elicit(ctx, q))
	case method == jsonrpc.ListRoots && q.host.Answer != nil:
		return h.forServer(h.relayRoots(ctx, q, connection))
	case method != jsonrpc.Sample && method != jsonrpc.Elicit && q.host.Answer != nil:
		return h.forServer(h.relay(ctx, q))
	}
	return nil, unsupported(method)
}

func unsupported(method string) *jsonrpc.Error {
	return jsonrpc.Errorf(jsonrpc.CodeMethodNotFound, "the client does not support %.100s", method)
}

func invalidParams(format string, args ...any) *jsonrpc.Error {
	return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, format, args...)
}

// forServer redacts an error that is about to be sent to the server.
func (h *Handler) forServer(result json.RawMessage, err error) (json.RawMessage, *jsonrpc.Error) {
	if err == nil {
		return result, nil
	}
	message := h.Secrets.Excerpt(err.Error(), maxLogCharacters)
	refusal := &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: message}
	if coded, ok := errors.AsType[*jsonrpc.Error](err); ok {
		refusal.Code = coded.Code
	}
	return nil, refusal
}

// relay hands a request to the host as it is. A person may be at the other end.
func (h *Handler) relay(ctx context.Context, q question) (json.RawMessage, error) {
	resume := q.clock.Begin()
	defer resume()
	result, err := ask(ctx, h, q, h.Server.Elicitation.Timeout, func(ctx context.Context) (json.RawMessage, error) {
		return q.host.Answer(ctx, q.method, q.params)
	})
	if err != nil {
		return nil, err
	}
	return rawjson.Encode(result) // which checks it, and puts it on one line
}
