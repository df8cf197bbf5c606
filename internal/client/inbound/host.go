// Package inbound answers what a server asks of the host, within the entry's limits: sampling,
// elicitation and roots. It also takes the server's notifications to those who listen.
//
// One [Handler] serves all the connections of an instance. A notification is passed on by the goroutine that read
// it, so no listener may block. Each of the host's answers is made on a goroutine of its own, within a time limit.
package inbound

import (
	"context"
	"encoding/json"
	"log/slog"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpkeep/mcpkeep/internal/base/timing"
)

// Host is one supervisor's functions, bound to one server's name.
type Host struct {
	// Logger takes the server's log messages that are this supervisor's, and must not block.
	Logger *slog.Logger
	// These two may be nil, and are then not advertised.
	Sample func(
		ctx context.Context, model string, params *mcp.CreateMessageWithToolsParams,
	) (*mcp.CreateMessageWithToolsResult, error)
	Elicit func(ctx context.Context, params *mcp.ElicitParams) (*mcp.ElicitResult, error)
	// Answer, if not nil, takes every request in their place, as the server wrote it.
	// Capabilities, if not nil, is then what to advertise.
	Answer       func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error)
	Capabilities json.RawMessage
	// PrefersLegacy has a server sent initialize first, and not server/discover.
	PrefersLegacy bool

	// Approve is asked about each sampling request while Untrusted reports true.
	Approve   func(ctx context.Context, params *mcp.CreateMessageWithToolsParams) error
	Untrusted func() bool
	// Roots returns nil if the server is offered none.
	Roots func() []*mcp.Root

	// Hear takes the notifications that belong to no call, and must not block. HearsLists is set if the
	// host wants to know of changed prompts and resources, which a modern server tells only on request.
	Hear       func(Notification)
	HearsLists bool
	// SessionState returns what the host has set up with the server, and wants on every connection.
	SessionState func() SessionState
}

// SessionState is what must be asked for again after a reconnect.
type SessionState struct {
	Subscriptions []string
	// LogLevel is empty unless the host has chosen one itself.
	LogLevel string
}

// Notification is one from the server, or word that one may have been missed.
type Notification struct {
	Method string
	Params json.RawMessage
	Missed bool
}

// Party is one conversation, and is told apart by its address. Those of one host with one User are one person's.
type Party struct{ User string }

// IsSamePerson reports whether two parties of one host are known to be one person's.
func (p *Party) IsSamePerson(other *Party) bool {
	return p == other || p.User != "" && p.User == other.User
}

// Peer is whoever one call is made for: who hears its progress, and answers the questions that it causes.
type Peer struct {
	Host  *Host
	Party *Party
	// Context is the call's, and Pauses stops its clock while a person is asked.
	Context context.Context
	Pauses  *timing.Pauses
	// Progress and Hear may be nil, and must not block. Hear takes the log messages that the call causes.
	Progress func(params json.RawMessage)
	Hear     func(Notification)
}

// Origin says which call a server's request or notification comes of.
type Origin struct {
	// Peer is nil if no call is under way, or if the origin is ambiguous.
	Peer *Peer
	// Exact is set if the server tied it to that call. Otherwise Peer is only of the right party.
	Exact bool
	// Host is that of the latest call on the connection, if there has been one and the origin is not exact.
	Host *Host
	// Ambiguous is set if it could come of the calls of more than one party, and AmongHosts if of more than one host.
	Ambiguous, AmongHosts bool
}

// Party returns nil unless the call is known.
func (o Origin) Party() *Party {
	if o.Peer == nil {
		return nil
	}
	return o.Peer.Party
}
